//! Asks a deriver for the derived columns that a server's rows lack.

use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::ArrowError;
use bytes::Bytes;
use headrace_proto::v1::features_client::FeaturesClient;
use headrace_proto::v1::features_request::Payload;
use headrace_proto::v1::{FeaturesReply, FeaturesRequest};
use headrace_proto::{Credentials, Link, MAX_MESSAGE_BYTES, cause_of, is_denial, is_retryable};
use headrace_retry::Policy;
use headrace_transform::{Input, Request, Transform};
use tokio::time::{Instant, timeout_at};
use tonic::{Code, Status};

use crate::LoaderError;

/// Someone is waiting for a prediction, so the first retry comes at once.
const RETRIES: Policy = Policy::doubling(Duration::from_millis(5), Duration::from_millis(500));
/// Stands for no limit, and does not overflow an `Instant`.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 86_400);

/// A link to `headrace serve` or `headrace derive`, for a [`Transform`] whose job reads derived columns.
///
/// ```no_run
/// use std::time::Duration;
/// use headrace_client::{Credentials, FeatureService};
/// use headrace_transform::{Input, Transform};
///
/// # async fn serve(transform: Transform) -> Result<(), Box<dyn std::error::Error>> {
/// let (credentials, timeout) = (Credentials::from_env()?, Duration::from_secs(1));
/// let service = FeatureService::new("http://127.0.0.1:7400", &credentials, timeout)?;
/// let mut request = transform.read(Input::Json(br#"{"user": 7, "item": 42}"#))?;
/// service.complete(&transform, &mut request).await?;
/// let batch = transform.finish(request)?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct FeatureService {
    client: FeaturesClient<Link>,
    address: String,
    timeout: Duration,
}

impl FeatureService {
    /// It connects on first use. Call it inside a Tokio runtime.
    pub fn new(
        address: &str,
        credentials: &Credentials,
        timeout: Duration,
    ) -> Result<Self, LoaderError> {
        let address = address.trim_end_matches('/');
        let address = address.strip_suffix("/v1/features").unwrap_or(address);
        let client = FeaturesClient::new(credentials.link(address)?);
        Ok(Self {
            client: client.max_decoding_message_size(MAX_MESSAGE_BYTES),
            address: address.to_owned(),
            timeout: timeout.min(LONGEST_WAIT),
        })
    }

    /// Adds the derived columns that the job reads and the rows lack. If there are none, it asks nothing.
    pub async fn complete(
        &self,
        transform: &Transform,
        request: &mut Request<'_>,
    ) -> Result<(), LoaderError> {
        let Some(columns) = request.wanted() else {
            return Ok(());
        };
        let payload = match request.input() {
            Input::Json(text) => Payload::Json(Bytes::copy_from_slice(text)),
            Input::Arrow(rows) => Payload::ArrowIpc(encode(rows).map_err(|error| {
                LoaderError::Invalid(format!("cannot send the rows to a deriver: {error}"))
            })?),
        };
        let question = FeaturesRequest {
            payload: Some(payload),
            columns,
            table_id: transform.table_id().unwrap_or_default().to_owned(),
        };
        let reply = self.ask(question).await?;
        let failed = |problem: String| LoaderError::Failed(format!("{}: {problem}", self.address));
        let derived = decode(&reply.arrow_ipc)
            .map_err(|error| failed(format!("its reply cannot be read: {error}")))?;
        (request.supply(&derived)).map_err(|error| failed(error.to_string()))?;
        let left_out = (reply.left_out.iter()).find(|section| request.lacks_section(section));
        match left_out {
            Some(section) => Err(failed(format!(
                "the section `{section}` is still being filled, or another deriver fills it; wait, or \
                 ask that one"
            ))),
            None => Ok(()),
        }
    }

    async fn ask(&self, question: FeaturesRequest) -> Result<FeaturesReply, LoaderError> {
        let deadline = Instant::now() + self.timeout;
        let (mut cause, mut backoff) = ("it did not answer".to_owned(), RETRIES.backoff());
        let asking = async {
            loop {
                match self.client.clone().get(question.clone()).await {
                    Ok(reply) => return Ok(reply.into_inner()),
                    Err(status) if is_retryable(&status) && !is_denial(&status) => {
                        cause = cause_of(&status);
                    }
                    Err(status) => return Err(self.refusal(&status)),
                }
                backoff.wait().await;
            }
        };
        let outcome = timeout_at(deadline, asking).await;
        outcome.unwrap_or_else(|_| {
            Err(LoaderError::TimedOut(format!(
                "gave up after {:?}: no derived columns came from {} ({cause}); check that \
                 `headrace serve` or `headrace derive` runs there",
                self.timeout, self.address
            )))
        })
    }

    fn refusal(&self, status: &Status) -> LoaderError {
        let address = &self.address;
        LoaderError::Invalid(match status.code() {
            Code::Unimplemented => format!(
                "{address} serves no derived columns; give the address of `headrace serve` or `headrace derive`"
            ),
            _ => format!("{address}: {}", cause_of(status)),
        })
    }
}

fn encode(rows: &RecordBatch) -> Result<Bytes, ArrowError> {
    let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
    writer.write(rows)?;
    Ok(writer.into_inner()?.into())
}

fn decode(stream: &[u8]) -> Result<RecordBatch, ArrowError> {
    let reader = StreamReader::try_new(stream, None)?;
    let schema = reader.schema();
    arrow_select::concat::concat_batches(&schema, &reader.collect::<Result<Vec<_>, _>>()?)
}

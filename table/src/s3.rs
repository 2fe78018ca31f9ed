//! Tables and lakes on S3: the client's set-up, exclusive writes that survive a lost reply, and
//! its errors.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use headrace_retry::Policy;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{
    Attribute, Attributes, BackoffConfig, Error, GetOptions, ObjectStore, ObjectStoreExt, PutMode,
    PutOptions, RetryConfig,
};
use tokio::sync::{OnceCell, Semaphore};

use crate::{Result, TableError};

pub const SCHEME: &str = "s3://";
/// Short, because every caller retries too, and says meanwhile why it is waiting.
const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(50),
        max_backoff: Duration::from_secs(2),
        base: 2.0,
    },
    max_retries: 6,
    retry_timeout: Duration::from_secs(45),
};
const SECOND_TRIES_AT_ONCE: usize = 2;
/// For a create or a delete. Each attempt includes the client's own retries.
const WRITE_RETRIES: Policy =
    Policy::doubling(Duration::from_millis(50), Duration::from_millis(200)).attempts(4);
/// Metadata that tells a writer its own object from another's.
const WRITE_ID: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("headrace-write"));
const PROBE: &str = "exclusive-write-probe";

pub(crate) struct Bucket {
    /// `s3://bucket/prefix`, with no slash at the end.
    pub url: String,
    pub store: Arc<dyn ObjectStore>,
    /// Few, because on a saturated link every read is slow, and repeating them all would halve it.
    pub second_tries: Semaphore,
    refuses_second_write: OnceCell<bool>,
}

/// A client for a whole bucket, set up as a table's is. It sends no request.
pub fn open_bucket(name: &str) -> Result<Arc<dyn ObjectStore>> {
    let url = format!("{SCHEME}{name}");
    Ok(Bucket::connect_as(&url, &url, variables())?.store)
}

/// The environment's variables, less those that are not text.
pub(crate) fn variables() -> impl Iterator<Item = (String, String)> {
    let all = std::env::vars_os();
    all.filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
}

impl Bucket {
    /// Sets up a client from the `AWS_*` among `variables`. It sends no request.
    pub fn connect(url: &str, variables: impl Iterator<Item = (String, String)>) -> Result<Self> {
        Self::connect_as(&format!("store = {url:?}"), url, variables)
    }

    /// Errors begin with `shown`.
    fn connect_as(
        shown: &str,
        url: &str,
        variables: impl Iterator<Item = (String, String)>,
    ) -> Result<Self> {
        let invalid = |problem: &str| TableError::Invalid(format!("{shown}: {problem}"));
        let (bucket, prefix) = parse(url).ok_or_else(|| {
            invalid(
                "write it as s3://bucket/prefix, with letters, digits, '-', '_', '.' and '=' \
                 between the slashes",
            )
        })?;
        let mut builder = AmazonS3Builder::new();
        let mut may_ask_instance = false;
        for (name, value) in variables.filter(|(_, value)| !value.is_empty()) {
            if name == "AWS_EC2_METADATA_DISABLED" {
                may_ask_instance = value.eq_ignore_ascii_case("false");
            } else if name.starts_with("AWS_")
                && let Ok(key) = name.to_ascii_lowercase().parse()
            {
                builder = builder.with_config(key, value);
            }
        }
        if !may_ask_instance && !has_credentials(&builder) {
            return Err(invalid(
                "there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
                 AWS_EC2_METADATA_DISABLED=false to use this machine's role",
            ));
        }
        let endpoint = builder.get_config_value(&Key::S3Endpoint);
        if let Some(endpoint) = endpoint.or_else(|| builder.get_config_value(&Key::Endpoint)) {
            match reqwest::Url::parse(&endpoint) {
                Ok(parsed) if !is_plain_address(&parsed, &endpoint) => {
                    return Err(invalid(ENDPOINT));
                }
                Ok(parsed) => builder = builder.with_allow_http(parsed.scheme() == "http"),
                Err(_) => return Err(invalid(ENDPOINT)),
            }
        }
        // The client puts these in headers and addresses, and panics on what they cannot hold.
        let mut words = [Key::AccessKeyId, Key::Token, Key::Region].into_iter();
        let is_garbled = |value: String| !value.bytes().all(|byte| byte.is_ascii_graphic());
        if let Some(key) = words.find(|key| builder.get_config_value(key).is_some_and(is_garbled)) {
            let name = key.as_ref().to_ascii_uppercase();
            return Err(invalid(&format!(
                "{name} holds a space, a line break or a character that is not ASCII; remove it"
            )));
        }
        // An error means that another part of the program has chosen a provider already.
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but is our one provider"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = builder.with_bucket_name(bucket).with_retry(RETRIES).build();
        let client =
            client.map_err(|error| invalid(&format!("{error}; check the AWS_* variables")))?;
        Ok(Self {
            url: url.trim_end_matches('/').to_owned(),
            store: Arc::new(PrefixStore::new(client, prefix)),
            second_tries: Semaphore::new(SECOND_TRIES_AT_ONCE),
            refuses_second_write: OnceCell::new(),
        })
    }

    /// Whether the store honours `If-None-Match`. One that ignores it would let writers fork the log.
    pub async fn has_exclusive_writes(&self) -> Result<bool, Error> {
        let probe = async || {
            for _ in 0..2 {
                let (at, how) = (Path::from(PROBE), PutMode::Create.into());
                match self.store.put_opts(&at, Bytes::new().into(), how).await {
                    Ok(_) => {}
                    Err(Error::AlreadyExists { .. }) => return Ok(true),
                    Err(error) => return Err(error),
                }
            }
            Ok(false)
        };
        self.refuses_second_write
            .get_or_try_init(probe)
            .await
            .copied()
    }

    /// Writes only if nothing is at `path`, and says whether this call did.
    ///
    /// A refusal does not show that: the refused request may be the retry of one whose reply was
    /// lost, and S3 also refuses while another write, which may yet fail, is under way.
    pub async fn create(&self, path: &Path, bytes: Bytes, id: u128) -> Result<bool, Error> {
        let id = format!("{id:032x}");
        let options = PutOptions {
            mode: PutMode::Create,
            attributes: Attributes::from_iter([(WRITE_ID, id.clone())]),
            ..PutOptions::default()
        };
        let mut backoff = WRITE_RETRIES.backoff();
        loop {
            let put = self
                .store
                .put_opts(path, bytes.clone().into(), options.clone());
            let failure = match put.await {
                Ok(_) => return Ok(true),
                Err(error @ (Error::AlreadyExists { .. } | Error::Generic { .. })) => error,
                Err(error) => return Err(error),
            };
            match self
                .store
                .get_opts(path, GetOptions::new().with_head(true))
                .await
            {
                Ok(found) => return Ok(found.attributes.get(&WRITE_ID) == Some(&id.into())),
                Err(Error::NotFound { .. }) if backoff.wait().await => {}
                Err(_) => return Err(failure),
            }
        }
    }

    /// The client does not repeat a delete that timed out, though that is safe.
    pub async fn delete(&self, path: &Path) -> Result<(), Error> {
        WRITE_RETRIES
            .retry(|| self.store.delete(path))
            .when(|error| matches!(error, Error::Generic { .. }))
            .await
    }
}

const ENDPOINT: &str = "AWS_ENDPOINT_URL must be an address like https://host:9000";

fn is_plain_address(parsed: &reqwest::Url, text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b":/.-_[]".contains(&byte);
    matches!(parsed.scheme(), "http" | "https")
        && text.contains("://")
        && text.bytes().all(is_plain)
}

fn parse(url: &str) -> Option<(&str, &str)> {
    let place = url.strip_prefix(SCHEME)?.trim_end_matches('/');
    let is_plain = |part: &str| {
        !matches!(part, "" | "." | "..")
            && (part.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"-_.=".contains(&byte))
    };
    (place.split('/').all(is_plain)).then(|| place.split_once('/').unwrap_or((place, "")))
}

/// Without any, the client would ask the cloud's metadata address, and off EC2 wait for it in vain.
fn has_credentials(builder: &AmazonS3Builder) -> bool {
    let has = |key| builder.get_config_value(&key).is_some();
    has(Key::AccessKeyId)
        || has(Key::SecretAccessKey)
        || has(Key::WebIdentityTokenFile) && has(Key::RoleArn)
        || has(Key::ContainerCredentialsRelativeUri)
        || has(Key::ContainerCredentialsFullUri) && has(Key::ContainerAuthorizationTokenFile)
}

/// Keeps only the code of S3's reply, which may quote the request's credentials, and adds a remedy.
pub(crate) fn explain(error: &Error) -> Error {
    let no_bucket = "create the bucket, or correct `store`";
    let denied = "the credentials need s3:ListBucket, and s3:GetObject, s3:PutObject and \
                  s3:DeleteObject under the prefix";
    Error::Generic {
        store: "S3",
        source: describe(error, no_bucket, denied).into(),
    }
}

/// What went wrong in a bucket that is only read, with a remedy and no credentials.
pub fn explain_reading(error: &Error) -> String {
    let denied = "the credentials need s3:ListBucket, and s3:GetObject under the prefix";
    describe(error, "check the bucket's name", denied)
}

fn describe(error: &Error, no_bucket: &str, denied: &str) -> String {
    let mut text = error.to_string();
    let code = (text.split_once("<Code>"))
        .and_then(|(_, rest)| Some(rest.split_once('<')?.0.to_owned()))
        .unwrap_or_default();
    text.truncate(text.find('<').unwrap_or(text.len()));
    let request = text.split_once("Error performing ");
    let request = request.map_or(&*text, |(_, request)| request);
    let remedy = match (&*code, error) {
        ("NoSuchBucket", _) => no_bucket,
        ("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidToken", _) => {
            "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN"
        }
        ("AccessDenied", _) | (_, Error::PermissionDenied { .. }) => denied,
        ("SlowDown", _) => "the store is throttling; try again later",
        _ => "check AWS_ENDPOINT_URL and AWS_REGION, and that the store is up",
    };
    format!("{request}{code}; {remedy}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "s")];

    fn refusal(url: &str, variables: &[(&str, &str)]) -> String {
        let owned = variables
            .iter()
            .map(|&(name, value)| (name.into(), value.into()));
        Bucket::connect(url, owned).err().unwrap().to_string()
    }

    #[test]
    fn an_address_is_a_bucket_and_a_plain_prefix() {
        assert_eq!(parse("s3://b"), Some(("b", "")));
        assert_eq!(parse("s3://b/day=1/t/"), Some(("b", "day=1/t")));
        for url in [
            "s3://",
            "s3:///p",
            "s3://b//p",
            "s3://b/../p",
            "s3://u:p@b",
            "s3://b/a b",
        ] {
            assert!(refusal(url, &KEYS).contains("s3://bucket/prefix"), "{url}");
        }
    }

    #[test]
    fn unusable_variables_are_named_before_any_request() {
        assert!(refusal("s3://b", &[]).contains("no credentials"));
        assert!(refusal("s3://b", &[("AWS_ROLE_ARN", "r")]).contains("no credentials"));
        for (name, value) in [
            ("AWS_ENDPOINT_URL", "localhost:9000"),
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:9000\n"),
            ("AWS_SESSION_TOKEN", "token\n"),
            ("AWS_REGION", "eu west"),
        ] {
            let message = refusal("s3://b", &[KEYS[0], KEYS[1], (name, value)]);
            assert!(message.contains(name), "{message}");
        }
    }

    #[test]
    fn an_error_does_not_repeat_the_credentials_in_a_reply() {
        let reply = "403: <?xml?><Error><Code>SignatureDoesNotMatch</Code>\
                     <CanonicalRequest>x-amz-security-token:hunter2</CanonicalRequest></Error>";
        let error = Error::Generic {
            store: "S3",
            source: reply.into(),
        };
        let message = explain(&error).to_string();
        assert!(message.contains("SignatureDoesNotMatch; check AWS_ACCESS_KEY_ID"));
        assert!(!message.contains("hunter2"));
    }
}

//! Where the compactor reads entries: the spool itself, or Kafka.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use headrace_table::Progress;

use crate::compactor::Share;
use crate::error::Result;
use crate::spool::Spool;

/// About how much one read returns.
pub(crate) const READ_BYTES: usize = 1 << 20;

/// Each source's offset in the table, by name.
pub(crate) type Offsets = BTreeMap<String, u64>;

/// One record of one source.
#[derive(Clone, Debug)]
pub(crate) struct Delivery {
    pub source: Arc<str>,
    pub offset: u64,
    pub bytes: Bytes,
}

/// Named sources of records. A record may come more than once, but within a lane no entry is
/// complete before the one ahead of it.
pub(crate) trait Log: Send + Sync {
    /// Reads each source of the `share` in order, from its offset or earlier. The stream ends only
    /// if nothing more can come.
    fn read(&self, offsets: &Offsets, share: &Share) -> BoxStream<'static, Result<Vec<Delivery>>>;

    /// Whether the source of that name is in this log.
    fn covers(&self, source: &str) -> bool;

    /// Says that no reader will need the source's records below `offset` again.
    fn release(&self, source: &str, offset: u64);

    /// Adds to a commit what a later reader needs to tell whether the offsets still mean the same
    /// records. If that commit fails, reading must begin again.
    fn record(&self, _progress: &mut Progress) {}
}

/// The embedded default.
pub(crate) struct SpoolLog {
    spool: Arc<Spool>,
    source: Arc<str>,
}

impl SpoolLog {
    pub fn new(spool: Arc<Spool>) -> Self {
        let source = format!("spool/{}", spool.id).into();
        Self { spool, source }
    }
}

impl Log for SpoolLog {
    /// Starts at the spool's front, whatever the table says: dropping a few repeats is cheap, and
    /// the table's offset would be wrong for a spool that was restored or relayed meanwhile.
    fn read(&self, _: &Offsets, _: &Share) -> BoxStream<'static, Result<Vec<Delivery>>> {
        let start = (Arc::clone(&self.spool), Arc::clone(&self.source), 0);
        futures::stream::try_unfold(start, |(spool, source, from)| async move {
            let entries = spool.read(from, READ_BYTES).await?;
            let Some(&(last, _)) = entries.last() else {
                return Ok(None);
            };
            let deliveries = entries.into_iter().map(|(offset, bytes)| Delivery {
                source: Arc::clone(&source),
                offset,
                bytes,
            });
            Ok(Some((deliveries.collect(), (spool, source, last + 1))))
        })
        .boxed()
    }

    fn covers(&self, source: &str) -> bool {
        source == &*self.source
    }

    fn release(&self, source: &str, offset: u64) {
        if self.covers(source) {
            self.spool.release(offset);
        }
    }
}

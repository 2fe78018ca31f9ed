//! The spool as the source of an embedded compactor, which is the default without Kafka.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};

use super::Spool;
use crate::error::Result;
use crate::source::{Delivery, Offsets, READ_BYTES, Read, Share, Source};

pub(crate) struct SpoolSource {
    spool: Arc<Spool>,
    name: Arc<str>,
}

impl SpoolSource {
    pub fn new(spool: Arc<Spool>) -> Self {
        let name = format!("spool/{}", spool.id).into();
        Self { spool, name }
    }
}

impl Source for SpoolSource {
    /// Starts at the spool's front, whatever the table says: dropping a few repeats is cheap, and
    /// the table's offset would be wrong for a spool that was restored or relayed meanwhile.
    fn read(&self, _: &Offsets, _: &Share) -> BoxStream<'static, Result<Read>> {
        let start = (Arc::clone(&self.spool), Arc::clone(&self.name), 0);
        let reads = stream::try_unfold(start, |(spool, name, from)| async move {
            let entries = spool.read(from, READ_BYTES).await?;
            let Some(&(last, _)) = entries.last() else {
                return Ok(None);
            };
            let deliveries = entries.into_iter().map(|(offset, bytes)| Delivery {
                source: Arc::clone(&name),
                offset,
                bytes,
            });
            Ok(Some((
                Read::Entries(deliveries.collect()),
                (spool, name, last + 1),
            )))
        });
        reads.chain(stream::iter([Ok(Read::Finished)])).boxed()
    }

    fn covers(&self, source: &str) -> bool {
        source == &*self.name
    }

    fn release(&self, _: &str, offset: u64) {
        self.spool.release(offset);
    }
}

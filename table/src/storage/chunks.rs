//! Gets a row group's sealed column chunks: from the cache if they are there, else from the store.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::{Demand, RangeCache};
use crate::store::coalesce::{Coalescing, Request, slice_of};
use crate::{BlockId, ColumnId, DataFile, Environment, Result};

/// How a [`BlockReader`](crate::BlockReader) gets its bytes. By default, straight from the store.
#[derive(Clone, Default)]
pub struct ChunkSource {
    /// Chunks this close together share a request of up to 1 MiB. By default it suits the store.
    pub read_gap: Option<u64>,
    pub cache: Option<Arc<RangeCache>>,
    /// Who else wants the block. If that is not known, the cache is read but not changed.
    pub demand: Option<Arc<Demand>>,
}

/// What a fetch asked of the store, and what the cache spared it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadCost {
    pub requests: u64,
    pub bytes_read: u64,
    /// Those of `bytes_read` that lay between the wanted chunks.
    pub over_read_bytes: u64,
    pub cache_hit_bytes: u64,
    pub cache_written_bytes: u64,
}

impl ChunkSource {
    /// The bytes of each of `wanted`, which are ranges of `file`. The cache knows them by `block`,
    /// the first of their row group.
    pub(crate) async fn read(
        &self,
        env: &Environment,
        (block, file): (BlockId, &DataFile),
        wanted: &[(ColumnId, Range<u64>)],
    ) -> Result<(Vec<Bytes>, ReadCost)> {
        let cached = match &self.cache {
            Some(cache) => cache.load((block, &file.path), wanted).await,
            None => vec![None; wanted.len()],
        };
        let missing = wanted.iter().zip(&cached).filter(|(_, hit)| hit.is_none());
        let missing = missing.map(|((_, range), _)| range.clone()).collect();
        let requests = self.coalescing(env).plan(missing);
        let replies = env.read(&file.path, file.bytes, &requests).await?;
        let mut cost = ReadCost {
            requests: requests.len() as u64,
            bytes_read: requests.iter().map(Request::len).sum(),
            over_read_bytes: requests.iter().map(|request| request.over_read).sum(),
            cache_hit_bytes: cached.iter().flatten().map(|hit| hit.len() as u64).sum(),
            cache_written_bytes: 0,
        };
        let chunks: Vec<_> = (wanted.iter().zip(cached))
            .map(|((_, range), hit)| hit.unwrap_or_else(|| slice_of(range, &requests, &replies)))
            .collect();
        if let (Some(cache), Some(demand)) = (&self.cache, &self.demand) {
            cost.cache_written_bytes = cache.offer((block, &file.path), wanted, &chunks, demand);
        }
        Ok((chunks, cost))
    }

    fn coalescing(&self, env: &Environment) -> Coalescing {
        match (self.read_gap, &env.bucket) {
            (Some(gap), _) => Coalescing {
                gap,
                ..Coalescing::OBJECT_STORE
            },
            (None, Some(_)) => Coalescing::OBJECT_STORE,
            (None, None) => Coalescing::FOLDER,
        }
    }
}

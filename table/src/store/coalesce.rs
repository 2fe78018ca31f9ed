//! Turns the ranges that a reader wants into fewer, larger requests.

use std::ops::Range;

use bytes::Bytes;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Coalescing {
    /// Ranges this close together are read as one: the bytes between cost less than a request.
    pub gap: u64,
    /// No request is made larger than this by joining.
    pub limit: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Request {
    pub range: Range<u64>,
    pub over_read: u64,
}

impl Coalescing {
    pub const FOLDER: Self = Self {
        gap: 8 << 10,
        limit: u64::MAX,
    };
    /// A request to an object store, or a disk's seek, takes as long as moving about a megabyte.
    pub const OBJECT_STORE: Self = Self {
        gap: 512 << 10,
        limit: 1 << 20,
    };

    /// Ascending requests, such that each of `wanted` lies within one. Any two of `wanted` must be
    /// equal or disjoint.
    pub fn plan(self, mut wanted: Vec<Range<u64>>) -> Vec<Request> {
        wanted.sort_unstable_by_key(|range| (range.start, range.end));
        wanted.dedup();
        let mut requests: Vec<Request> = Vec::new();
        for range in wanted {
            match requests.last_mut() {
                Some(last)
                    if range.start - last.range.end <= self.gap
                        && range.end - last.range.start <= self.limit =>
                {
                    last.over_read += range.start - last.range.end;
                    last.range.end = range.end;
                }
                _ => requests.push(Request::exactly(range)),
            }
        }
        requests
    }
}

impl Request {
    pub fn exactly(range: Range<u64>) -> Self {
        Self {
            range,
            over_read: 0,
        }
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// The bytes at `range`, from the `replies` to the `requests` that were planned for it.
pub(crate) fn slice_of(range: &Range<u64>, requests: &[Request], replies: &[Bytes]) -> Bytes {
    let index = requests.partition_point(|request| request.range.start <= range.start) - 1;
    let start = requests[index].range.start;
    replies[index].slice((range.start - start) as usize..(range.end - start) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_ranges_join_until_a_request_is_full() {
        let wanted = vec![
            95..105,
            0..10,
            20..30,
            20..30,
            41..50,
            50..90,
            300..500,
            500..510,
        ];
        let requests = Coalescing { gap: 10, limit: 60 }.plan(wanted.clone());
        let planned: Vec<_> = (requests.iter().map(|r| (r.range.clone(), r.over_read))).collect();
        assert_eq!(
            planned,
            [
                (0..30, 10),
                (41..90, 0),
                (95..105, 0),
                (300..500, 0),
                (500..510, 0)
            ]
        );

        let file: Bytes = (0..510).map(|byte| byte as u8).collect();
        let cut = |range: &Range<u64>| file.slice(range.start as usize..range.end as usize);
        let replies: Vec<_> = requests.iter().map(|request| cut(&request.range)).collect();
        for range in &wanted {
            assert_eq!(slice_of(range, &requests, &replies), cut(range));
        }
    }
}

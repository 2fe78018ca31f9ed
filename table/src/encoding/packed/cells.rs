//! Arrays whose elements all have one number of bits, packed as Parquet packs them.

use std::ops::Range;

use arrow_buffer::{ArrowNativeType, BooleanBuffer, BooleanBufferBuilder, Buffer, ScalarBuffer};

use super::limit;
use crate::encoding::bits::{pack, value_at};
use crate::encoding::simd::{PADDING, Simd};

/// Cell `i` is the `width` bits from `i * width`, least significant first.
#[derive(Clone, Debug)]
pub struct Cells {
    bytes: Buffer,
    width: u32,
    len: usize,
}

/// Which of an array's elements to take, and in what order.
#[derive(Clone, Debug)]
pub enum Picks {
    Runs(Vec<Range<usize>>),
    Places(Vec<u32>),
}

impl Picks {
    pub fn count(&self) -> usize {
        match self {
            Self::Runs(runs) => runs.iter().map(Range::len).sum(),
            Self::Places(places) => places.len(),
        }
    }

    pub fn of_runs(all: impl IntoIterator<Item = Range<usize>>) -> Self {
        Self::Runs(Self::joined(all))
    }

    /// Joins the runs that touch, and leaves out empty ones.
    pub fn joined(all: impl IntoIterator<Item = Range<usize>>) -> Vec<Range<usize>> {
        let mut runs = Vec::<Range<usize>>::new();
        for run in all.into_iter().filter(|run| !run.is_empty()) {
            match runs.last_mut() {
                Some(last) if last.end == run.start => last.end = run.end,
                _ => runs.push(run),
            }
        }
        runs
    }

    pub(super) fn places(&self) -> Vec<u32> {
        match self {
            Self::Runs(runs) => runs.iter().cloned().flatten().map(|at| at as u32).collect(),
            Self::Places(places) => places.clone(),
        }
    }
}

impl Cells {
    /// `None` if `bytes` are too few.
    pub fn new(bytes: Buffer, width: u32, len: usize) -> Option<Self> {
        let size = len.checked_mul(width as usize)?.div_ceil(8);
        let bytes = (size <= bytes.len()).then(|| bytes.slice_with_length(0, size))?;
        Some(Self { bytes, width, len })
    }

    /// Shares the memory of `values`.
    pub fn of_array<T: ArrowNativeType>(values: ScalarBuffer<T>) -> Self {
        Self {
            len: values.len(),
            width: 8 * size_of::<T>() as u32,
            bytes: values.into_inner(),
        }
    }

    pub fn of_bits(bits: &BooleanBuffer) -> Self {
        Self::of_packed(bits.sliced(), 1, bits.len())
    }

    /// In as few whole bytes each as the largest needs, which is far quicker than packing bits.
    pub fn of_numbers(numbers: &[u32]) -> Self {
        let all = numbers.iter().copied();
        match all.clone().fold(0, |all, number| all | number) {
            ..=0xff => Self::of_array(Vec::from_iter(all.map(|number| number as u8)).into()),
            0x100..=0xffff => {
                Self::of_array(Vec::from_iter(all.map(|number| number as u16)).into())
            }
            0x1_0000..=0xff_ffff => {
                let low = all.map(u32::to_le_bytes).map(|[a, b, c, _]| [a, b, c]);
                Self::of_packed(
                    Vec::from_iter(low).into_flattened().into(),
                    24,
                    numbers.len(),
                )
            }
            _ => Self::of_array(numbers.to_vec().into()),
        }
    }

    pub(super) fn zeros(len: usize) -> Self {
        Self::of_packed(Buffer::default(), 0, len)
    }

    fn of_packed(bytes: Buffer, width: u32, len: usize) -> Self {
        Self::new(bytes, width, len).expect("each cell was written")
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn width(&self) -> u32 {
        self.width
    }

    /// The last may have bits that belong to no cell.
    pub fn bytes(&self) -> &Buffer {
        &self.bytes
    }

    pub(super) fn byte_size(&self) -> usize {
        self.bytes.len()
    }

    fn bits(&self) -> BooleanBuffer {
        BooleanBuffer::new(self.bytes.clone(), 0, self.len * self.width as usize)
    }

    /// # Panics
    /// If the cells have more than 32 bits.
    pub fn unpack(&self) -> Vec<u32> {
        assert!(self.width <= u32::BITS);
        let mut numbers = Vec::with_capacity(self.len + PADDING);
        Simd::best().unpack(&mut numbers, &self.bytes, self.width, self.len);
        numbers
    }

    /// Whether the cells can be indices into an array of `limit` elements.
    pub(super) fn are_below(&self, limit: usize) -> bool {
        match self.width {
            33.. => false,
            _ if self.len == 0 || limit >> self.width > 0 => true,
            0 => false,
            width => limit::are_below(&self.bytes, width, self.len, limit as u64),
        }
    }

    /// One run that starts on a byte shares this memory.
    pub(super) fn take(&self, picks: &Picks) -> Self {
        let (width, len) = (self.width as usize, picks.count());
        let bytes = match picks {
            _ if width == 0 => Buffer::default(),
            Picks::Runs(runs) if runs.len() == 1 => {
                let bits = self.bits().slice(runs[0].start * width, len * width);
                bits.sliced()
            }
            Picks::Runs(runs) if width.is_multiple_of(8) => {
                self.join_bytes(runs.iter().cloned(), len)
            }
            Picks::Runs(runs) => {
                let mut joined = BooleanBufferBuilder::new(len * width);
                for run in runs {
                    joined.append_packed_range(run.start * width..run.end * width, &self.bytes);
                }
                joined.finish().into_inner()
            }
            Picks::Places(places) => match width {
                8 => self.gather::<1>(places),
                16 => self.gather::<2>(places),
                24 => self.gather::<3>(places),
                32 => self.gather::<4>(places),
                64 => self.gather::<8>(places),
                ..32 => {
                    let bytes = self.bytes.as_slice();
                    let cell = |&at: &u32| value_at(bytes, self.width, at as usize) as u32;
                    let cells = Vec::from_iter(places.iter().map(cell));
                    let mut packed = Vec::new();
                    pack(&mut packed, &cells, self.width);
                    packed.into()
                }
                _ => self.join_bytes(places.iter().map(|&at| at as usize..at as usize + 1), len),
            },
        };
        Self::of_packed(bytes, self.width, len)
    }

    fn gather<const SIZE: usize>(&self, places: &[u32]) -> Buffer {
        let cells = self.bytes.as_chunks::<SIZE>().0;
        let gathered = Vec::from_iter(places.iter().map(|&at| cells[at as usize]));
        gathered.into_flattened().into()
    }

    /// For cells of whole bytes. The `runs` have `len` of them.
    fn join_bytes(&self, runs: impl Iterator<Item = Range<usize>>, len: usize) -> Buffer {
        let (bytes, size) = (self.bytes.as_slice(), self.width as usize / 8);
        let mut joined = Vec::with_capacity(len * size);
        for run in runs {
            joined.extend_from_slice(&bytes[run.start * size..run.end * size]);
        }
        joined.into()
    }
}

impl PartialEq for Cells {
    fn eq(&self, other: &Self) -> bool {
        (self.width, self.len) == (other.width, other.len) && self.bits() == other.bits()
    }
}

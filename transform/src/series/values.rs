//! The flat values under a series, and conversions among their forms.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Float32Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType, UInt32Type,
    UInt64Type,
};
use arrow_array::{
    Array, ArrayRef, BooleanArray, Float32Array, Float64Array, Int64Array, StringArray,
    TimestampMicrosecondArray, UInt64Array,
};
use arrow_buffer::{ArrowNativeType, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_schema::{ArrowError, DataType};
use bytemuck::Pod;
use xxhash_rust::xxh3::xxh3_64;

use crate::simd::{self, Keys, Pick};
use crate::types::Kind;

/// Whether ids below `buckets` fit 32 bits, with one value to spare for "absent".
pub(crate) fn fits_narrow(buckets: u64) -> bool {
    buckets <= u64::from(u32::MAX)
}

#[derive(Clone, Debug)]
pub(crate) enum Values {
    /// Signed integers, booleans and times.
    Int(ScalarBuffer<i64>),
    Unsigned(ScalarBuffer<u64>),
    /// Ids known to be small.
    Narrow(ScalarBuffer<u32>),
    Float32(ScalarBuffer<f32>),
    Float(ScalarBuffer<f64>),
    Text(Texts),
}

/// UTF-8 strings, end to end.
#[derive(Clone, Debug)]
pub(crate) struct Texts {
    offsets: ScalarBuffer<i32>,
    bytes: Buffer,
    /// The array that these are, if they still are one. Making another would check every byte.
    source: Option<ArrayRef>,
}

impl Texts {
    /// `offsets` has where each string starts, and where the last one ends.
    pub fn new(offsets: Vec<i32>, bytes: Vec<u8>) -> Self {
        Self {
            offsets: offsets.into(),
            bytes: bytes.into(),
            source: None,
        }
    }

    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.offsets[index] as usize..self.offsets[index + 1] as usize]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let bytes = self.bytes.as_slice();
        (self.offsets.windows(2)).map(move |ends| &bytes[ends[0] as usize..ends[1] as usize])
    }

    fn into_arrow(self, nulls: Option<NullBuffer>) -> Result<ArrayRef, ArrowError> {
        let own_nulls = self.source.as_ref().and_then(|source| source.nulls());
        let has_those_nulls = own_nulls.filter(|own| own.null_count() > 0) == nulls.as_ref();
        match self.source {
            Some(source) if has_those_nulls => Ok(source),
            _ => {
                let offsets = OffsetBuffer::new(self.offsets);
                Ok(Arc::new(StringArray::try_new(offsets, self.bytes, nulls)?))
            }
        }
    }

    fn ids(&self) -> Vec<i64> {
        // 32-bit ids in hex are common, and with a known length XXH3 has no branches and vectorises.
        // The last value is left out of the test, because it may be the null.
        let ends = &self.offsets[1..(self.offsets.len() - 1).max(1)];
        let is_eight = simd::test_zip(ends, &self.offsets, |end, start| end - start == 8);
        let eights = if is_eight.count_set_bits() == ends.len() {
            ends.len()
        } else {
            0
        };
        let mut ids = Vec::with_capacity(self.offsets.len());
        let chunks = &self.bytes[self.offsets[0] as usize..].as_chunks::<8>().0[..eights];
        simd::extend(
            &mut ids,
            chunks,
            #[inline(always)]
            |text| xxh3_64(&text) as i64,
        );
        ids.extend((eights..self.offsets.len() - 1).map(|i| xxh3_64(self.get(i)) as i64));
        ids
    }
}

impl<'a> FromIterator<&'a [u8]> for Texts {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(texts: I) -> Self {
        let (mut offsets, mut bytes) = (vec![0], Vec::new());
        for text in texts {
            bytes.extend_from_slice(text);
            offsets.push(bytes.len() as i32);
        }
        Self::new(offsets, bytes)
    }
}

impl From<&StringArray> for Texts {
    fn from(array: &StringArray) -> Self {
        Self {
            offsets: array.offsets().inner().clone(),
            bytes: array.values().clone(),
            source: Some(Arc::new(array.clone())),
        }
    }
}

/// The buffer's values as a vector, copied only if something else shares them.
pub(crate) fn owned<T: ArrowNativeType>(buffer: ScalarBuffer<T>) -> Vec<T> {
    let shared = |buffer: Buffer| buffer.typed_data().to_vec();
    buffer.into_inner().into_vec().unwrap_or_else(shared)
}

/// The same bits as another type of the same size.
pub(crate) fn reinterpret<A: ArrowNativeType, B: ArrowNativeType>(
    buffer: &ScalarBuffer<A>,
) -> ScalarBuffer<B> {
    const { assert!(size_of::<A>() == size_of::<B>()) };
    buffer.inner().clone().into()
}

// Binding has checked every operator's input types, so a conversion that makes no sense is a bug.
impl Values {
    pub(super) fn from_arrow(array: &dyn Array) -> Self {
        match array.data_type() {
            DataType::Boolean => {
                let mut values = Vec::new();
                simd::extend_bits(&mut values, array.as_boolean().values());
                Self::Narrow(values.into())
            }
            DataType::Int32 => {
                Self::Int(simd::map(array.as_primitive::<Int32Type>().values(), i64::from).into())
            }
            DataType::Int64 => Self::Int(array.as_primitive::<Int64Type>().values().clone()),
            DataType::UInt32 => Self::Narrow(array.as_primitive::<UInt32Type>().values().clone()),
            DataType::UInt64 => Self::Unsigned(array.as_primitive::<UInt64Type>().values().clone()),
            DataType::Float32 => {
                Self::Float32(array.as_primitive::<Float32Type>().values().clone())
            }
            DataType::Float64 => Self::Float(array.as_primitive::<Float64Type>().values().clone()),
            DataType::Timestamp(..) => Self::Int(
                array
                    .as_primitive::<TimestampMicrosecondType>()
                    .values()
                    .clone(),
            ),
            DataType::Utf8 => Self::Text(array.as_string().into()),
            // An operator's strings, which `ops::plain` has found to be UTF-8.
            DataType::Binary => Self::Text(Texts {
                offsets: array.as_binary().offsets().inner().clone(),
                bytes: array.as_binary::<i32>().values().clone(),
                source: None,
            }),
            other => unreachable!("a column of {other} was bound"),
        }
    }

    /// Fails on a value that 32 bits cannot hold, which a column has once it is widened under a job.
    pub(super) fn into_arrow(
        self,
        kind: Kind,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef, ArrowError> {
        let too_wide = || {
            ArrowError::CastError(format!(
                "a column of {} was widened under the running job; restart it",
                kind.name()
            ))
        };
        Ok(match (kind, self) {
            (Kind::Text, Self::Text(texts)) => texts.into_arrow(nulls)?,
            (Kind::Text, _) => unreachable!("numbers were bound as strings"),
            (Kind::Bool, values) => Arc::new(BooleanArray::new(
                simd::test(&values.ids(), |id| id != 0),
                nulls,
            )),
            (Kind::Int32, values) => {
                let narrow = |value| i32::try_from(value).map_err(|_| too_wide());
                Arc::new(Int64Array::new(values.ids(), nulls).try_unary::<_, Int32Type, _>(narrow)?)
            }
            (Kind::Int64, values) => Arc::new(Int64Array::new(values.ids(), nulls)),
            (Kind::UInt64, values) => Arc::new(UInt64Array::new(reinterpret(&values.ids()), nulls)),
            (Kind::Time, values) => Arc::new(
                TimestampMicrosecondArray::new(values.ids(), nulls).with_data_type(kind.to_arrow()),
            ),
            (Kind::Float32, Self::Float32(values)) => Arc::new(Float32Array::new(values, nulls)),
            (Kind::Float32, values) => {
                let is_exact = |x: f64| x.is_nan() || f64::from(x as f32) == x;
                let narrow = |x| is_exact(x).then_some(x as f32).ok_or_else(too_wide);
                let wide = Float64Array::new(values.into_floats().into(), nulls);
                Arc::new(wide.try_unary::<_, Float32Type, _>(narrow)?)
            }
            (Kind::Float64, Self::Float(values)) => Arc::new(Float64Array::new(values, nulls)),
            (Kind::Float64, values) => {
                Arc::new(Float64Array::new(values.into_floats().into(), nulls))
            }
        })
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Int(values) => values.len(),
            Self::Unsigned(values) => values.len(),
            Self::Narrow(values) => values.len(),
            Self::Float32(values) => values.len(),
            Self::Float(values) => values.len(),
            Self::Text(texts) => texts.offsets.len() - 1,
        }
    }

    /// Each value as a 64-bit id: an integer's bits, or a string's XXH3.
    pub fn ids(&self) -> ScalarBuffer<i64> {
        match self {
            Self::Int(values) => values.clone(),
            Self::Unsigned(values) => reinterpret(values),
            Self::Narrow(values) => simd::map(values, i64::from).into(),
            Self::Text(texts) => texts.ids().into(),
            Self::Float32(_) | Self::Float(_) => unreachable!("floats were bound as ids"),
        }
    }

    /// Ids that are known to fit 32 bits.
    pub fn into_narrow(self) -> ScalarBuffer<u32> {
        match self {
            Self::Narrow(values) => values,
            _ => simd::map(&self.ids(), |id| id as u32).into(),
        }
    }

    pub fn into_floats(self) -> Vec<f64> {
        match self {
            Self::Int(values) => simd::map(&values, |value| value as f64),
            Self::Unsigned(values) => simd::map(&values, |value| value as f64),
            Self::Narrow(values) => simd::map(&values, f64::from),
            Self::Float32(values) => simd::map(&values, f64::from),
            Self::Float(values) => owned(values),
            Self::Text(_) => unreachable!("strings were bound as numbers"),
        }
    }

    /// The nearest float32 to each value.
    pub fn into_rounded(self) -> ScalarBuffer<f32> {
        match self {
            Self::Int(values) => simd::map(&values, |value| value as f32).into(),
            Self::Unsigned(values) => simd::map(&values, |value| value as f32).into(),
            Self::Narrow(values) => simd::map(&values, |value| value as f32).into(),
            Self::Float32(values) => values,
            Self::Float(values) => simd::map(&values, |value| value as f32).into(),
            Self::Text(_) => unreachable!("strings were bound as numbers"),
        }
    }

    /// `values` with `filler` in place of each null.
    pub fn filled<T: ArrowNativeType + Pod>(
        values: ScalarBuffer<T>,
        nulls: Option<&NullBuffer>,
        filler: T,
    ) -> ScalarBuffer<T> {
        match nulls.filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => simd::fill_invalid(&values, nulls.inner(), filler).into(),
            None => values,
        }
    }

    pub(super) fn look_up(&self, keys: &Keys) -> Self {
        match self {
            Self::Int(values) => Self::Int(keys.look_up(values).into()),
            Self::Unsigned(values) => Self::Unsigned(keys.look_up(values).into()),
            Self::Narrow(values) => Self::Narrow(keys.look_up(values).into()),
            Self::Float32(values) => Self::Float32(keys.look_up(values).into()),
            Self::Float(values) => Self::Float(keys.look_up(values).into()),
            Self::Text(texts) => {
                Self::Text((0..keys.len()).map(|i| texts.get(keys.get(i))).collect())
            }
        }
    }

    pub(super) fn pick(self, pick: &Pick) -> Self {
        match self {
            _ if matches!(pick, Pick::All) => self,
            Self::Int(values) => Self::Int(pick.of(values)),
            Self::Unsigned(values) => Self::Unsigned(pick.of(values)),
            Self::Narrow(values) => Self::Narrow(pick.of(values)),
            Self::Float32(values) => Self::Float32(pick.of(values)),
            Self::Float(values) => Self::Float(pick.of(values)),
            Self::Text(_) => self.look_up(&Keys::U32(pick.of((0..self.len() as u32).collect()))),
        }
    }

    /// Adds one value at the end, of no particular content.
    pub(super) fn with_spare(self) -> Self {
        fn longer<T: ArrowNativeType>(values: &[T], last: T) -> ScalarBuffer<T> {
            [values, &[last]].concat().into()
        }
        match self {
            Self::Int(values) => Self::Int(longer(&values, 0)),
            Self::Unsigned(values) => Self::Unsigned(longer(&values, 0)),
            Self::Narrow(values) => Self::Narrow(longer(&values, 0)),
            Self::Float32(values) => Self::Float32(longer(&values, 0.0)),
            Self::Float(values) => Self::Float(longer(&values, 0.0)),
            Self::Text(Texts { offsets, bytes, .. }) => Self::Text(Texts {
                offsets: longer(&offsets, offsets[offsets.len() - 1]),
                bytes,
                source: None,
            }),
        }
    }
}

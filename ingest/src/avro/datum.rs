//! Avro's binary encoding: takes the parts of one row from the bytes of its block.
//!
//! A few bytes can stand for any number of nulls or empty records, so every value is weighed as it
//! is read, and a row has a limit on its weight.

use apache_avro::Schema;
use apache_avro::schema::{InnerDecimalSchema, UuidSchema};

use super::schema::AvroSchema;
use crate::decode::{MAX_DEPTH, MAX_REQUEST_BYTES};

/// What a value takes in a column, beside its own bytes.
const VALUE_BYTES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum Fault {
    #[error("it goes on past its block")]
    PastBlock,
    #[error("a number is impossible")]
    Number,
    #[error(
        "it takes more than the limit of {} MiB, or is nested deeper than that of {MAX_DEPTH} \
         levels; shorten its largest values",
        MAX_REQUEST_BYTES >> 20
    )]
    TooLarge,
}

pub(super) struct Datum<'a> {
    rest: &'a [u8],
    schema: &'a AvroSchema,
    weight: usize,
}

/// Reads a number of 7 bits a byte, with its sign in the lowest. `None` if it is too long.
#[inline]
pub(super) fn zigzag<E>(mut next_byte: impl FnMut() -> Result<u8, E>) -> Result<Option<i64>, E> {
    let mut bits = 0_u64;
    for shift in (0..64).step_by(7) {
        let byte = next_byte()?;
        bits |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(Some((bits >> 1) as i64 ^ -((bits & 1) as i64)));
        }
    }
    Ok(None)
}

/// The size of a `fixed`, or `None` for bytes that follow their length.
pub(super) fn fixed_size(schema: &Schema) -> Option<usize> {
    match schema {
        Schema::Fixed(fixed) | Schema::Duration(fixed) | Schema::Uuid(UuidSchema::Fixed(fixed)) => {
            Some(fixed.size)
        }
        Schema::Decimal(decimal) => match &decimal.inner {
            InnerDecimalSchema::Fixed(fixed) => Some(fixed.size),
            InnerDecimalSchema::Bytes => None,
        },
        _ => None,
    }
}

impl<'a> Datum<'a> {
    pub fn new(bytes: &'a [u8], schema: &'a AvroSchema) -> Self {
        Self {
            rest: bytes,
            schema,
            weight: 0,
        }
    }

    pub fn bytes_left(&self) -> usize {
        self.rest.len()
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Counts one more value.
    #[inline]
    pub fn weigh(&mut self) -> Result<(), Fault> {
        self.weight += VALUE_BYTES;
        (self.weight <= MAX_REQUEST_BYTES)
            .then_some(())
            .ok_or(Fault::TooLarge)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Fault::PastBlock)?;
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline]
    pub fn long(&mut self) -> Result<i64, Fault> {
        zigzag(|| self.array().map(|[byte]| byte))?.ok_or(Fault::Number)
    }

    /// The place of a union's branch or an enum's symbol, among `count`.
    #[inline]
    pub fn index(&mut self, count: usize) -> Result<usize, Fault> {
        let index = usize::try_from(self.long()?).ok();
        index.filter(|&index| index < count).ok_or(Fault::Number)
    }

    /// `size` bytes, or as many as the length before them says.
    #[inline]
    pub fn bytes(&mut self, size: Option<usize>) -> Result<&'a [u8], Fault> {
        let size = size.map_or_else(|| self.index(usize::MAX), Ok)?;
        let (bytes, rest) = self.rest.split_at_checked(size).ok_or(Fault::PastBlock)?;
        (self.rest, self.weight) = (rest, self.weight + size);
        Ok(bytes)
    }

    /// Calls `read` for each item of an array or entry of a map, and returns how many there were.
    pub fn each_item(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<(), Fault>,
    ) -> Result<usize, Fault> {
        let mut items = 0;
        while let count @ (..=-1 | 1..) = self.long()? {
            // A negative count is followed by the items' size.
            if count < 0 {
                self.long()?;
            }
            (0..count.unsigned_abs()).try_for_each(|_| read(self))?;
            items += count.unsigned_abs() as usize;
        }
        Ok(items)
    }

    /// Passes over a value that lies `depth` levels down.
    pub fn skip(&mut self, schema: &Schema, depth: usize) -> Result<(), Fault> {
        self.weigh()?;
        let named: &AvroSchema = self.schema;
        let skip = |datum: &mut Self, inner: &Schema| datum.skip(inner, depth + 1);
        match named.resolve(schema) {
            _ if depth > 2 * MAX_DEPTH => Err(Fault::TooLarge),
            Schema::Null => Ok(()),
            Schema::Boolean => self.array::<1>().map(drop),
            Schema::Float => self.array::<4>().map(drop),
            Schema::Double => self.array::<8>().map(drop),
            Schema::Record(record) => record.fields.iter().try_for_each(|f| skip(self, &f.schema)),
            Schema::Array(array) => self.each_item(|datum| skip(datum, &array.items)).map(drop),
            Schema::Map(map) => {
                let entry =
                    |datum: &mut Self| datum.bytes(None).and_then(|_| skip(datum, &map.types));
                self.each_item(entry).map(drop)
            }
            Schema::Union(union) => {
                let branch = self.index(union.variants().len())?;
                skip(self, &union.variants()[branch])
            }
            bytes @ (Schema::Bytes
            | Schema::String
            | Schema::Fixed(_)
            | Schema::Decimal(_)
            | Schema::BigDecimal
            | Schema::Uuid(_)
            | Schema::Duration(_)) => self.bytes(fixed_size(bytes)).map(drop),
            _ => self.long().map(drop),
        }
    }
}

//! As much of Thrift's compact protocol as page headers and the crypto metadata need.

use crate::encoding::{Input, Malformed, Parsed, push_varint, push_zigzag};

const STOP: u8 = 0;
const TRUE: u8 = 1;
const FALSE: u8 = 2;
const I32: u8 = 5;
const BINARY: u8 = 8;
const STRUCT: u8 = 12;

const MAX_DEPTH: usize = 3;
const UNEXPECTED: Malformed = Malformed("a header is not as expected");

#[derive(Debug, PartialEq)]
pub(super) enum Value<'a> {
    Bool(bool),
    Int(usize),
    Binary(&'a [u8]),
    Struct(Struct<'a>),
}

/// Fields by id. The ids must rise, in steps of at most 15.
#[derive(Debug, PartialEq)]
pub(super) struct Struct<'a>(pub Vec<(u8, Value<'a>)>);

impl<'a> Struct<'a> {
    pub fn write(&self, out: &mut Vec<u8>) {
        let mut previous = 0;
        for (id, value) in &self.0 {
            let step = (id - previous) << 4;
            previous = *id;
            match value {
                Value::Bool(flag) => out.push(step | if *flag { TRUE } else { FALSE }),
                Value::Int(number) => {
                    out.push(step | I32);
                    push_zigzag(out, *number as i64);
                }
                Value::Binary(bytes) => {
                    out.push(step | BINARY);
                    push_varint(out, bytes.len() as u64);
                    out.extend_from_slice(bytes);
                }
                Value::Struct(inner) => {
                    out.push(step | STRUCT);
                    inner.write(out);
                }
            }
        }
        out.push(STOP);
    }

    pub fn read(input: &mut Input<'a>) -> Parsed<Self> {
        Self::read_nested(input, MAX_DEPTH)
    }

    fn read_nested(input: &mut Input<'a>, depth: usize) -> Parsed<Self> {
        let (mut fields, mut id) = (Vec::with_capacity(4), 0u8);
        loop {
            let header = input.byte()?;
            id = id.checked_add(header >> 4).ok_or(UNEXPECTED)?;
            let value = match header & 0xf {
                STOP => return Ok(Self(fields)),
                TRUE => Value::Bool(true),
                FALSE => Value::Bool(false),
                I32 => match input.zigzag()? {
                    number @ 0..=0x7fff_ffff => Value::Int(number as usize),
                    _ => return Err(UNEXPECTED),
                },
                BINARY => {
                    let len = input.varint()?;
                    Value::Binary(input.take(len as usize)?)
                }
                STRUCT if depth > 1 => Value::Struct(Self::read_nested(input, depth - 1)?),
                _ => return Err(UNEXPECTED),
            };
            fields.push((id, value));
        }
    }

    pub fn int(&self, id: u8) -> Parsed<usize> {
        match self.field(id) {
            Some(Value::Int(number)) => Ok(*number),
            _ => Err(UNEXPECTED),
        }
    }

    pub fn binary(&self, id: u8) -> Parsed<&'a [u8]> {
        match self.field(id) {
            Some(Value::Binary(bytes)) => Ok(bytes),
            _ => Err(UNEXPECTED),
        }
    }

    pub fn nested(&self, id: u8) -> Parsed<&Self> {
        match self.field(id) {
            Some(Value::Struct(inner)) => Ok(inner),
            _ => Err(UNEXPECTED),
        }
    }

    fn field(&self, id: u8) -> Option<&Value<'a>> {
        let (_, value) = self.0.iter().find(|(found, _)| *found == id)?;
        Some(value)
    }
}

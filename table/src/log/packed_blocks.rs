//! Blocks as varints, for a file whose row groups have many. As JSON, the list of 50-row blocks
//! would take 3% of their bytes, and a fifth of the time that it takes to read them.
//!
//! Each block follows on from the one before in its id, position and place, and its times are
//! stored as steps from that block's.

use crate::block::ColumnEdit;
use crate::encoding::{Input, Malformed, Parsed, push_varint, push_zigzag};
use crate::{Block, BlockId, ColumnId, Position, Timestamp};

const OUT_OF_RANGE: Malformed = Malformed("a number is out of range");

/// Appends `block`, which comes just after `previous` in the same file.
pub(super) fn pack(out: &mut Vec<u8>, previous: &Block, block: &Block) {
    let push_step = |out: &mut Vec<u8>, from: Timestamp, to: Timestamp| {
        push_zigzag(out, to.0.wrapping_sub(from.0));
    };
    push_varint(out, block.rows.into());
    push_varint(out, block.decoded_bytes);
    push_varint(out, block.revision);
    out.extend(block.origin.to_le_bytes());
    push_step(out, previous.commit_time, block.commit_time);
    push_step(out, previous.accept_times.1, block.accept_times.0);
    push_step(out, block.accept_times.0, block.accept_times.1);
    out.push(block.event_times.is_some().into());
    if let Some((earliest, latest)) = block.event_times {
        push_step(out, previous.event_times.unwrap_or_default().1, earliest);
        push_step(out, earliest, latest);
    }
    push_varint(out, block.holes.iter().count() as u64);
    for rows in block.holes.iter() {
        push_varint(out, *rows.start());
        push_varint(out, rows.end() - rows.start());
    }
    push_varint(out, block.edits.len() as u64);
    for (id, edit) in &block.edits {
        for number in [id.0.into(), edit.bytes, edit.revision] {
            push_varint(out, number);
        }
    }
}

/// Reads the block after `previous`.
pub(super) fn unpack(input: &mut Input, previous: &Block) -> Parsed<Block> {
    let (rows, decoded_bytes, revision) = (small(input)?, input.varint()?, input.varint()?);
    let origin = input.take(size_of::<u64>())?.try_into();
    let origin = u64::from_le_bytes(origin.map_err(|_| OUT_OF_RANGE)?);
    let commit_time = step(input, previous.commit_time)?;
    let accept_times = times(input, previous.accept_times.1)?;
    let event_times = match input.byte()? {
        0 => None,
        _ => Some(times(input, previous.event_times.unwrap_or_default().1)?),
    };
    let after = |start: u64, len: u64| start.checked_add(len).ok_or(OUT_OF_RANGE);
    let mut block = Block {
        id: BlockId(after(previous.id.0, 1)?),
        first: Position(after(previous.first.0, previous.rows.into())?),
        rows,
        commit_time,
        decoded_bytes,
        accept_times,
        event_times,
        revision,
        edits: Default::default(),
        holes: Default::default(),
        origin,
        file: previous.file.clone(),
        place: previous.place.checked_add(1).ok_or(OUT_OF_RANGE)?,
    };
    for _ in 0..input.varint()? {
        let (first, more) = (u64::from(small(input)?), u64::from(small(input)?));
        block.holes.insert(first..first + more + 1);
    }
    for _ in 0..input.varint()? {
        let (id, bytes, revision) = (ColumnId(small(input)?), input.varint()?, input.varint()?);
        block.edits.insert(id, ColumnEdit { bytes, revision });
    }
    Ok(block)
}

fn small(input: &mut Input) -> Parsed<u32> {
    input.varint()?.try_into().map_err(|_| OUT_OF_RANGE)
}

fn step(input: &mut Input, from: Timestamp) -> Parsed<Timestamp> {
    Ok(Timestamp(from.0.wrapping_add(input.zigzag()?)))
}

fn times(input: &mut Input, from: Timestamp) -> Parsed<(Timestamp, Timestamp)> {
    let earliest = step(input, from)?;
    Ok((earliest, step(input, earliest)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = r#"{"path":"data/a.parquet","bytes":1,"checksum":2,"footer_bytes":3,
        "footer_checksum":4,"blocks":9,"row_group_ends":[9],"schema_version":0,"master_key":"k"}"#;

    fn block(fields: &str) -> Block {
        serde_json::from_str(&format!(r#"{{{fields},"file":{FILE}}}"#)).unwrap()
    }

    #[test]
    fn every_field_survives_and_no_shorter_input_is_taken_for_a_block() {
        let blocks = [
            r#""id":7,"first":100,"rows":5,"commit_time":50,"decoded_bytes":6,"row_group":2,
               "accept_times":[40,41],"event_times":null,"revision":0,"holes":[],"origin":1"#,
            r#""id":8,"first":105,"rows":300,"commit_time":51,"decoded_bytes":7,"row_group":3,
               "accept_times":[-3,49],"event_times":[-9223372036854775808,9223372036854775807],
               "revision":11,"holes":[[0,0],[13,299]],"origin":18446744073709551615,
               "edits":{"4":{"bytes":12,"revision":13},"4294967295":{"bytes":14}}"#,
            r#""id":9,"first":405,"rows":1,"commit_time":99,"decoded_bytes":8,"row_group":4,
               "accept_times":[60,60],"event_times":[5,6],"revision":0,"holes":[],"origin":2"#,
        ];
        for pair in blocks.map(block).windows(2) {
            let mut packed = Vec::new();
            pack(&mut packed, &pair[0], &pair[1]);
            assert_eq!(unpack(&mut Input(&packed), &pair[0]).unwrap(), pair[1]);
            for len in 0..packed.len() {
                assert!(unpack(&mut Input(&packed[..len]), &pair[0]).is_err());
            }
        }
    }
}

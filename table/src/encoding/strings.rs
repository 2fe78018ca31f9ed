//! Reads PLAIN strings, each behind its length, into Arrow's offsets and text.

use arrow_array::StringArray;
use arrow_buffer::OffsetBuffer;

use super::bits::Input;
use super::{Malformed, Parsed};

const PREFIX: usize = 4;
/// A copy of this fixed size, later overwritten in part, is much faster than an exact one.
const COPIED_AT_ONCE: usize = 16;

pub(super) fn read(input: Input, count: usize) -> Parsed<StringArray> {
    let text_len = input.0.len().checked_sub(count.saturating_mul(PREFIX));
    let text_len = text_len.ok_or(Malformed("it ends early"))?;
    let mut text = vec![0; text_len + COPIED_AT_ONCE];
    let offsets = match copy_same_length(input.0, count, &mut text) {
        Some(len) => OffsetBuffer::from_repeated_length(len, count),
        None => copy_any_length(input, count, &mut text)?,
    };
    text.truncate(text_len);
    if text.is_ascii() {
        #[allow(unsafe_code)]
        // SAFETY: the offsets end within `text`, and any part of ASCII is UTF-8.
        return Ok(unsafe { StringArray::new_unchecked(offsets, text.into(), None) });
    }
    StringArray::try_new(offsets, text.into(), None).map_err(|_| Malformed("a string is not UTF-8"))
}

/// Ids tend to have one length, and then no entry's place waits on the length before it.
fn copy_same_length(page: &[u8], count: usize, text: &mut [u8]) -> Option<usize> {
    let prefix: [u8; PREFIX] = *page.first_chunk()?;
    let len = u32::from_le_bytes(prefix) as usize;
    if count.checked_mul(PREFIX + len)? != page.len() {
        return None;
    }
    for index in 0..count {
        let (found, rest) = page[index * (PREFIX + len)..].split_first_chunk()?;
        if *found != prefix {
            return None;
        }
        copy_string(rest, len, &mut text[index * len..]);
    }
    Some(len)
}

fn copy_any_length(mut input: Input, count: usize, text: &mut [u8]) -> Parsed<OffsetBuffer<i32>> {
    let mut offsets = vec![0; count + 1];
    let mut end = 0;
    for offset in &mut offsets[1..] {
        let entry = input.0;
        let len = input.length_prefixed()?.len();
        if end + len > text.len() - COPIED_AT_ONCE {
            return Err(Malformed("it ends early"));
        }
        copy_string(&entry[PREFIX..], len, &mut text[end..]);
        end += len;
        *offset = end as i32;
    }
    Ok(OffsetBuffer::new(offsets.into()))
}

/// Copies at least the first `len` bytes.
#[inline]
fn copy_string(from: &[u8], len: usize, to: &mut [u8]) {
    match (from.first_chunk::<COPIED_AT_ONCE>(), to.first_chunk_mut()) {
        (Some(from), Some(to)) if len <= COPIED_AT_ONCE => *to = *from,
        _ => to[..len].copy_from_slice(&from[..len]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page_of(strings: &[&[u8]]) -> Vec<u8> {
        let entry = |string: &&[u8]| [&(string.len() as u32).to_le_bytes(), *string].concat();
        strings.iter().flat_map(entry).collect()
    }

    #[test]
    fn lengths_that_only_average_the_first_are_told_apart() {
        for strings in [
            ["ab", "cd", "ef"],
            ["ab", "c", "def"],
            ["", "", ""],
            ["é", "ab", "ü"],
        ] {
            let page = page_of(&strings.map(str::as_bytes));
            assert_eq!(
                read(Input(&page), 3),
                Ok(StringArray::from(strings.to_vec()))
            );
        }
    }

    #[test]
    fn short_pages_and_split_characters_are_refused() {
        let page = page_of(&[b"abcdefgh", b"i"]);
        assert!((0..page.len()).all(|len| read(Input(&page[..len]), 2).is_err()));
        assert!(read(Input(&page_of(&[b"\xc3", b"\xa9"])), 2).is_err());
    }
}

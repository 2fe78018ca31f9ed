//! PLAIN strings, each behind its length: finds what they have in common, and reads them into
//! Arrow's offsets and text.

use arrow_array::StringArray;
use arrow_buffer::OffsetBuffer;

use super::bits::Input;
use super::simd::Simd;
use super::{Malformed, Parsed, Part, Pattern, Stripped};

const PREFIX: usize = 4;
/// A copy of this fixed size, later overwritten in part, is much faster than an exact one.
const COPIED_AT_ONCE: usize = 16;

/// The pattern of a page of `count` ids in hex or decimal, if that is what it holds.
pub(super) fn pattern(page: &[u8], count: usize) -> Option<Pattern> {
    let len = same_length(page, count).filter(|&len| len > 0 && len.is_multiple_of(8))?;
    let (first, mut is_used, mut varies) = (&page[PREFIX..], [false; 256], vec![false; len]);
    for entry in page.chunks_exact(PREFIX + len) {
        for ((&byte, &first), varies) in entry[PREFIX..].iter().zip(first).zip(&mut varies) {
            is_used[usize::from(byte)] = true;
            *varies |= byte != first;
        }
    }
    // Ids that are mostly padding take less room under zstd's own modes.
    let is_padded = varies.iter().filter(|&&varies| varies).count() * 4 < len * 3;
    let (mut used, unused): (Vec<u8>, Vec<u8>) =
        (0..=u8::MAX).partition(|&byte| is_used[usize::from(byte)]);
    used.extend(unused.iter().take(16usize.saturating_sub(used.len())));
    used.sort_unstable();
    let alphabet: [u8; 16] = used.try_into().ok()?;
    (alphabet.is_ascii() && !is_padded).then_some(Pattern::Digits { len, alphabet })
}

pub(super) fn read_stripped(stripped: &Stripped) -> Parsed<StringArray> {
    const UNEXPECTED: Malformed = Malformed("a page's strings are not as it says");
    let Stripped { len, count, .. } = *stripped;
    let (mut text, mut is_ascii) = (Vec::with_capacity(len * count), true);
    for part in &stripped.parts {
        match part {
            Part::Bytes(bytes) => {
                is_ascii &= bytes.is_ascii();
                text.extend_from_slice(bytes);
            }
            Part::Nibbles(nibbles, alphabet) => {
                is_ascii &= alphabet.is_ascii();
                Simd::best().spell(&mut text, nibbles, alphabet);
            }
        }
    }
    if !is_ascii || text.len() != len * count {
        return Err(UNEXPECTED);
    }
    let offsets = even_offsets(len, count).ok_or(UNEXPECTED)?;
    #[allow(unsafe_code)]
    // SAFETY: the offsets end with `text`, and any part of ASCII is UTF-8.
    Ok(unsafe { StringArray::new_unchecked(offsets, text.into(), None) })
}

pub(super) fn read(input: Input, count: usize) -> Parsed<StringArray> {
    let text_len = input.0.len().checked_sub(count.saturating_mul(PREFIX));
    let text_len = text_len.ok_or(Malformed("it ends early"))?;
    let (offsets, mut text) = match read_same_length(input.0, count) {
        Some(read) => read,
        None => read_any_length(input, count, text_len)?,
    };
    text.truncate(text_len);
    if text.is_ascii() {
        #[allow(unsafe_code)]
        // SAFETY: the offsets end within `text`, and any part of ASCII is UTF-8.
        return Ok(unsafe { StringArray::new_unchecked(offsets, text.into(), None) });
    }
    StringArray::try_new(offsets, text.into(), None).map_err(|_| Malformed("a string is not UTF-8"))
}

/// The length of each of the page's `count` strings, if they all have the same.
fn same_length(page: &[u8], count: usize) -> Option<usize> {
    let prefix: [u8; PREFIX] = *page.first_chunk()?;
    let len = u32::from_le_bytes(prefix) as usize;
    let mut entries = page.chunks_exact(PREFIX + len);
    let fills_page = count.checked_mul(PREFIX + len)? == page.len();
    (fills_page && entries.all(|entry| entry[..PREFIX] == prefix)).then_some(len)
}

/// Ids tend to have one length, and then no entry's place waits on the length before it.
fn read_same_length(page: &[u8], count: usize) -> Option<(OffsetBuffer<i32>, Vec<u8>)> {
    let len = same_length(page, count)?;
    let text = match len {
        8 => texts_of::<8>(page),
        16 => texts_of::<16>(page),
        _ => {
            let mut text = vec![0; count * len + COPIED_AT_ONCE];
            for index in 0..count {
                let from = &page[index * (PREFIX + len) + PREFIX..];
                copy_string(from, len, &mut text[index * len..]);
            }
            text
        }
    };
    Some((even_offsets(len, count)?, text))
}

/// As `OffsetBuffer::from_repeated_length`, but in a loop that vectorises.
fn even_offsets(len: usize, count: usize) -> Option<OffsetBuffer<i32>> {
    let (len, count) = (i32::try_from(len).ok()?, i32::try_from(count).ok()?);
    len.checked_mul(count)?;
    let offsets = Vec::from_iter((0..count.checked_add(1)?).map(|index| index * len));
    #[allow(unsafe_code)]
    // SAFETY: the offsets start at 0 and rise, since the last does not overflow.
    Some(unsafe { OffsetBuffer::new_unchecked(offsets.into()) })
}

/// The common case of 32- and 64-bit ids in hex, at one load and one store each.
fn texts_of<const LEN: usize>(page: &[u8]) -> Vec<u8> {
    let entries = page.chunks_exact(PREFIX + LEN);
    let texts = entries.map(|entry| *entry.last_chunk::<LEN>().unwrap_or(&[0; LEN]));
    texts.collect::<Vec<_>>().into_flattened()
}

fn read_any_length(
    mut input: Input,
    count: usize,
    text_len: usize,
) -> Parsed<(OffsetBuffer<i32>, Vec<u8>)> {
    let mut text = vec![0; text_len + COPIED_AT_ONCE];
    let mut offsets = vec![0; count + 1];
    let mut end = 0;
    for offset in &mut offsets[1..] {
        let entry = input.0;
        let len = input.length_prefixed()?.len();
        if end + len > text_len {
            return Err(Malformed("it ends early"));
        }
        copy_string(&entry[PREFIX..], len, &mut text[end..]);
        end += len;
        *offset = end as i32;
    }
    Ok((OffsetBuffer::new(offsets.into()), text))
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
            ["0123abcd", "4567ef01", "89ab2345"],
            ["0123456789abcdef", "123456789abcdef0", "23456789abcdef01"],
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

//! JSON's backslash escapes, and Python's, which quoted items of a list in one cell may use too.

/// Replaces `output` with the string that `escaped` stands for, or gives the place of a bad escape.
pub(crate) fn unescape(escaped: &[u8], output: &mut Vec<u8>) -> Result<(), usize> {
    unescape_by(escape, escaped, output)
}

/// As [`unescape`], with the escapes that only Python has as well.
pub(crate) fn unescape_python(escaped: &[u8], output: &mut Vec<u8>) -> Result<(), usize> {
    unescape_by(python_escape, escaped, output)
}

#[inline]
fn unescape_by(
    escape: impl Fn(&[u8]) -> Option<(char, usize)>,
    escaped: &[u8],
    output: &mut Vec<u8>,
) -> Result<(), usize> {
    output.clear();
    let mut at = 0;
    while let Some(plain) = memchr::memchr(b'\\', &escaped[at..]) {
        output.extend_from_slice(&escaped[at..at + plain]);
        at += plain;
        let (character, length) = escape(&escaped[at..]).ok_or(at)?;
        output.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        at += length;
    }
    output.extend_from_slice(&escaped[at..]);
    Ok(())
}

/// The character that `text` starts by escaping, and the escape's length.
fn escape(text: &[u8]) -> Option<(char, usize)> {
    let character = match text.get(1)? {
        b'"' => '"',
        b'\\' => '\\',
        b'/' => '/',
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => {
            let units = text.chunks_exact(6).map_while(|unit| {
                let mut digits = unit.strip_prefix(b"\\u")?.iter();
                digits.try_fold(0, |unit, &hex| {
                    Some(unit << 4 | char::from(hex).to_digit(16)? as u16)
                })
            });
            let character = char::decode_utf16(units).next()?.ok()?;
            return Some((character, 6 * character.len_utf16()));
        }
    };
    Some((character, 2))
}

fn python_escape(text: &[u8]) -> Option<(char, usize)> {
    let length = match text.get(1)? {
        b'\'' => return Some(('\'', 2)),
        b'x' => 4,
        b'U' => 10,
        _ => return escape(text),
    };
    let mut digits = text.get(2..length)?.iter();
    let code = digits.try_fold(0, |code, &hex| {
        Some(code << 4 | char::from(hex).to_digit(16)?)
    })?;
    Some((char::from_u32(code)?, length))
}

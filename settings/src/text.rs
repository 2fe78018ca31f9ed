//! Reads a settings file as editors save it: UTF-8, or UTF-16 with a byte-order mark.

use std::path::Path;

use crate::error::{SettingsError, SettingsErrorCause};

/// The file's text, without its byte-order mark.
pub fn read_text(path: impl AsRef<Path>) -> Result<String, SettingsError> {
    let path = path.as_ref();
    let bytes = std::fs::read(path).map_err(|error| SettingsErrorCause::Unreadable {
        origin: path.display().to_string(),
        cause: error.to_string(),
    })?;
    decode_text(&bytes, &path.display().to_string())
}

/// As [`read_text`], for a file that has been read already. `origin` names it in errors.
pub fn decode_text(bytes: &[u8], origin: &str) -> Result<String, SettingsError> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => from_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => from_utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    text.ok_or_else(|| {
        SettingsErrorCause::FileNotText {
            origin: origin.into(),
        }
        .into()
    })
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, []) = bytes.as_chunks::<2>() else {
        return None;
    };
    let units = pairs.iter().map(|pair| unit(*pair));
    char::decode_utf16(units).collect::<Result<_, _>>().ok()
}

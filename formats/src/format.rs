//! Tells a file's format from its first bytes, or says what else the file is.
//!
//! Anything can be split into lines, so a file is taken for text only once it is known to be
//! neither binary nor text of another kind.

mod binary;
mod lines;

use crate::DecodeError;
use crate::tfrecord;

/// The formats that Headrace reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileFormat {
    /// JSON or delimited text.
    Text,
    Parquet,
    /// An Arrow IPC file, which is also Feather 2, or an IPC stream.
    Arrow,
    /// An Avro container file.
    Avro,
    TfRecord,
}

/// What a file is, if not a [`FileFormat`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Foreign {
    /// It may well hold rows. The text names it, and says how to get them out.
    #[error("it is {0}")]
    Data(&'static str),
    #[error("it is {0}, which holds no rows; leave it out")]
    SideFile(&'static str),
    #[error(
        "it is binary data ({0}); convert it to delimited text, JSON, Parquet, Arrow, Avro or \
         TFRecord"
    )]
    Binary(&'static str),
}

impl FileFormat {
    /// How much of a file [`Self::of`] needs.
    pub const HEAD_BYTES: usize = 4096;

    /// `head` is the start of the file, once decompressed.
    ///
    /// ```
    /// use headrace_formats::FileFormat;
    ///
    /// assert_eq!(FileFormat::of(b"user,item\n1,2\n").unwrap(), FileFormat::Text);
    /// let refusal = FileFormat::of(b"1 3:0.5 7:1\n").unwrap_err();
    /// assert!(refusal.to_string().contains("LIBSVM"));
    /// ```
    pub fn of(head: &[u8]) -> Result<Self, DecodeError> {
        if let Some(format) = Self::signed(head) {
            return Ok(format);
        }
        let foreign = binary::by_signature(head).or_else(|| match binary::as_text(head) {
            Some(text) => lines::foreign(&text, head.len() < Self::HEAD_BYTES),
            None => Some(binary::by_library(head)),
        });
        foreign.map_or(Ok(Self::Text), |foreign| {
            Err(DecodeError::Malformed(foreign.to_string()))
        })
    }

    /// The format whose signature `head` starts with. Text has none.
    pub fn signed(head: &[u8]) -> Option<Self> {
        Some(match head {
            _ if tfrecord::starts_a_record(head) => Self::TfRecord,
            // A header may start with a name such as `PAR1` or `PAR10`.
            [b'P', b'A', b'R', b'1'] | [b'P', b'A', b'R', b'1', ..=0x08 | 0x0e..=0x1f, ..] => {
                Self::Parquet
            }
            [b'P', b'A', b'R', b'1', ..] if !Self::is_text(head) => Self::Parquet,
            [b'O', b'b', b'j', 1, ..] => Self::Avro,
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => {
                Self::Arrow
            }
            _ => return None,
        })
    }

    /// Whether `head` is text of any kind, rather than binary data.
    pub fn is_text(head: &[u8]) -> bool {
        binary::as_text(head).is_some()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Parquet => "Parquet",
            Self::Arrow => "Arrow IPC",
            Self::Avro => "Avro",
            Self::TfRecord => "TFRecord",
        }
    }
}

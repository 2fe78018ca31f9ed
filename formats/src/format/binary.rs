//! Tells binary data from text, and names the binary formats that people have their rows in.

use std::borrow::Cow;

use infer::MatcherType;

use super::Foreign::{self, Binary, Data, SideFile};
use crate::compression::Compression;
use crate::encoding::utf16_of;

/// `head` as text, or `None` if it is binary. Bytes that are not UTF-8 are replaced.
///
/// Text in any encoding has next to no control characters, but a log may hold a few. So they
/// count only beside a second sign: they open the file, or it is not UTF-8 either.
pub(super) fn as_text(head: &[u8]) -> Option<Cow<'_, str>> {
    // The reader of text refuses UTF-32 by name.
    if head.starts_with(b"\xff\xfe\0\0") || head.starts_with(b"\0\0\xfe\xff") {
        return Some("".into());
    }
    let text = match utf16_of(head) {
        Some(encoding) => encoding.decode(head).0,
        None => String::from_utf8_lossy(head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head)),
    };
    // A crash can leave zeros at the end of a file.
    let written = text.trim_end_matches('\0').as_bytes();
    let first_line = written.split(|&byte| byte == b'\n').find(|l| !l.is_empty());
    let first_line = first_line.unwrap_or_default();
    let in_first_line = Vec::from_iter(first_line.iter().copied().filter(is_control));
    // Any one of them may be the file's delimiter.
    let delimiter = (in_first_line.first())
        .filter(|&&first| first != 0 && in_first_line.iter().all(|&byte| byte == first));
    let all = written.iter().filter(|&byte| is_control(byte)).count();
    let others = all - written.iter().filter(|&b| Some(b) == delimiter).count();
    let is_garbled = text.trim_end_matches('\u{fffd}').contains('\u{fffd}');
    let opens_with_controls = in_first_line.len() > 2 || first_line.len() < 3;
    let is_binary = text.bytes().take(2).any(|byte| byte == 0)
        || (50 * others > written.len() && (is_garbled || (opens_with_controls && others > 2)));
    (!is_binary).then_some(text)
}

/// Leaves out white space, Hive's three delimiters, ASCII's four, a terminal's escape and the end
/// mark of DOS.
fn is_control(byte: &u8) -> bool {
    matches!(byte, 0 | 0x04..=0x08 | 0x0e..=0x19 | 0x7f)
}

/// Formats with a signature that no table's text starts with.
pub(super) fn by_signature(head: &[u8]) -> Option<Foreign> {
    let starts = |signature: &[u8]| head.starts_with(signature);
    let is_binary = || as_text(head).is_none();
    Some(match head {
        [b'P', b'K', 3, 4, ..] => Data(zip(head)),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => Data("a spreadsheet; save it as CSV"),
        [b'B', b'Z', b'h', _, 0x31, 0x41, ..] | [b'B', b'Z', b'h', _, 0x17, 0x72, ..] => {
            Data("under bzip2; pipe it in through `bzip2 -dc`")
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Data("under xz; pipe it in through `xz -dc`"),
        [0x5d, 0, 0, ..] => Data("under LZMA; pipe it in through `xz -dc`"),
        [4, 0x22, 0x4d, 0x18, ..] | [2, 0x21, 0x4c, 0x18, ..] => {
            Data("under lz4; pipe it in through `lz4 -dc`")
        }
        _ if starts(b"LZ4Block") => Data("under Java's LZ4; write it with gzip or zstd"),
        _ if starts(b"\x89LZO\0") => Data("under LZO; pipe it in through `lzop -dc`"),
        [0x1f, 0x9d, ..] => Data("under Unix compress; pipe it in through `gzip -dc`"),
        _ if starts(b"\xff\x06\0\0sNaPpY") || starts(b"\x82SNAPPY\0") => {
            Data("under Snappy; write it with gzip or zstd")
        }
        _ if head.get(257..262) == Some(b"ustar") && head.contains(&0) => {
            Data("a tar archive; unpack it")
        }
        _ if starts(b"7z\xbc\xaf") => Data("a 7z archive; unpack it"),
        _ if starts(b"Rar!\x1a") => Data("a RAR archive; unpack it"),
        _ if Compression::of(head) != Compression::None => {
            Data("compressed twice; decompress it once")
        }

        [b'P', b'A', b'R', b'E', ..] if is_binary() => {
            Data("encrypted Parquet; write it again without encryption")
        }
        [b'O', b'R', b'C', ..] if is_binary() => Data("ORC; convert it to Parquet"),
        [b'S', b'E', b'Q', 4..=6, ..] => Data("a Hadoop SequenceFile; convert it to Parquet"),
        [b'R', b'C', b'F', 1, ..] if is_binary() => Data("a Hive RCFile; convert it to Parquet"),
        [b'F', b'E', b'A', b'1', ..] if is_binary() => {
            Data("Feather version 1; write it again as version 2")
        }
        [0x80, 2..=5, ..] => Data(PICKLE),
        _ if [&b"(dp0\n"[..], b"(lp0\n", b"ccopy_reg\n"]
            .into_iter()
            .any(starts) =>
        {
            Data(PICKLE)
        }
        _ if starts(b"\x93NUMPY") => Data("a NumPy array (.npy); save its columns as Parquet"),
        _ if starts(b"\x89HDF\r\n") => Data("HDF5; save its table as Parquet"),
        _ if starts(b"MATLAB ") && is_binary() => Data("a MATLAB file; save its table as CSV"),
        _ if starts(b"SQLite format 3\0") => Data("an SQLite database; export a table as CSV"),
        _ if head.get(8..12) == Some(b"DUCK") && is_binary() => {
            Data("a DuckDB database; copy a table to Parquet")
        }
        _ if starts(b"PGCOPY\n\xff") || starts(b"PGDMP\x01") => {
            Data("a binary dump of PostgreSQL; copy a table to CSV")
        }
        _ if starts(b"X\n\0\0") || starts(b"RDX2\n") || starts(b"RDX3\n") => {
            Data("R data; save its table as Parquet")
        }
        _ if starts(b"<stata_dta>") => Data("a Stata file; export it as CSV"),
        _ if starts(b"$FL2@(#)") => Data("an SPSS file; export it as CSV"),
        [_, _, _, _, 0, 0, 0, 0, b'{', b'"', ..] => Data("safetensors; save its rows as Parquet"),
        _ if is_message_pack(head) => Data("MessagePack; convert it to JSON Lines"),

        _ if starts(b"crc\0") => SideFile("a Hadoop checksum"),
        _ if starts(b"%PDF-") => SideFile("a PDF document"),
        [0, 5, 0x16, 7, ..] | [0, 0, 0, 1, b'B', b'u', b'd', b'1', ..] => {
            SideFile("metadata of macOS")
        }
        _ => return hadoop_block(head).map(Data),
    })
}

const PICKLE: &str = "a Python pickle; load it, and save it as Parquet";

/// A zip file starts with the names of its first members.
fn zip(head: &[u8]) -> &'static str {
    let has = |name: &str| memchr::memmem::find(head, name.as_bytes()).is_some();
    if has(".npy") {
        "a zip archive of NumPy arrays (.npz); save them as Parquet"
    } else if has("data.pkl") {
        "a zip archive that PyTorch saved; save its rows as Parquet"
    } else if has("[Content_Types].xml") || has("xl/") || has("docProps/") {
        "a spreadsheet, or another Office file (.xlsx); save it as CSV"
    } else {
        "a zip archive or a spreadsheet; unpack it, or save it as CSV"
    }
}

/// Hadoop's block codecs have no signature. A block opens with its size before and after
/// compression, and Snappy then states the first of them again.
fn hadoop_block(head: &[u8]) -> Option<&'static str> {
    let (size, rest) = head.split_first_chunk()?;
    let (compressed, rest) = rest.split_first_chunk()?;
    let (size, compressed) = (u32::from_be_bytes(*size), u32::from_be_bytes(*compressed));
    if !(1..1 << 24).contains(&size) || !(1..size + size / 6 + 32).contains(&compressed) {
        return None;
    }
    let continued = rest
        .iter()
        .take(3)
        .take_while(|&&byte| byte >= 0x80)
        .count();
    let varint = rest.get(..=continued)?;
    let restated = (varint.iter().rev()).fold(0, |size, byte| size << 7 | u32::from(byte & 0x7f));
    if restated == size {
        Some("under Hadoop's Snappy; pipe it in through `hadoop fs -text`, or write it with gzip")
    } else {
        // Any LZ4 block opens with some bytes as they are.
        (rest[0] >= 0x10).then_some(
            "under Hadoop's LZ4; pipe it in through `hadoop fs -text`, or write it with gzip",
        )
    }
}

/// A small map, perhaps the first of an array, whose first key is a name.
fn is_message_pack(head: &[u8]) -> bool {
    let ([0x91..=0x9f, map @ ..] | [0xdc, _, _, map @ ..] | map) = head;
    let [0x81..=0x8f, length @ 0xa1..=0xbf, rest @ ..] = map else {
        return false;
    };
    let is_name = |name: &[u8]| name.iter().all(|b| b.is_ascii_alphanumeric() || *b == b'_');
    rest.get(..usize::from(length - 0xa0)).is_some_and(is_name)
}

/// Names data that is known to be binary. Some of the library's signatures, such as `BM` and `MZ`,
/// would match text too.
pub(super) fn by_library(head: &[u8]) -> Foreign {
    match infer::get(head).map(|kind| (kind.matcher_type(), kind.mime_type())) {
        Some((MatcherType::Image, _)) => SideFile("an image"),
        Some((MatcherType::Audio | MatcherType::Video, _)) => SideFile("sound or video"),
        Some((MatcherType::Font, _)) => SideFile("a font"),
        Some((_, name)) => Binary(name),
        None => Binary("of an unknown format"),
    }
}

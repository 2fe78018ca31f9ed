//! The Parquet container, with modular encryption: one footer key a file.
//!
//! `parquet` writes the footer. Pages are framed and sealed here, because that crate
//! cannot encrypt pages that it did not encode, and trusts the lengths in those it reads. Here no
//! stored length is used before it is checked, and nothing is decoded before it is authenticated.

mod chunk;
mod cipher;
mod compress;
mod copies;
mod directory;
mod footer;
mod page_header;
mod parquet_schema;
mod patterned;
mod repeats;
mod thrift;
mod zstd_blocks;

pub(crate) use self::chunk::{CompressedChunk, SealedChunk, open_chunk, reseal_chunk, seal_chunk};
pub use self::cipher::FooterKey;
pub(crate) use self::cipher::{ChunkPlace, FileCipher, FileKey};
pub(crate) use self::directory::{Directory, GroupLayout};
pub(crate) use self::footer::{Assembler, RowGroup, assemble};

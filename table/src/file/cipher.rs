//! Parquet's AES_GCM_V1: how a file's key is wrapped, and how each module is sealed under it.
//!
//! A module's AAD names the table, the file and the module's place in it, so a file or a page
//! that is moved does not open.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde_json::json;
use zeroize::Zeroizing;

use super::thrift::{Struct, Value};
use crate::encoding::{Input, Malformed, Parsed};
use crate::keys::{Secret, random_bytes};
use crate::{Keys, Result, TableError, TableId};

const WRAP_PURPOSE: &str = "footer-key";
const TAG_LEN: usize = 16;
/// What sealing adds: a length, a nonce and a tag.
pub(super) const MODULE_OVERHEAD: usize = 4 + NONCE_LEN + TAG_LEN;

#[derive(Clone, Copy)]
pub(crate) struct ChunkPlace {
    pub row_group: u16,
    pub column: u16,
}

#[derive(Clone, Copy)]
pub(super) enum Module {
    Footer,
    /// Ours, with a type that Parquet does not use.
    Directory,
    DataPage(ChunkPlace),
    DictionaryPage(ChunkPlace),
    DataPageHeader(ChunkPlace),
    DictionaryPageHeader(ChunkPlace),
}

impl Module {
    /// The end of the AAD: the module's type, then its row group, column and page, as it has them.
    fn suffix(self) -> ([u8; NONCE_LEN], usize) {
        let nowhere = ChunkPlace {
            row_group: 0,
            column: 0,
        };
        let (kind, place, len) = match self {
            Self::Footer => (0, nowhere, 1),
            Self::Directory => (0xff, nowhere, 1),
            Self::DataPage(place) => (2, place, 7),
            Self::DictionaryPage(place) => (3, place, 5),
            Self::DataPageHeader(place) => (4, place, 7),
            Self::DictionaryPageHeader(place) => (5, place, 5),
        };
        let mut suffix = [0; NONCE_LEN];
        suffix[0] = kind;
        suffix[1..3].copy_from_slice(&place.row_group.to_le_bytes());
        suffix[3..5].copy_from_slice(&place.column.to_le_bytes());
        (suffix, len)
    }
}

pub(crate) struct FileCipher {
    key: LessSafeKey,
    file_aad: Vec<u8>,
}

/// A new file's key. It must seal one file only, and each module of it once.
pub(crate) struct FileKey {
    pub cipher: FileCipher,
    /// The id of the master key that wraps it.
    pub master_key: String,
    /// Parquet's `FileCryptoMetaData`, which goes in the clear in front of the footer.
    pub(super) crypto_metadata: Vec<u8>,
}

impl FileKey {
    pub fn generate(keys: &Keys, table: TableId, path: &str) -> Self {
        let key = Secret::new(random_bytes());
        let wrapped = keys.seal(WRAP_PURPOSE, b"", &*key);
        // Not `current_id`, which a rotation may have changed since.
        let master_key = Keys::sealed_by(&wrapped).expect("an envelope names its master key");
        let material = json!({
            "keyMaterialType": "PKMT1",
            "internalStorage": true,
            "isFooterKey": true,
            "kmsInstanceID": "DEFAULT",
            "kmsInstanceURL": "DEFAULT",
            "masterKeyID": master_key,
            "wrappedDEK": BASE64.encode(wrapped),
            "doubleWrapping": false,
        })
        .to_string();
        let (prefix, unique) = (aad_prefix(table, path), random_bytes::<8>());
        let aes_gcm_v1 = Struct(vec![
            (1, Value::Binary(prefix.as_bytes())),
            (2, Value::Binary(&unique)),
            (3, Value::Bool(false)),
        ]);
        let algorithm = Struct(vec![(1, Value::Struct(aes_gcm_v1))]);
        let mut crypto_metadata = Vec::new();
        Struct(vec![
            (1, Value::Struct(algorithm)),
            (2, Value::Binary(material.as_bytes())),
        ])
        .write(&mut crypto_metadata);
        Self {
            cipher: FileCipher::new(&*key, &prefix, &unique).expect("the key has 32 bytes"),
            master_key,
            crypto_metadata,
        }
    }
}

/// What another Parquet reader needs to open one file, and no other in its place.
pub struct FooterKey {
    pub key: Zeroizing<Vec<u8>>,
    pub aad_prefix: String,
}

impl FooterKey {
    /// Also gives the file's own part of the AAD.
    pub(crate) fn read<'a>(
        input: &mut Input<'a>,
        keys: &Keys,
        table: TableId,
        path: &str,
    ) -> Result<(Self, &'a [u8])> {
        let (unique, wrapped) = read_key_material(input).ok_or_else(|| invalid_key(path))?;
        let key = Zeroizing::new(keys.open(WRAP_PURPOSE, b"", &wrapped)?);
        let aad_prefix = aad_prefix(table, path);
        Ok((Self { key, aad_prefix }, unique))
    }
}

fn invalid_key(path: &str) -> TableError {
    TableError::damaged(path, "its key material is not valid")
}

impl FileCipher {
    fn new(key: &[u8], prefix: &str, unique: &[u8]) -> Option<Self> {
        Some(Self {
            key: LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).ok()?),
            file_aad: [prefix.as_bytes(), unique].concat(),
        })
    }

    /// Reads the crypto metadata and unwraps the key. The AAD prefix stored there, for other
    /// readers, is ignored in favour of the one that `table` and `path` call for.
    pub(super) fn read(input: &mut Input, keys: &Keys, table: TableId, path: &str) -> Result<Self> {
        let (footer_key, unique) = FooterKey::read(input, keys, table, path)?;
        Self::new(&footer_key.key, &footer_key.aad_prefix, unique).ok_or_else(|| invalid_key(path))
    }

    /// Appends `plain` as a sealed module.
    pub(super) fn seal(&self, out: &mut Vec<u8>, module: Module, plain: &[u8]) {
        // The key is this file's alone, so a module's place is a nonce that is never reused.
        let (nonce, _) = module.suffix();
        out.reserve(plain.len() + MODULE_OVERHEAD);
        out.extend(((NONCE_LEN + plain.len() + TAG_LEN) as u32).to_le_bytes());
        out.extend(nonce);
        let start = out.len();
        out.extend_from_slice(plain);
        let nonce = Nonce::assume_unique_for_key(nonce);
        let tag = (self.key).seal_in_place_separate_tag(nonce, self.aad(module), &mut out[start..]);
        out.extend_from_slice(tag.expect("AES-GCM seals up to 64 GiB").as_ref());
    }

    /// Opens the next module of `input` in `buffer`.
    pub(super) fn open<'a>(
        &self,
        input: &mut Input,
        module: Module,
        buffer: &'a mut Vec<u8>,
    ) -> Parsed<&'a [u8]> {
        const ALTERED: Malformed = Malformed("it was altered, or belongs to another file");
        let (nonce, body) = input
            .length_prefixed()?
            .split_first_chunk()
            .ok_or(ALTERED)?;
        // The AAD goes behind the body, which spares it an allocation.
        let (suffix, len) = module.suffix();
        buffer.clear();
        buffer.reserve_exact(body.len() + self.file_aad.len() + len);
        for part in [body, &self.file_aad, &suffix[..len]] {
            buffer.extend_from_slice(part);
        }
        let (body, aad) = buffer.split_at_mut(body.len());
        let nonce = Nonce::assume_unique_for_key(*nonce);
        match self.key.open_in_place(nonce, Aad::from(aad), body) {
            Ok(plain) => Ok(plain),
            Err(_) => Err(ALTERED),
        }
    }

    fn aad(&self, module: Module) -> Aad<Vec<u8>> {
        let (suffix, len) = module.suffix();
        Aad::from([&self.file_aad, &suffix[..len]].concat())
    }
}

fn aad_prefix(table: TableId, path: &str) -> String {
    format!("{table}/{path}")
}

/// The file's part of the AAD, and its wrapped key.
fn read_key_material<'a>(input: &mut Input<'a>) -> Option<(&'a [u8], Vec<u8>)> {
    let metadata = Struct::read(input).ok()?;
    let unique = metadata.nested(1).ok()?.nested(1).ok()?.binary(2).ok()?;
    let material: serde_json::Value = serde_json::from_slice(metadata.binary(2).ok()?).ok()?;
    Some((
        unique,
        BASE64.decode(material["wrappedDEK"].as_str()?).ok()?,
    ))
}

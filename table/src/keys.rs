//! The key file, and the envelope that seals everything stored outside Parquet.
//!
//! An envelope is `format (1) | master key id (8) | salt (24) | ciphertext | tag (16)`. HKDF
//! derives its own AES-256-GCM key from the master key, the salt and the purpose, so no count of
//! messages exhausts the nonces. Key bytes never reach `Debug` or an error.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf;
use serde::Deserialize;
use zeroize::Zeroizing;

use crate::{Result, TableError};

const FILE_FORMAT: u32 = 1;
const ENVELOPE_FORMAT: u8 = 1;
const ID_LEN: usize = 8;
const SALT_LEN: usize = 24;
const HEADER_LEN: usize = 1 + ID_LEN + SALT_LEN;
const TAG_LEN: usize = 16;

pub(crate) type Secret = Zeroizing<[u8; 32]>;
type KeyId = [u8; ID_LEN];

/// A table's secrets: master keys that seal, and an identity key that hashes.
///
/// ```
/// let keys = headrace_table::Keys::generate();
/// let sealed = keys.seal("spool", b"entry 7", b"rows");
/// assert_eq!(keys.open("spool", b"entry 7", &sealed).unwrap(), b"rows");
/// assert!(keys.open("spool", b"entry 8", &sealed).is_err());
/// ```
#[derive(Clone)]
pub struct Keys {
    origin: String,
    identity: Secret,
    masters: BTreeMap<KeyId, Secret>,
    current: KeyId,
}

#[derive(Deserialize)]
struct KeyFile {
    identity: String,
    current: String,
    master: BTreeMap<String, String>,
}

impl Keys {
    /// Fresh keys that live only in memory.
    pub fn generate() -> Self {
        let master = Secret::new(random_bytes());
        let current = key_id(&master);
        Self {
            origin: "the keys in memory".into(),
            identity: Secret::new(random_bytes()),
            masters: BTreeMap::from([(current, master)]),
            current,
        }
    }

    /// Writes fresh keys to a new file that only its owner can read. Never overwrites.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut keys = Self::generate();
        keys.origin = path.display().to_string();
        match write_private(path, &keys.to_toml()) {
            Ok(()) => Ok(keys),
            Err(error) => Err(TableError::Keys(format!(
                "cannot create the key file {}: {error}",
                keys.origin
            ))),
        }
    }

    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let origin = path.as_ref().display().to_string();
        let text = Zeroizing::new(fs::read_to_string(path).map_err(|error| {
            TableError::Keys(format!(
                "cannot read the key file {origin}: {error}; point `keys` at the file that \
                 `headrace init` made for this table"
            ))
        })?);
        // The parser's messages quote the file, so none of them is passed on.
        let damaged = || TableError::damaged(&origin, "it is not a valid key file");
        let document: toml::Table = text.parse().map_err(|_| damaged())?;
        let format = (document.get("format"))
            .and_then(|format| u32::try_from(format.as_integer()?).ok())
            .ok_or_else(damaged)?;
        TableError::check_format(&origin, format, FILE_FORMAT)?;
        let file = document.try_into().map_err(|_| damaged())?;
        Self::from_file(file, &origin).ok_or_else(damaged)
    }

    fn from_file(file: KeyFile, origin: &str) -> Option<Self> {
        let mut masters = BTreeMap::new();
        for (name, text) in file.master {
            let master = decode_secret(text)?;
            let id = key_id(&master);
            if hex::encode(id) != name {
                return None;
            }
            masters.insert(id, master);
        }
        Some(Self {
            origin: origin.into(),
            identity: decode_secret(file.identity)?,
            current: *masters.keys().find(|id| hex::encode(id) == file.current)?,
            masters,
        })
    }

    fn to_toml(&self) -> Zeroizing<String> {
        let mut text = Zeroizing::new(format!(
            "# Headrace keys. Keep a copy somewhere safe: without them the table cannot be read.\n\
             format = {FILE_FORMAT}\nidentity = \"{}\"\ncurrent = \"{}\"\n\n[master]\n",
            BASE64.encode(*self.identity),
            self.current_id(),
        ));
        for (id, master) in &self.masters {
            *text += &format!("{} = \"{}\"\n", hex::encode(id), BASE64.encode(**master));
        }
        text
    }

    /// Encrypts `plain`. Opening needs the same `purpose` and `aad`, which are not stored.
    pub fn seal(&self, purpose: &str, aad: &[u8], plain: &[u8]) -> Vec<u8> {
        let mut sealed = Vec::with_capacity(HEADER_LEN + plain.len() + TAG_LEN);
        sealed.push(ENVELOPE_FORMAT);
        sealed.extend(self.current);
        sealed.extend(random_bytes::<SALT_LEN>());
        sealed.extend_from_slice(plain);
        let (header, body) = sealed.split_at_mut(HEADER_LEN);
        let tag = envelope_key(&self.masters[&self.current], header, purpose)
            .seal_in_place_separate_tag(only_nonce(), Aad::from([header, aad].concat()), body)
            .expect("AES-GCM seals up to 64 GiB");
        sealed.extend_from_slice(tag.as_ref());
        sealed
    }

    pub fn open(&self, purpose: &str, aad: &[u8], sealed: &[u8]) -> Result<Vec<u8>> {
        let what = || format!("a sealed {purpose} record");
        if sealed.len() < HEADER_LEN + TAG_LEN {
            return Err(TableError::damaged(what(), "it is cut short"));
        }
        let (header, body) = sealed.split_at(HEADER_LEN);
        TableError::check_format(what(), header[0].into(), ENVELOPE_FORMAT.into())?;
        let id = &header[1..=ID_LEN];
        let master = self.masters.get(id).ok_or_else(|| {
            TableError::Keys(format!(
                "wrong key: {} needs master key {}, which is not in {}",
                what(),
                hex::encode(id),
                self.origin
            ))
        })?;
        let mut plain = body.to_vec();
        envelope_key(master, header, purpose)
            .open_in_place(only_nonce(), Aad::from([header, aad].concat()), &mut plain)
            .map_err(|_| TableError::damaged(what(), "it was altered or moved"))?;
        plain.truncate(body.len() - TAG_LEN);
        Ok(plain)
    }

    /// A hash that only key holders can compute. It does not depend on the master keys.
    pub fn keyed_hash(&self, purpose: &str, bytes: &[u8]) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new_keyed(&self.identity);
        hasher.update(&(purpose.len() as u64).to_le_bytes());
        hasher.update(purpose.as_bytes()).update(bytes);
        hasher.finalize().into()
    }

    /// The public name of the master key that seals new data.
    pub(crate) fn current_id(&self) -> String {
        hex::encode(self.current)
    }

    /// The public name of the identity key.
    pub(crate) fn identity_id(&self) -> String {
        hex::encode(key_id(&self.identity))
    }

    pub(crate) fn has_master(&self, id: &str) -> bool {
        self.masters.keys().any(|held| hex::encode(held) == id)
    }

    pub(crate) fn origin(&self) -> &str {
        &self.origin
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Keys({})", self.origin)
    }
}

pub(crate) fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system supplies randomness");
    bytes
}

fn key_id(key: &Secret) -> KeyId {
    let mut id = KeyId::default();
    id.copy_from_slice(&blake3::derive_key("headrace key id", &**key)[..ID_LEN]);
    id
}

fn decode_secret(text: String) -> Option<Secret> {
    let text = Zeroizing::new(text);
    let bytes = Zeroizing::new(BASE64.decode(&*text).ok()?);
    Some(Secret::new(bytes.as_slice().try_into().ok()?))
}

fn envelope_key(master: &Secret, header: &[u8], purpose: &str) -> LessSafeKey {
    let info = [purpose.as_bytes()];
    let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, &header[1 + ID_LEN..]).extract(&**master);
    let key = secret.expand(&info, &AES_256_GCM);
    LessSafeKey::new(UnboundKey::from(key.expect("HKDF yields 32 bytes")))
}

/// An envelope's key seals one message, so a fixed nonce is never reused.
fn only_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    let mut options = OpenOptions::new();
    let mut file = options
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&path)?;
    if let Err(error) = file
        .write_all(text.as_bytes())
        .and_then(|()| file.sync_all())
    {
        // A partial file would block the next attempt, and has sealed nothing yet.
        let _ = fs::remove_file(&path);
        return Err(error);
    }
    File::open(folder)?.sync_all()
}

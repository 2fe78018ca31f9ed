//! A table's keys: where they come from, how they change, and what they seal.
//!
//! Key bytes never reach `Debug`, a log or an error. `docs/security.md` gives the formats.

mod envelope;
mod file;
mod gcm;
mod held;
mod keyring;
mod source;
mod vault;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use zeroize::Zeroizing;

use self::envelope::Envelope;
pub use self::file::KeyFile;
use self::held::Held;
use self::keyring::{KeyId, Keyring};
use self::source::KeySource;
use crate::{Result, TableError, Timestamp};

pub(crate) type Secret = Zeroizing<[u8; 32]>;

/// A table's secrets: master keys that seal, and an identity key that hashes.
///
/// ```
/// let keys = headrace_table::Keys::generate();
/// let sealed = keys.seal("spool", b"entry 7", b"rows");
/// assert_eq!(keys.open("spool", b"entry 7", &sealed).unwrap(), b"rows");
/// assert!(keys.open("spool", b"entry 8", &sealed).is_err());
/// ```
#[derive(Clone)]
pub struct Keys(Arc<Held>);

/// What may be shown of a master key.
#[derive(Clone, Debug)]
pub struct MasterKey {
    pub id: String,
    pub state: KeyState,
    pub created: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyState {
    /// Will seal after the next rotation.
    Staged,
    Current,
    /// Only opens.
    Old,
    Retired,
}

impl Keys {
    /// Fresh keys that live only in memory.
    pub fn generate() -> Self {
        Self(Held::fixed(
            Keyring::generate(),
            "the keys in memory".into(),
        ))
    }

    /// Writes fresh keys to a new file that only its owner can read. Never overwrites.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        KeyFile::create(path.as_ref(), None)?;
        Self::load(path)
    }

    /// Whether [`load`](Self::load) would look for a file at `path` and find none.
    pub fn is_missing(path: &Path) -> bool {
        matches!(KeySource::of(path), Ok(KeySource::File(_))) && !path.exists()
    }

    /// Loads a key file, plain or wrapped by Vault, or with `env:NAME`, the text of one from the
    /// environment. A file is followed: a rotation takes effect within about a second.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let source = KeySource::of(path.as_ref())?;
        let (origin, text) = (source.to_string(), source.read()?);
        let ring = Keyring::parse(&text, &origin)?;
        Ok(Self(match source {
            KeySource::File(path) => Held::following(ring, origin, path, &text)?,
            KeySource::Variable(_) => Held::fixed(ring, origin),
        }))
    }

    /// Encrypts `plain`. Opening needs the same `purpose` and `aad`, which are not stored.
    pub fn seal(&self, purpose: &str, aad: &[u8], plain: &[u8]) -> Vec<u8> {
        self.0.catch_up();
        let (id, master) = {
            let ring = self.0.ring.read();
            (ring.current, ring.masters[&ring.current].clone())
        };
        envelope::seal(id, &master, purpose, aad, plain)
    }

    pub fn open(&self, purpose: &str, aad: &[u8], sealed: &[u8]) -> Result<Vec<u8>> {
        let envelope = Envelope::parse(purpose, sealed)?;
        let id = envelope.key_id();
        let find = || self.0.ring.read().masters.get(&id).cloned();
        if let Some(master) = find() {
            return envelope.open(&master, aad);
        }
        // Another process may have seen a rotation first.
        let reread = self.0.reread();
        let master = find().ok_or_else(|| {
            let (what, origin) = (envelope::describe(purpose), self.origin());
            let more = match reread {
                Err(cause) => format!(" as last loaded; {cause}"),
                Ok(()) if self.0.ring.read().retired.contains(&id) => {
                    "; it was retired, so only a backup of the keys has it".into()
                }
                Ok(()) => "; after a rotation, every machine needs the new keys".into(),
            };
            TableError::Keys(format!(
                "wrong key: {what} needs master key {id}, which is not in {origin}{more}"
            ))
        })?;
        envelope.open(&master, aad)
    }

    /// The id of the master key that an envelope names.
    pub fn sealed_by(sealed: &[u8]) -> Option<String> {
        Some(Envelope::parse("", sealed).ok()?.key_id().to_string())
    }

    /// A hash that only key holders can compute. It does not depend on the master keys.
    pub fn keyed_hash(&self, purpose: &str, bytes: &[u8]) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new_keyed(&self.0.ring.read().identity);
        hasher.update(&(purpose.len() as u64).to_le_bytes());
        hasher.update(purpose.as_bytes()).update(bytes);
        hasher.finalize().into()
    }

    /// Every master key that the table has had, oldest first.
    pub fn masters(&self) -> Vec<MasterKey> {
        let ring = self.0.ring.read();
        let live = ring.masters.keys().filter(|id| !ring.retired.contains(id));
        let describe = |&id: &KeyId| MasterKey {
            id: id.to_string(),
            state: match id {
                _ if id == ring.current => KeyState::Current,
                _ if Some(id) == ring.staged => KeyState::Staged,
                _ if ring.retired.contains(&id) => KeyState::Retired,
                _ => KeyState::Old,
            },
            created: ring.created.get(&id).copied(),
        };
        let mut masters: Vec<_> = live.chain(&ring.retired).map(describe).collect();
        masters.sort_by_key(|master| master.created);
        masters
    }

    /// The transit key that wraps these keys at rest, if one does.
    pub fn vault_key(&self) -> Option<String> {
        let ring = self.0.ring.read();
        ring.vault_key.as_ref().map(ToString::to_string)
    }

    /// Where the keys came from, for messages.
    pub fn origin(&self) -> &str {
        &self.0.origin
    }

    /// The public name of the master key that seals new data.
    pub fn current_id(&self) -> String {
        self.0.ring.read().current.to_string()
    }

    /// The public name of the identity key.
    pub(crate) fn identity_id(&self) -> String {
        KeyId::of(&self.0.ring.read().identity).to_string()
    }

    /// Whether `id` is one of the master keys, or was until it was retired.
    pub(crate) fn has_master(&self, id: &str) -> bool {
        let ring = self.0.ring.read();
        KeyId::parse(id)
            .is_some_and(|id| ring.masters.contains_key(&id) || ring.retired.contains(&id))
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Keys({})", self.origin())
    }
}

pub(crate) fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system supplies randomness");
    bytes
}

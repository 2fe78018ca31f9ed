//! A table's keys: where they come from, how they change, and what they seal.
//!
//! Key bytes never reach `Debug`, a log or an error. `docs/security.md` gives the formats.

mod envelope;
mod file;
mod keyring;
mod retirement;
mod source;
mod vault;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use zeroize::Zeroizing;

use self::envelope::Envelope;
pub use self::file::KeyFile;
use self::keyring::{KeyId, Keyring};
use self::source::Source;
use crate::{Result, TableError, Timestamp};

/// How often a key file is read again, and how soon Vault is asked again after a failure.
const REREAD_INTERVAL: Duration = Duration::from_secs(1);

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
pub struct Keys(Arc<Shared>);

struct Shared {
    origin: String,
    ring: RwLock<Keyring>,
    followed: Option<Mutex<Followed>>,
}

/// The file that may bring a rotation.
struct Followed {
    source: Source,
    /// Of the text that was last taken up.
    digest: blake3::Hash,
    refused: Option<Refused>,
}

struct Refused {
    digest: blake3::Hash,
    at: Instant,
    cause: String,
}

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
        Self::new(Keyring::generate(), "the keys in memory".into(), None)
    }

    /// Writes fresh keys to a new file that only its owner can read. Never overwrites.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        KeyFile::create(path.as_ref(), None)?;
        Self::load(path)
    }

    /// Whether [`load`](Self::load) would look for a file at `path` and find none.
    pub fn is_missing(path: &Path) -> bool {
        matches!(Source::of(path), Source::File(_)) && !path.exists()
    }

    /// Loads a key file, plain or wrapped by Vault, or with `env:NAME`, the text of one from the
    /// environment. A file is followed: a rotation takes effect within about a second.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let source = Source::of(path.as_ref());
        let (origin, text) = (source.to_string(), source.read()?);
        let ring = Keyring::parse(&text, &origin)?;
        let Source::File(path) = source else {
            return Ok(Self::new(ring, origin, None));
        };
        let followed = Followed {
            // The process may change its folder.
            source: Source::File(std::path::absolute(&path).unwrap_or(path)),
            digest: blake3::hash(text.as_bytes()),
            refused: None,
        };
        let keys = Self::new(ring, origin, Some(followed));
        let shared = Arc::downgrade(&keys.0);
        let thread = std::thread::Builder::new().name("headrace-keys".into());
        thread.spawn(move || follow(&shared)).map_err(|error| {
            TableError::Keys(format!("cannot watch {}: {error}", keys.origin()))
        })?;
        Ok(keys)
    }

    fn new(ring: Keyring, origin: String, followed: Option<Followed>) -> Self {
        Self(Arc::new(Shared {
            origin,
            ring: RwLock::new(ring),
            followed: followed.map(Mutex::new),
        }))
    }

    /// Encrypts `plain`. Opening needs the same `purpose` and `aad`, which are not stored.
    pub fn seal(&self, purpose: &str, aad: &[u8], plain: &[u8]) -> Vec<u8> {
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

impl Shared {
    /// Takes up the file's text if it has changed. On any failure the keys stay as they were.
    fn reread(&self) -> Result<(), String> {
        let Some(followed) = &self.followed else {
            return Ok(());
        };
        let mut followed = followed.lock();
        let text = followed.source.read().map_err(|error| error.to_string())?;
        let digest = blake3::hash(text.as_bytes());
        if digest == followed.digest {
            return Ok(());
        }
        if let Some(refused) = &followed.refused
            && refused.digest == digest
            && refused.at.elapsed() < REREAD_INTERVAL
        {
            return Err(refused.cause.clone());
        }
        let ring = Keyring::parse(&text, &self.origin).map_err(|error| error.to_string());
        let outcome = ring.and_then(|ring| self.take_up(ring));
        match outcome.clone() {
            Ok(()) => followed.digest = digest,
            Err(cause) => {
                let at = Instant::now();
                followed.refused = Some(Refused { digest, at, cause });
            }
        }
        outcome
    }

    fn take_up(&self, mut ring: Keyring) -> Result<(), String> {
        let (mut held, origin) = (self.ring.write(), &self.origin);
        if KeyId::of(&ring.identity) != KeyId::of(&held.identity) {
            return Err(format!("{origin} now holds another table's keys"));
        }
        if held.retired.contains(&ring.current) {
            return Err(format!("{origin} has gone back to a retired key"));
        }
        if ring.current != held.current {
            tracing::info!(key = %ring.current, "sealing with another master key");
        }
        // Work in progress, such as a read of a file that was just rewritten, may need any of these.
        ring.masters.append(&mut held.masters);
        ring.retired.append(&mut held.retired);
        *held = ring;
        Ok(())
    }
}

/// Reads the file again and again, until the keys are dropped.
fn follow(shared: &Weak<Shared>) {
    let mut reported = None;
    loop {
        std::thread::sleep(REREAD_INTERVAL);
        let Some(shared) = shared.upgrade() else {
            return;
        };
        let problem = shared.reread().err();
        if let Some(cause) = problem.as_ref().filter(|_| problem != reported) {
            tracing::warn!(%cause, "keeping the keys that were last loaded");
        }
        reported = problem;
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

//! The keys that a process holds, kept up with their file. On any failure they stay as they were.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::keyring::{KeyId, Keyring};
use super::source::KeySource;
use crate::{Result, TableError};

/// How often a key file is read again, and how soon Vault is asked again after a failure.
const REREAD_INTERVAL: Duration = Duration::from_secs(1);
/// The longest that sealing waits for another thread's reading, which Vault may be holding up.
const CATCH_UP_PATIENCE: Duration = Duration::from_millis(250);

pub(super) struct Held {
    pub origin: String,
    pub ring: RwLock<Keyring>,
    followed: Option<Mutex<Followed>>,
    reread_at: Mutex<Instant>,
}

struct Followed {
    source: KeySource,
    /// Of the text that was last taken up.
    digest: blake3::Hash,
    refused: Option<Refused>,
}

struct Refused {
    digest: blake3::Hash,
    at: Instant,
    cause: String,
}

impl Held {
    pub fn fixed(ring: Keyring, origin: String) -> Arc<Self> {
        Self::new(ring, origin, None)
    }

    /// `ring` was read from `text`, the content of the file at `path`.
    pub fn following(
        ring: Keyring,
        origin: String,
        path: PathBuf,
        text: &str,
    ) -> Result<Arc<Self>> {
        let followed = Followed {
            // The process may change its folder.
            source: KeySource::File(std::path::absolute(&path).unwrap_or(path)),
            digest: blake3::hash(text.as_bytes()),
            refused: None,
        };
        let held = Self::new(ring, origin, Some(followed));
        let weak = Arc::downgrade(&held);
        let thread = std::thread::Builder::new().name("headrace-keys".into());
        (thread.spawn(move || follow(&weak)))
            .map_err(|error| TableError::Keys(format!("cannot watch {}: {error}", held.origin)))?;
        Ok(held)
    }

    fn new(ring: Keyring, origin: String, followed: Option<Followed>) -> Arc<Self> {
        Arc::new(Self {
            origin,
            ring: RwLock::new(ring),
            followed: followed.map(Mutex::new),
            reread_at: Mutex::new(Instant::now()),
        })
    }

    /// Takes up the file's text if it has changed.
    pub fn reread(&self) -> Result<(), String> {
        let Some(followed) = &self.followed else {
            return Ok(());
        };
        let outcome = self.take_up_changes(&mut followed.lock());
        *self.reread_at.lock() = Instant::now();
        outcome
    }

    /// A process that was paused must not wake and seal with a key that was retired meanwhile.
    pub fn catch_up(&self) {
        let is_overdue = |_: &_| self.reread_at.lock().elapsed() > 2 * REREAD_INTERVAL;
        let Some(followed) = self.followed.as_ref().filter(is_overdue) else {
            return;
        };
        if let Some(mut followed) = followed.try_lock_for(CATCH_UP_PATIENCE) {
            // The following thread reports what fails.
            let _ = self.take_up_changes(&mut followed);
        }
        *self.reread_at.lock() = Instant::now();
    }

    fn take_up_changes(&self, followed: &mut Followed) -> Result<(), String> {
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
fn follow(held: &Weak<Held>) {
    let mut reported = None;
    loop {
        std::thread::sleep(REREAD_INTERVAL);
        let Some(held) = held.upgrade() else {
            return;
        };
        let problem = held.reread().err();
        if let Some(cause) = problem.as_ref().filter(|_| problem != reported) {
            tracing::warn!(%cause, "keeping the keys that were last loaded");
        }
        reported = problem;
    }
}

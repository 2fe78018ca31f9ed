//! Making and changing a key file. Readers see the old text or the new, never a mixture.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use super::keyring::{KeyId, Keyring};
use super::source::KeySource;
use super::vault::TransitKey;
use crate::{Result, TableError};

/// A key file that no other process may change until this is dropped.
pub struct KeyFile {
    path: PathBuf,
    origin: String,
    ring: Keyring,
    /// The file itself is replaced, so the lock is on its folder.
    folder: File,
}

impl KeyFile {
    /// Writes fresh keys to a new file that only its owner can read. Never overwrites.
    /// With `vault_key`, they reach the disk only as that transit key's ciphertext.
    pub fn create(path: &Path, vault_key: Option<&str>) -> Result<()> {
        let origin = writable(path)?;
        let mut ring = Keyring::generate();
        ring.vault_key = vault_key.map(TransitKey::parse).transpose()?;
        let text = checked_text(&ring, &origin)?;
        let write = || {
            let path = std::path::absolute(path)?;
            let folder = path.parent().unwrap_or(&path);
            fs::create_dir_all(folder)?;
            write_new(&path, &text, None)?;
            File::open(folder)?.sync_all()
        };
        write().map_err(|error| {
            TableError::Keys(format!("cannot create the key file {origin}: {error}"))
        })
    }

    pub fn edit(path: &Path) -> Result<Self> {
        let origin = writable(path)?;
        let lock = || {
            let path = path.canonicalize()?;
            let folder = File::open(path.parent().unwrap_or(&path))?;
            folder.lock()?;
            io::Result::Ok((path, folder))
        };
        let (path, folder) = lock().map_err(|error| cannot_change(&origin, &error))?;
        Ok(Self {
            ring: Keyring::parse(&KeySource::File(path.clone()).read()?, &origin)?,
            path,
            origin,
            folder,
        })
    }

    /// Adds a key that opens but does not yet seal, unless there is one. Returns its id.
    pub fn stage(&mut self) -> String {
        self.staged().to_string()
    }

    /// Makes the staged key, or else a new one, the one that seals. Returns its id.
    pub fn rotate(&mut self) -> String {
        self.ring.current = self.staged();
        self.ring.staged = None;
        self.ring.current.to_string()
    }

    /// Takes a key out. The caller has made sure that nothing needs it.
    pub fn retire(&mut self, id: &str) -> Result<()> {
        let ring = &mut self.ring;
        let spare = |id: &KeyId| *id != ring.current && ring.masters.contains_key(id);
        let id = KeyId::parse(id).filter(spare).ok_or_else(|| {
            let origin = &self.origin;
            TableError::Invalid(format!("{id} is not an old master key of {origin}"))
        })?;
        ring.masters.remove(&id);
        ring.retired.insert(id);
        ring.staged.take_if(|staged| *staged == id);
        Ok(())
    }

    /// Stores the keys as the ciphertext of this transit key, or with `None`, as they are.
    pub fn wrap_with(&mut self, vault_key: Option<&str>) -> Result<()> {
        self.ring.vault_key = vault_key.map(TransitKey::parse).transpose()?;
        Ok(())
    }

    /// Replaces the file, keeping its owner and permissions.
    pub fn save(self) -> Result<()> {
        let text = checked_text(&self.ring, &self.origin)?;
        let draft = self.path.with_added_extension("new");
        let replace = || {
            // What an interrupted attempt left has sealed nothing.
            let _ = fs::remove_file(&draft);
            write_new(&draft, &text, Some(&self.path.metadata()?))?;
            fs::rename(&draft, &self.path)?;
            self.folder.sync_all()
        };
        replace().map_err(|error| cannot_change(&self.origin, &error))
    }

    fn staged(&mut self) -> KeyId {
        let id = (self.ring.staged).unwrap_or_else(|| self.ring.add_master());
        *self.ring.staged.insert(id)
    }
}

/// A token that may encrypt but not decrypt must not leave a file that nobody can open.
fn checked_text(ring: &Keyring, origin: &str) -> Result<zeroize::Zeroizing<String>> {
    let text = ring.to_text(origin)?;
    Keyring::parse(&text, origin)?;
    Ok(text)
}

fn writable(path: &Path) -> Result<String> {
    match KeySource::of(path)? {
        file @ KeySource::File(_) => Ok(file.to_string()),
        variable => Err(TableError::Keys(format!(
            "the keys are in {variable}, which Headrace cannot change; run this on the key file \
             itself, with HEADRACE__TABLE__KEYS=FILE, and set the variable to the file's new text"
        ))),
    }
}

fn cannot_change(origin: &str, error: &io::Error) -> TableError {
    TableError::Keys(format!(
        "cannot change the key file {origin}: {error}; run this where it and its folder can be written"
    ))
}

fn write_new(path: &Path, text: &str, like: Option<&Metadata>) -> io::Result<()> {
    let mut options = OpenOptions::new();
    let mut file = (options.write(true).create_new(true).mode(0o600)).open(path)?;
    let mut fill = || {
        if let Some(like) = like {
            fchown(&file, Some(like.uid()), Some(like.gid()))?;
            file.set_permissions(like.permissions())?;
        }
        file.write_all(text.as_bytes())?;
        file.sync_all()
    };
    // A partial file would block the next attempt, and has sealed nothing yet.
    fill().inspect_err(|_| _ = fs::remove_file(path))
}

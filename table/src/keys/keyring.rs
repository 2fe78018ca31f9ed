//! A table's keys at one moment, and their text form.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::Deserialize;
use zeroize::Zeroizing;

use super::vault::TransitKey;
use super::{Secret, random_bytes};
use crate::{Result, TableError, Timestamp};

const FORMAT: u32 = 1;
pub(super) const ID_LEN: usize = 8;

/// A key's public name: a fingerprint of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KeyId(pub [u8; ID_LEN]);

impl KeyId {
    pub fn of(key: &Secret) -> Self {
        let hash = blake3::derive_key("headrace key id", &**key);
        Self(std::array::from_fn(|at| hash[at]))
    }

    pub fn parse(name: &str) -> Option<Self> {
        Some(Self(hex::decode(name).ok()?.try_into().ok()?))
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// `current` and `staged` are always among `masters`.
#[derive(Clone)]
pub(super) struct Keyring {
    pub identity: Secret,
    pub masters: BTreeMap<KeyId, Secret>,
    pub current: KeyId,
    /// Seals nothing yet, so that it can reach every machine first.
    pub staged: Option<KeyId>,
    pub retired: BTreeSet<KeyId>,
    pub created: BTreeMap<KeyId, Timestamp>,
    /// With this, the text holds Vault's ciphertext in place of each key.
    pub vault_key: Option<TransitKey>,
}

#[derive(Deserialize)]
struct Stored {
    vault_key: Option<String>,
    identity: Zeroized,
    current: String,
    staged: Option<String>,
    #[serde(default)]
    retired: Vec<String>,
    #[serde(default)]
    created: BTreeMap<String, String>,
    master: BTreeMap<String, Zeroized>,
}

#[derive(Deserialize)]
#[serde(from = "String")]
struct Zeroized(Zeroizing<String>);

impl From<String> for Zeroized {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl Keyring {
    pub fn generate() -> Self {
        let master = Secret::new(random_bytes());
        let current = KeyId::of(&master);
        Self {
            identity: Secret::new(random_bytes()),
            masters: BTreeMap::from([(current, master)]),
            current,
            staged: None,
            retired: BTreeSet::new(),
            created: BTreeMap::from([(current, Timestamp::now())]),
            vault_key: None,
        }
    }

    pub fn add_master(&mut self) -> KeyId {
        let master = Secret::new(random_bytes());
        let id = KeyId::of(&master);
        self.masters.insert(id, master);
        self.created.insert(id, Timestamp::now());
        id
    }

    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        // The parser's messages quote the text, so none of them is passed on.
        let damaged = || TableError::damaged(origin, "it is not a valid key file");
        let document: toml::Table = text.parse().map_err(|_| damaged())?;
        let format = (document.get("format"))
            .and_then(|format| u32::try_from(format.as_integer()?).ok())
            .ok_or_else(damaged)?;
        TableError::check_format(origin, format, FORMAT)?;
        let mut stored: Stored = document.try_into().map_err(|_| damaged())?;
        let vault_key = (stored.vault_key.as_deref())
            .map(|name| TransitKey::parse(name).map_err(|_| damaged()))
            .transpose()?;
        if let Some(vault_key) = &vault_key {
            let secrets = stored.master.values_mut().chain([&mut stored.identity]);
            vault_key.decrypt(secrets.map(|secret| &mut secret.0).collect(), origin)?;
        }
        Self::from_stored(&stored, vault_key).ok_or_else(damaged)
    }

    fn from_stored(stored: &Stored, vault_key: Option<TransitKey>) -> Option<Self> {
        let mut masters = BTreeMap::new();
        for (name, text) in &stored.master {
            let master = decode(text)?;
            let id = KeyId::parse(name).filter(|&id| id == KeyId::of(&master))?;
            masters.insert(id, master);
        }
        let held = |name: &str| KeyId::parse(name).filter(|id| masters.contains_key(id));
        let created = (stored.created.iter())
            .map(|(name, time)| Some((KeyId::parse(name)?, time.parse().ok()?)));
        let retired = stored.retired.iter().map(|name| KeyId::parse(name));
        Some(Self {
            identity: decode(&stored.identity)?,
            current: held(&stored.current)?,
            staged: match &stored.staged {
                Some(name) => Some(held(name)?),
                None => None,
            },
            retired: retired.collect::<Option<_>>()?,
            created: created.collect::<Option<_>>()?,
            masters,
            vault_key,
        })
    }

    pub fn to_text(&self, origin: &str) -> Result<Zeroizing<String>> {
        let mut secrets: Vec<Zeroizing<String>> = [&self.identity]
            .into_iter()
            .chain(self.masters.values())
            .map(|secret| BASE64.encode(secret.as_slice()).into())
            .collect();
        if let Some(vault_key) = &self.vault_key {
            vault_key.encrypt(secrets.iter_mut().collect(), origin)?;
        }
        let mut text = Zeroizing::new(String::new());
        self.write(&mut text, &secrets)
            .expect("a string takes any text");
        Ok(text)
    }

    /// `secrets` are the identity key's text, then the master keys'.
    fn write(&self, text: &mut String, secrets: &[Zeroizing<String>]) -> fmt::Result {
        text.push_str(
            "# Headrace keys. Keep a copy somewhere safe: without them the table cannot be read.\n",
        );
        writeln!(text, "format = {FORMAT}")?;
        if let Some(vault_key) = &self.vault_key {
            writeln!(text, "vault_key = \"{vault_key}\"")?;
        }
        writeln!(text, "identity = \"{}\"", *secrets[0])?;
        writeln!(text, "current = \"{}\"", self.current)?;
        if let Some(staged) = self.staged {
            writeln!(text, "staged = \"{staged}\"")?;
        }
        if !self.retired.is_empty() {
            let names: Vec<_> = self.retired.iter().map(KeyId::to_string).collect();
            writeln!(text, "retired = {names:?}")?;
        }
        writeln!(text, "\n[created]")?;
        for (id, time) in &self.created {
            writeln!(text, "{id} = \"{time}\"")?;
        }
        writeln!(text, "\n[master]")?;
        for (id, secret) in self.masters.keys().zip(&secrets[1..]) {
            writeln!(text, "{id} = \"{}\"", **secret)?;
        }
        Ok(())
    }
}

fn decode(text: &Zeroized) -> Option<Secret> {
    let bytes = Zeroizing::new(BASE64.decode(&*text.0).ok()?);
    Some(Secret::new(bytes.as_slice().try_into().ok()?))
}

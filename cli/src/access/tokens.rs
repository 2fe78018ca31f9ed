//! The tokens file. It holds each token's hash, so reading it gives no access.

use anyhow::{Context, Result, anyhow, ensure};
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

use super::Role;

const FORMAT: i64 = 1;
const HEADING: &str =
    "# Headrace access tokens, as hashes. `headrace tokens` rewrites this file.\n";

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tokens {
    #[serde(default, rename = "token")]
    entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub name: String,
    pub roles: Vec<Role>,
    sha256: String,
}

impl Entry {
    pub fn may(&self, role: Role) -> bool {
        self.roles.contains(&role) || self.roles.contains(&Role::Admin)
    }
}

impl Tokens {
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        // A token may have been pasted anywhere by mistake, and the parser's messages quote the text.
        let invalid = |what: &str| {
            anyhow!(
                "{origin} {what}; each [[token]] has a `name`, `roles` from produce, train, worker, \
                 observe and admin, and `sha256`, the token's hash in hex"
            )
        };
        let mut document: toml::Table = text.parse().map_err(|_| invalid("is not valid TOML"))?;
        if let Some(format) = document.remove("format") {
            let format = (format.as_integer()).ok_or_else(|| invalid("has no valid format"))?;
            ensure!(
                format <= FORMAT,
                "{origin} has format {format}, but this Headrace reads up to {FORMAT}; upgrade it"
            );
        }
        let mut tokens: Self =
            (document.try_into()).map_err(|_| invalid("is not a valid tokens file"))?;
        for (number, entry) in (1..).zip(&mut tokens.entries) {
            entry.sha256.make_ascii_lowercase();
            if !hex::decode(&entry.sha256).is_ok_and(|hash| hash.len() == SHA256.output_len()) {
                return Err(invalid(&format!("has no valid hash in token {number}")));
            }
            // What hashing a shell variable that is not set gives.
            ensure!(
                entry.sha256 != hash_of(""),
                "{origin} has the hash of an empty text in token {number}; hash the token again"
            );
        }
        Ok(tokens)
    }

    pub fn to_text(&self) -> Result<String> {
        let entries = toml::to_string(self)?;
        Ok(format!("{HEADING}format = {FORMAT}\n\n{entries}"))
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Hashes are what is compared, so the time that this takes says nothing of any token.
    pub fn find(&self, token: &str) -> Option<&Entry> {
        let hash = hash_of(token);
        self.entries.iter().find(|entry| entry.sha256 == hash)
    }

    /// Returns the new token, which is not kept.
    pub fn add(&mut self, name: &str, roles: Vec<Role>) -> Result<String> {
        ensure!(
            self.entries.iter().all(|entry| entry.name != name),
            "there is a token named {name:?}; choose another name, or remove that one first"
        );
        let mut secret = [0; 32];
        let filled = SystemRandom::new().fill(&mut secret).ok();
        filled.context("the operating system supplies no randomness")?;
        // The prefix lets secret scanners find a token that was committed.
        let token = format!("headrace_{}", hex::encode(secret));
        self.entries.push(Entry {
            name: name.into(),
            roles,
            sha256: hash_of(&token),
        });
        Ok(token)
    }

    /// Says whether there was one of that name.
    pub fn remove(&mut self, name: &str) -> bool {
        let before = self.entries.len();
        self.entries.retain(|entry| entry.name != name);
        self.entries.len() < before
    }
}

fn hash_of(token: &str) -> String {
    hex::encode(digest(&SHA256, token.as_bytes()))
}

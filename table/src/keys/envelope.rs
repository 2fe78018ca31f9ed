//! The envelope that seals everything stored outside Parquet, and each data file's own key.
//!
//! It is `format (1) | master key id (8) | salt (24) | ciphertext | tag (16)`. HKDF derives its own
//! AES-256-GCM key from the master key, the salt and the purpose, so no count of messages exhausts
//! the nonces.

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf;

use super::keyring::{ID_LEN, KeyId};
use super::{Secret, random_bytes};
use crate::{Result, TableError};

const FORMAT: u8 = 1;
const SALT_LEN: usize = 24;
const HEADER_LEN: usize = 1 + ID_LEN + SALT_LEN;
const TAG_LEN: usize = 16;

pub(super) fn seal(id: KeyId, master: &Secret, purpose: &str, aad: &[u8], plain: &[u8]) -> Vec<u8> {
    let mut sealed = Vec::with_capacity(HEADER_LEN + plain.len() + TAG_LEN);
    sealed.push(FORMAT);
    sealed.extend(id.0);
    sealed.extend(random_bytes::<SALT_LEN>());
    sealed.extend_from_slice(plain);
    let (header, body) = sealed.split_at_mut(HEADER_LEN);
    let tag = own_key(master, header, purpose)
        .seal_in_place_separate_tag(only_nonce(), Aad::from([header, aad].concat()), body)
        .expect("AES-GCM seals up to 64 GiB");
    sealed.extend_from_slice(tag.as_ref());
    sealed
}

/// An envelope that is long enough, and of a known format. Nothing in it is authentic until opened.
pub(super) struct Envelope<'a> {
    purpose: &'a str,
    header: &'a [u8],
    body: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub fn parse(purpose: &'a str, sealed: &'a [u8]) -> Result<Self> {
        if sealed.len() < HEADER_LEN + TAG_LEN {
            return Err(TableError::damaged(describe(purpose), "it is cut short"));
        }
        let (header, body) = sealed.split_at(HEADER_LEN);
        TableError::check_format(describe(purpose), header[0].into(), FORMAT.into())?;
        Ok(Self {
            purpose,
            header,
            body,
        })
    }

    pub fn key_id(&self) -> KeyId {
        KeyId(std::array::from_fn(|at| self.header[1 + at]))
    }

    pub fn open(&self, master: &Secret, aad: &[u8]) -> Result<Vec<u8>> {
        let mut plain = self.body.to_vec();
        let aad = Aad::from([self.header, aad].concat());
        own_key(master, self.header, self.purpose)
            .open_in_place(only_nonce(), aad, &mut plain)
            .map_err(|_| TableError::damaged(describe(self.purpose), "it was altered or moved"))?;
        plain.truncate(self.body.len() - TAG_LEN);
        Ok(plain)
    }
}

pub(super) fn describe(purpose: &str) -> String {
    format!("a sealed {purpose} record")
}

fn own_key(master: &Secret, header: &[u8], purpose: &str) -> LessSafeKey {
    let info = [purpose.as_bytes()];
    let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, &header[1 + ID_LEN..]).extract(&**master);
    let key = secret.expand(&info, &AES_256_GCM);
    LessSafeKey::new(UnboundKey::from(key.expect("HKDF yields 32 bytes")))
}

/// An envelope's key seals one message, so a fixed nonce is never reused.
fn only_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

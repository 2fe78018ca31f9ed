//! The envelope that seals everything stored outside Parquet, and each data file's own key.
//!
//! It is `format (1) | master key id (8) | salt (24) | ciphertext | tag (16)`. HKDF derives its own
//! AES-256-GCM key from the master key, the salt and the purpose, so no count of messages exhausts
//! the nonces.

use ring::aead::AES_256_GCM;
use ring::hkdf;

use super::gcm::{Library, TAG_LEN};
use super::keyring::{ID_LEN, KeyId};
use super::{Secret, random_bytes};
use crate::{Result, TableError};

const FORMAT: u8 = 1;
const SALT_LEN: usize = 24;
const HEADER_LEN: usize = 1 + ID_LEN + SALT_LEN;

pub(super) fn seal(id: KeyId, master: &Secret, purpose: &str, aad: &[u8], plain: &[u8]) -> Vec<u8> {
    let mut sealed = Vec::with_capacity(HEADER_LEN + plain.len() + TAG_LEN);
    sealed.push(FORMAT);
    sealed.extend(id.0);
    sealed.extend(random_bytes::<SALT_LEN>());
    sealed.extend_from_slice(plain);
    let (header, body) = sealed.split_at_mut(HEADER_LEN);
    let key = own_key(master, header, purpose);
    let tag = Library::for_message(body.len()).seal(&key, &[header, aad].concat(), body);
    sealed.extend(tag);
    sealed
}

/// An envelope that is long enough, and of a known format. Nothing in it is authentic until opened.
pub(super) struct Envelope<'a> {
    purpose: &'a str,
    header: &'a [u8],
    ciphertext: &'a [u8],
    tag: [u8; TAG_LEN],
}

impl<'a> Envelope<'a> {
    pub fn parse(purpose: &'a str, sealed: &'a [u8]) -> Result<Self> {
        let cut_short = || TableError::damaged(describe(purpose), "it is cut short");
        let (header, body) = sealed.split_at_checked(HEADER_LEN).ok_or_else(cut_short)?;
        let (ciphertext, &tag) = body.split_last_chunk().ok_or_else(cut_short)?;
        TableError::check_format(describe(purpose), header[0].into(), FORMAT.into())?;
        Ok(Self {
            purpose,
            header,
            ciphertext,
            tag,
        })
    }

    pub fn key_id(&self) -> KeyId {
        KeyId(std::array::from_fn(|at| self.header[1 + at]))
    }

    pub fn open(&self, master: &Secret, aad: &[u8]) -> Result<Vec<u8>> {
        let key = own_key(master, self.header, self.purpose);
        Library::for_message(self.ciphertext.len())
            .open(
                &key,
                &[self.header, aad].concat(),
                self.ciphertext,
                self.tag,
            )
            .ok_or_else(|| TableError::damaged(describe(self.purpose), "it was altered or moved"))
    }
}

pub(super) fn describe(purpose: &str) -> String {
    format!("a sealed {purpose} record")
}

fn own_key(master: &Secret, header: &[u8], purpose: &str) -> Secret {
    let info = [purpose.as_bytes()];
    let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, &header[1 + ID_LEN..]).extract(&**master);
    let mut key = Secret::default();
    (secret.expand(&info, &AES_256_GCM))
        .and_then(|material| material.fill(&mut *key))
        .expect("HKDF yields 32 bytes");
    key
}

#[cfg(test)]
mod tests {
    use ring::aead::{Aad, LessSafeKey, Nonce};

    use super::*;

    /// The key and the AAD of an envelope, as the first release made them with `ring` alone.
    fn as_released(master: &Secret, header: &[u8]) -> (LessSafeKey, Nonce, Aad<Vec<u8>>) {
        let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, &header[9..]).extract(&**master);
        let key = secret
            .expand(&[b"footer-key"], &AES_256_GCM)
            .unwrap()
            .into();
        let aad = Aad::from([header, b"place"].concat());
        (
            LessSafeKey::new(key),
            Nonce::assume_unique_for_key([0; 12]),
            aad,
        )
    }

    #[test]
    fn envelopes_pass_both_ways_between_this_and_the_first_release() {
        let master = Secret::new([7; 32]);
        let id = KeyId::of(&master);
        for len in [0, 32, 1000, 1 << 20] {
            let plain = vec![42; len];

            let header = [&[1][..], &id.0, &[9; 24]].concat();
            let (key, nonce, aad) = as_released(&master, &header);
            let mut body = plain.clone();
            key.seal_in_place_append_tag(nonce, aad, &mut body).unwrap();
            let old = [header, body].concat();
            let envelope = Envelope::parse("footer-key", &old).unwrap();
            assert!(envelope.open(&master, b"place").unwrap() == plain);

            let mut new = seal(id, &master, "footer-key", b"place", &plain);
            let (header, body) = new.split_at_mut(33);
            assert_eq!(header[..9], old[..9]);
            let (key, nonce, aad) = as_released(&master, header);
            assert!(*key.open_in_place(nonce, aad, body).unwrap() == *plain);
        }
    }
}

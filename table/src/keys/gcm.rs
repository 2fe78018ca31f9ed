//! AES-256-GCM for an envelope, from either of two libraries that give the same bytes.
//!
//! Each key seals one message, so the nonce is always zero. `examples/ciphers.rs` compares the two.

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use super::Secret;

pub(super) const TAG_LEN: usize = 16;
const NONCE: [u8; NONCE_LEN] = [0; NONCE_LEN];

/// Messages of this many bytes or more are bulk data, and go through `ring`, which is at least 3
/// times as fast on them. On shorter ones it would save about a microsecond at most.
const RING_FROM_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub(super) enum Library {
    AesGcm,
    Ring,
}

impl Library {
    pub fn for_message(len: usize) -> Self {
        match len >= RING_FROM_BYTES {
            true => Self::Ring,
            false => Self::AesGcm,
        }
    }

    /// Encrypts `message` in place, and returns its tag. `key` must seal nothing else.
    pub fn seal(self, key: &Secret, aad: &[u8], message: &mut [u8]) -> [u8; TAG_LEN] {
        let tag = match self {
            Self::AesGcm => Aes256Gcm::new((&**key).into())
                .encrypt_inout_detached(&NONCE.into(), aad, message.into())
                .ok()
                .map(Into::into),
            Self::Ring => ring_key(key)
                .seal_in_place_separate_tag(
                    Nonce::assume_unique_for_key(NONCE),
                    Aad::from(aad),
                    message,
                )
                .ok()
                .and_then(|tag| tag.as_ref().try_into().ok()),
        };
        tag.expect("AES-GCM seals up to 64 GiB")
    }

    /// Decrypts `ciphertext`, if `tag` shows that it and `aad` are as they were sealed.
    pub fn open(
        self,
        key: &Secret,
        aad: &[u8],
        ciphertext: &[u8],
        tag: [u8; TAG_LEN],
    ) -> Option<Vec<u8>> {
        let mut message = ciphertext.to_vec();
        let is_authentic = match self {
            Self::AesGcm => Aes256Gcm::new((&**key).into())
                .decrypt_inout_detached(
                    &NONCE.into(),
                    aad,
                    message.as_mut_slice().into(),
                    &tag.into(),
                )
                .is_ok(),
            Self::Ring => ring_key(key)
                .open_in_place_separate_tag(
                    Nonce::assume_unique_for_key(NONCE),
                    Aad::from(aad),
                    tag.into(),
                    &mut message,
                    0..,
                )
                .is_ok(),
        };
        is_authentic.then_some(message)
    }
}

fn ring_key(key: &Secret) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &**key).expect("the key has 32 bytes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_library_opens_what_the_other_seals_and_nothing_altered() {
        let key = Secret::new(std::array::from_fn(|at| at as u8));
        for len in [0, 1, 15, 16, 17, 32, 255, 4095, 4096, 100_003] {
            let plain: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
            let seal = |library: Library| {
                let mut message = plain.clone();
                let tag = library.seal(&key, b"place", &mut message);
                (message, tag)
            };
            assert!(seal(Library::AesGcm) == seal(Library::Ring), "{len} bytes");
            for (sealer, opener) in [
                (Library::Ring, Library::AesGcm),
                (Library::AesGcm, Library::Ring),
            ] {
                let (mut message, tag) = seal(sealer);
                assert!(opener.open(&key, b"place", &message, tag).as_ref() == Some(&plain));
                assert!(opener.open(&key, b"other", &message, tag).is_none());
                assert!(
                    opener
                        .open(&key, b"place", &message, tag.map(|byte| !byte))
                        .is_none()
                );
                if let Some(last) = message.last_mut() {
                    *last ^= 1;
                    assert!(opener.open(&key, b"place", &message, tag).is_none());
                }
            }
        }
    }
}

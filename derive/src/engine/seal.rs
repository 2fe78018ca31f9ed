//! AES-256-GCM for the state's values: a nonce, the ciphertext and the tag.
//!
//! Values are many and small, so they share one key rather than each deriving its own. Nonces count
//! up from a random 96-bit start at each opening, so a restored checkpoint repeats none.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};
use zeroize::Zeroizing;

pub(super) struct Sealer {
    key: LessSafeKey,
    first_nonce: u128,
    sealed: AtomicU64,
}

impl Sealer {
    pub fn new(key: &[u8; 32]) -> Self {
        let key = Zeroizing::new(blake3::derive_key("headrace derive state: values", key));
        let key = UnboundKey::new(&AES_256_GCM, &*key).expect("the key has 32 bytes");
        let mut random = [0; size_of::<u128>()];
        (SystemRandom::new().fill(&mut random)).expect("the system has random numbers");
        Self {
            key: LessSafeKey::new(key),
            first_nonce: u128::from_le_bytes(random),
            sealed: AtomicU64::new(0),
        }
    }

    /// The result opens only with the same `place`, so a value cannot be moved to another key.
    pub fn seal<'a>(&self, place: &[u8], plain: &[u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let count = self.sealed.fetch_add(1, Relaxed);
        let number = self.first_nonce.wrapping_add(count.into()).to_le_bytes();
        let nonce: [u8; NONCE_LEN] = std::array::from_fn(|at| number[at]);
        buffer.clear();
        buffer.extend_from_slice(&nonce);
        buffer.extend_from_slice(plain);
        let (nonce, message) = (
            Nonce::assume_unique_for_key(nonce),
            &mut buffer[NONCE_LEN..],
        );
        let tag = (self.key).seal_in_place_separate_tag(nonce, Aad::from(place), message);
        buffer.extend_from_slice(tag.expect("AES-GCM seals up to 64 GiB").as_ref());
        buffer
    }

    pub fn open<'a>(
        &self,
        place: &[u8],
        sealed: &[u8],
        buffer: &'a mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        let (nonce, message) = sealed.split_first_chunk()?;
        message.clone_into(buffer);
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let plain = self.key.open_in_place(nonce, Aad::from(place), buffer);
        plain.ok().map(|plain| &*plain)
    }
}

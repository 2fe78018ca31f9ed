//! AES-256-GCM from `ring` against the same from `aes-gcm`, by the size of the message.
//!
//! `ciphers` prints one line of JSON for each size. Every message gets a new key schedule, as an
//! envelope does. A ratio above 1 means that `ring` is that many times as fast.

use std::hint::black_box;
use std::time::{Duration, Instant};

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use serde_json::json;

const KEY: [u8; 32] = [7; 32];
/// Nothing here is secret, so one nonce serves every message.
const NONCE: [u8; 12] = [0; 12];
const AAD: [u8; 48] = [1; 48];
/// A wrapped key, an event in the join's state, requests, a page, and a large spool entry.
const SIZES: [usize; 6] = [32, 256, 1024, 4096, 64 << 10, 4 << 20];
const ROUNDS: usize = 9;

type Tag = [u8; 16];

fn ring_key() -> (LessSafeKey, Nonce) {
    let key = UnboundKey::new(&AES_256_GCM, black_box(&KEY)).unwrap();
    (LessSafeKey::new(key), Nonce::assume_unique_for_key(NONCE))
}

fn ring_seal(message: &mut [u8]) -> Tag {
    let (key, nonce) = ring_key();
    let tag = key.seal_in_place_separate_tag(nonce, Aad::from(AAD), message);
    tag.unwrap().as_ref().try_into().unwrap()
}

fn ring_open(message: &mut [u8], tag: Tag) {
    let (key, nonce) = ring_key();
    key.open_in_place_separate_tag(nonce, Aad::from(AAD), tag.into(), message, 0..)
        .unwrap();
}

fn aes_gcm_seal(message: &mut [u8]) -> Tag {
    let key = Aes256Gcm::new(black_box(&KEY).into());
    let tag = key.encrypt_inout_detached(&NONCE.into(), &AAD, message.into());
    tag.unwrap().into()
}

fn aes_gcm_open(message: &mut [u8], tag: Tag) {
    let key = Aes256Gcm::new(black_box(&KEY).into());
    key.decrypt_inout_detached(&NONCE.into(), &AAD, message.into(), &tag.into())
        .unwrap();
}

/// The time to seal one message of `size` bytes, and to open one.
fn measure(size: usize, seal: fn(&mut [u8]) -> Tag, open: fn(&mut [u8], Tag)) -> [Duration; 2] {
    let count = ((1 << 20) / size).clamp(1, 4096);
    let mut messages = vec![42; size * count];
    let began = Instant::now();
    let tags: Vec<Tag> = messages.chunks_mut(size).map(seal).collect();
    let sealing = began.elapsed();
    for (message, tag) in messages.chunks_mut(size).zip(tags) {
        open(message, tag);
    }
    let opening = began.elapsed() - sealing;
    assert!(messages.iter().all(|&byte| byte == 42));
    [sealing, opening].map(|time| time / count as u32)
}

fn main() {
    for size in SIZES {
        // Taking turns, and keeping the best, evens out what else the machine is doing.
        let (mut ring, mut aes_gcm) = ([Duration::MAX; 2], [Duration::MAX; 2]);
        let keep_best = |best: &mut [Duration; 2], [seal, open]: [Duration; 2]| {
            *best = [best[0].min(seal), best[1].min(open)]
        };
        for _ in 0..ROUNDS {
            keep_best(&mut ring, measure(size, ring_seal, ring_open));
            keep_best(&mut aes_gcm, measure(size, aes_gcm_seal, aes_gcm_open));
        }
        let compare = |at: usize| {
            json!({
                "ring_ns": ring[at].as_nanos(),
                "aes_gcm_ns": aes_gcm[at].as_nanos(),
                "ratio": aes_gcm[at].div_duration_f64(ring[at]),
            })
        };
        println!(
            "{}",
            json!({"bytes": size, "seal": compare(0), "open": compare(1)})
        );
    }
}

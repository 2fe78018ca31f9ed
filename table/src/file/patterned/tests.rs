use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

const HEX: [u8; 16] = *b"0123456789abcdef";
const EDGES: [u8; 16] = *b"\0\x01\x02-.0189AZ_az~\x7f";

fn patterns() -> impl Iterator<Item = Pattern> {
    let alphabets = [HEX, EDGES].into_iter().cycle();
    let digits = [8, 8, 16, 24, 32, 40, 48, 64].into_iter().zip(alphabets);
    let digits = digits.map(|(len, alphabet)| Pattern::Digits { len, alphabet });
    (1..=4).map(|len| Pattern::Narrow { len }).chain(digits)
}

fn value(rng: &mut StdRng, pattern: Pattern) -> Vec<u8> {
    match pattern {
        Pattern::Narrow { len } => rng.random_range(0..1u64 << (8 * len)).to_le_bytes().into(),
        Pattern::Digits { len, alphabet } => {
            let digits = (0..len).map(|_| alphabet[rng.random_range(0..16)]);
            (len as u32)
                .to_le_bytes()
                .into_iter()
                .chain(digits)
                .collect()
        }
    }
}

/// The PLAIN page that our reader takes `frame` to hold.
fn as_we_read(frame: &[u8], pattern: Pattern) -> Parsed<Vec<u8>> {
    let (stripped, size) = read(frame)?;
    let mut varying = Vec::new();
    for part in stripped.parts {
        match part {
            Part::Bytes(bytes) => varying.extend(bytes),
            Part::Nibbles(nibbles, alphabet) => {
                let codes = nibbles.iter().rev().flat_map(|byte| [byte >> 4, byte & 15]);
                varying.extend(codes.map(|code| alphabet[usize::from(code)]));
            }
        }
    }
    let restore = |value: &[u8]| match pattern {
        Pattern::Narrow { .. } => [value, &[0; 8][value.len()..]].concat(),
        Pattern::Digits { .. } => [&(value.len() as u32).to_le_bytes(), value].concat(),
    };
    let page: Vec<u8> = varying.chunks(stripped.len).flat_map(restore).collect();
    assert_eq!(
        (page.len(), varying.len()),
        (size, stripped.count * stripped.len)
    );
    Ok(page)
}

#[test]
fn zstd_and_our_reader_both_give_back_the_page() {
    let mut rng = StdRng::seed_from_u64(6);
    for pattern in patterns() {
        let stride = value(&mut rng, pattern).len();
        let full = OPENING_VALUES + MAX_BLOCK_BYTES / stride;
        let values: Vec<u8> = (0..full + 2)
            .flat_map(|_| value(&mut rng, pattern))
            .collect();
        assert!(write(&values[..(MIN_VALUES - 1) * stride], pattern).is_none());
        for count in [MIN_VALUES, 129, 130, 131, full, full + 1, full + 2] {
            let page = &values[..count * stride];
            let frame = write(page, pattern).unwrap();
            assert!(is_frame(&frame) && frame.len() < page.len() / 2 + 200);
            assert!(
                zstd::decode_all(&*frame).unwrap() == page,
                "{pattern:?} {count}"
            );
            assert!(
                as_we_read(&frame, pattern).unwrap() == page,
                "{pattern:?} {count}"
            );
        }
    }
}

#[test]
fn a_changed_frame_is_refused_or_read_as_zstd_reads_it() {
    let mut rng = StdRng::seed_from_u64(7);
    for pattern in patterns().step_by(2).take(4) {
        let page: Vec<u8> = (0..MIN_VALUES)
            .flat_map(|_| value(&mut rng, pattern))
            .collect();
        let frame = write(&page, pattern).unwrap();
        assert!((0..frame.len()).all(|len| read(&frame[..len]).is_err()));
        for bit in 8 * FRAME_START.len()..8 * frame.len() {
            let mut changed = frame.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            if let Ok(ours) = as_we_read(&changed, pattern) {
                let theirs = zstd::bulk::decompress(&changed, page.len()).unwrap();
                assert_eq!(ours, theirs, "{pattern:?}, bit {bit}");
            }
        }
    }
}

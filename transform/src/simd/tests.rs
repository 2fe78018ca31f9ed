//! Each loop against plain iterator code, at every level that the CPU has.

use std::fmt::Debug;

use arrow_buffer::{ArrowNativeType, BooleanBuffer, ScalarBuffer};
use bytemuck::Pod;
use proptest::collection::vec;
use proptest::prelude::{any as anything, proptest};
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// Bits in stretches, so that whole words are set and clear. They start within a byte.
fn stretches(lengths: &[usize]) -> (Vec<bool>, BooleanBuffer) {
    let stretch = |(index, &len): (usize, &usize)| {
        vec![index % 2 == 1; if len < 130 { len } else { len % 4 }]
    };
    let bits: Vec<bool> = lengths.iter().enumerate().flat_map(stretch).collect();
    let buffer: BooleanBuffer = [true; 3].iter().chain(&bits).copied().collect();
    let buffer = buffer.slice(3, bits.len());
    (bits, buffer)
}

fn check_picks<T: ArrowNativeType + Pod + Debug>(
    bits: &[bool],
    mask: &Mask,
    value: fn(usize) -> T,
) {
    let values: Vec<T> = (0..bits.len()).map(value).collect();
    let places: Vec<u32> = (0..bits.len() as u32)
        .filter(|&at| bits[at as usize])
        .collect();
    let expected: Vec<T> = places.iter().map(|&at| values[at as usize]).collect();
    let mut retained = values.clone();
    mask.retain(&mut retained);
    assert_eq!(retained, expected);
    let (buffer, filler) = (BooleanBuffer::from(bits), value(77));
    let filled = values
        .iter()
        .zip(bits)
        .map(|(&value, &bit)| if bit { value } else { filler });
    assert!(
        fill_invalid(&values, &buffer, filler)
            .into_iter()
            .eq(filled)
    );
    let thirds: BooleanBuffer = (0..bits.len()).map(|at| at % 3 == 1).collect();
    for pick in [
        Pick::kept(mask.clone()),
        Pick::Places(Indices::new(&places)),
        Pick::Runs(mask.runs()),
    ] {
        assert_eq!(*pick.of(values.clone().into()), expected);
        assert_eq!(pick.count(bits.len()), expected.len());
        assert!(
            pick.of_bits(&thirds)
                .iter()
                .eq(places.iter().map(|at| at % 3 == 1))
        );
    }
}

#[test]
#[should_panic(expected = "index 2 is not below 2")]
fn gathering_checks_its_indices() {
    gather(&[1, 2], &[0, 2]);
}

#[test]
#[should_panic(expected = "index 2 is not below 2")]
fn permuting_checks_its_keys() {
    Keys::U8(vec![2; 128].into()).look_up(&[1, 2]);
}

#[test]
fn a_large_array_is_filtered_in_place_unless_it_is_shared() {
    let kept: BooleanBuffer = (0..1 << 18).map(|at| at % 9 != 1).collect();
    let pick = Pick::kept(Mask::new(&kept));
    let values = ScalarBuffer::from_iter(0..1u32 << 18);
    let address = values.as_ptr();
    let copied = pick.of(values.clone());
    assert!(copied.iter().copied().eq(kept.set_indices_u32()));
    assert!(values.iter().copied().eq(0..1 << 18));
    let in_place = pick.of(values);
    assert_eq!(in_place.as_ptr(), address);
    assert!(in_place == copied);
}

#[test]
fn tables_of_every_size_are_looked_up() {
    for entries in [
        1, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 255, 256, 257, 65_536, 65_537,
    ] {
        let table: Vec<u32> = (0..entries).map(|entry| entry * 7 + 1).collect();
        let wide: Vec<i64> = table.iter().map(|&value| -i64::from(value)).collect();
        let plain: Vec<u32> = (0..601).map(|at| entries - 1 - at * 37 % entries).collect();
        let valid: BooleanBuffer = (0..plain.len()).map(|at| at % 5 != 1).collect();
        at_every_level(|| {
            let keys = Keys::U32(plain.clone().into()).fitted_to(table.len());
            assert_eq!(*keys.widened(), plain);
            let checked = CheckedKeys::new(keys.clone());
            assert_eq!(checked.reach(), table.len());
            let mut out = vec![9];
            checked.append(&mut out, &table, 3..600);
            assert!(
                out[1..]
                    .iter()
                    .eq(plain[3..600].iter().map(|&key| &table[key as usize]))
            );
            assert!(
                keys.look_up(&wide)
                    .iter()
                    .eq(plain.iter().map(|&key| &wide[key as usize]))
            );
            assert_eq!(keys.differ_from(entries).count_set_bits(), plain.len());
            assert_eq!(keys.or_last(&valid, entries).differ_from(entries), valid);
        });
    }
}

#[test]
fn a_transpose_fills_its_own_columns_alone() {
    for (width, rows) in (0..36).flat_map(|width| [0, 7, 16, 41].map(|rows| (width, rows))) {
        let cell = |row: usize, column: usize| (row * 100 + column) as f32;
        let columns: Vec<Vec<f32>> = (0..width)
            .map(|column| (0..rows).map(|row| cell(row, column)).collect())
            .collect();
        let columns: Vec<&[f32]> = columns.iter().map(Vec::as_slice).collect();
        let stride = width + 2;
        let expected = |at: usize| {
            (at % stride)
                .checked_sub(2)
                .map_or(-1.0, |column| cell(at / stride, column))
        };
        at_every_level(|| {
            let mut matrix = vec![-1.0; rows * stride];
            transpose(&mut matrix[2.min(rows * stride)..], stride, &columns);
            assert_eq!(matrix, Vec::from_iter((0..rows * stride).map(expected)));
        });
    }
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn loops_match_their_plain_twins(a in vec(0..6u32, 0..200), b in vec(anything::<u32>(), 200), skip in 0..7u32) {
        at_every_level(|| {
            let mut out = vec![9];
            extend_zip(&mut out, &a, &b, |a, b| a ^ b);
            extend_repeat(&mut out, 4, a.len());
            let zipped = a.iter().zip(&b).map(|(a, b)| a ^ b);
            assert_eq!(out, [9].into_iter().chain(zipped).chain(vec![4; a.len()]).collect::<Vec<_>>());

            let some = &b[..a.len()];
            assert_eq!((least(some), greatest(some)), (some.iter().min().copied(), some.iter().max().copied()));
            assert!(gather(&b, &a).into_iter().eq(a.iter().map(|&i| b[i as usize])));
            assert!(test(&a, |a| a != skip).iter().eq(a.iter().map(|&a| a != skip)));
            assert!(test_zip(&a, &b, |a, b| a < b % 6).iter().eq(a.iter().zip(&b).map(|(&a, &b)| a < b % 6)));
            assert_eq!(any(&a, |a| a == skip), a.contains(&skip));
        });
    }

    #[test]
    fn bits_choose_the_same_values_in_every_form(lengths in vec(0..600usize, 0..40)) {
        let (bits, buffer) = stretches(&lengths);
        at_every_level(|| {
            let mut ones = vec![7];
            extend_bits(&mut ones, &buffer);
            assert!(ones[1..].iter().copied().eq(bits.iter().map(|&bit| i32::from(bit))));
            let filled = fill_invalid(&vec![3u16; bits.len()], &buffer, 77);
            assert!(filled.into_iter().eq(bits.iter().map(|&bit| if bit { 3 } else { 77 })));

            let mask = Mask::new(&buffer);
            assert!(mask.runs().into_iter().eq(buffer.set_slices().map(|(start, end)| start..end)));
            let places: Vec<i32> = (0..=bits.len() as i32).step_by(1 + lengths.len() * 3).collect();
            let before = |&place: &i32| bits[..place as usize].iter().filter(|&&bit| bit).count() as i32;
            assert!(mask.counts_before(&places).into_iter().eq(places.iter().map(before)));

            let singly = Mask::of_ranges(bits.len(), buffer.set_indices().map(|at| at..at + 1));
            check_picks(&bits, &mask, |at| at as u8);
            check_picks(&bits, &singly, |at| (at * 259) as u16);
            check_picks(&bits, &mask, |at| at as f32);
            check_picks(&bits, &Mask::of_ranges(bits.len(), mask.runs().into_iter()), |at| -(at as i64));
        });
    }
}

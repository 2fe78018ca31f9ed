//! Every operator that needs no fitting, written plainly from the reference, one row at a time.

use std::collections::BTreeSet;

use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_64;

use crate::table::{Row, Value};

#[derive(Clone, Debug)]
pub struct Item {
    pub value: Option<Value>,
    pub weight: f32,
}

fn items(values: impl IntoIterator<Item = Option<Value>>) -> Vec<Item> {
    values
        .into_iter()
        .map(|value| Item { value, weight: 1.0 })
        .collect()
}

pub fn column(row: &Row, name: &str) -> Vec<Item> {
    items(row[name].clone().unwrap_or_default())
}

pub fn h(x: u64, salt: u64) -> u64 {
    const K: u64 = 0x9ddf_ea08_eb38_2d69;
    let mut k = (!x).wrapping_add(x << 21);
    k ^= k >> 24;
    k = k.wrapping_mul(265);
    k ^= k >> 14;
    k = k.wrapping_mul(21);
    k ^= k >> 28;
    k = k.wrapping_add(k << 31);
    let mut a = (k ^ salt).wrapping_mul(K);
    a ^= a >> 47;
    let mut b = (salt ^ a).wrapping_mul(K);
    b ^= b >> 47;
    b.wrapping_mul(K)
}

pub fn id(value: &Value) -> u64 {
    match value {
        Value::Text(text) => xxh3_64(text.as_bytes()),
        other => other.int() as u64,
    }
}

fn ids(items: &[Item]) -> Vec<u64> {
    items
        .iter()
        .filter_map(|item| item.value.as_ref().map(id))
        .collect()
}

fn from_ids(ids: impl IntoIterator<Item = u64>) -> Vec<Item> {
    items(
        ids.into_iter()
            .map(|id| Some(Value::Int((id as i64).into()))),
    )
}

fn literal(json: &Json) -> Value {
    match (json.as_i64(), json.as_f64()) {
        (Some(value), _) => Value::Int(value.into()),
        (_, Some(value)) => Value::Float(value),
        _ => Value::Text(json.as_str().unwrap().to_owned()),
    }
}

pub fn apply(op: &Json, input: Vec<Item>, row: &Row) -> Vec<Item> {
    let n = op["n"].as_u64().unwrap_or(0) as usize;
    let other = |name: &Json| column(row, name.as_str().unwrap());
    match op["op"].as_str().unwrap() {
        "fill_null" => {
            let fill = |item: Item| Item {
                value: item.value.or(Some(literal(&op["value"]))),
                ..item
            };
            input.into_iter().map(fill).collect()
        }
        "first" => input.into_iter().take(n).collect(),
        "last" => input[input.len().saturating_sub(n)..].to_vec(),
        "length" => from_ids([input.len() as u64]),
        "enumerate" => (input.into_iter().zip(0..))
            .map(|(item, i)| Item {
                value: item.value.map(|_| Value::Int(i)),
                ..item
            })
            .collect(),
        "one_hot" => {
            let is_set = |i| Some(Value::Int(ids(&input).contains(&i).into()));
            items((0..op["size"].as_u64().unwrap()).map(is_set))
        }
        "fixed_length" if input.len() == n => input,
        "fixed_length" if input.is_empty() => items(vec![None; n]),
        "fixed_length" => items(vec![Some(Value::Float(f64::NAN)); n]),
        "ngram" => from_ids(
            ids(&input)
                .windows(n)
                .map(|run| run[1..].iter().fold(run[0], |id, &next| h(next, id))),
        ),
        "cross" => from_ids(op["with"].as_array().unwrap().iter().fold(
            ids(&input),
            |so_far, name| {
                let next = ids(&other(name));
                so_far
                    .iter()
                    .flat_map(|&a| next.iter().map(move |&b| h(b, a)))
                    .collect()
            },
        )),
        "intersect" => {
            let mut unseen = BTreeSet::from_iter(ids(&other(&op["with"])));
            input
                .into_iter()
                .filter(|item| {
                    item.value
                        .as_ref()
                        .is_some_and(|value| unseen.remove(&id(value)))
                })
                .collect()
        }
        "overlap" => {
            let (a, b) = (
                BTreeSet::from_iter(ids(&input)),
                BTreeSet::from_iter(ids(&other(&op["with"]))),
            );
            let both = a.intersection(&b).count() as f64;
            let score = match op["score"].as_str().unwrap_or("count") {
                "count" => both,
                "any" => both.min(1.0),
                "jaccard" => both / a.union(&b).count().max(1) as f64,
                _ => both / ((a.len() * b.len()).max(1) as f64).sqrt(),
            };
            items([Some(Value::Float(score))])
        }
        "weights" => {
            let given: Vec<f32> = other(&op["from"])
                .iter()
                .map(|item| item.value.as_ref().map_or(0.0, |v| v.float() as f32))
                .collect();
            let weights = match op["from"] == "scores" {
                true if given.len() == input.len() => given,
                true => vec![f32::NAN; input.len()],
                false => vec![given[0]; input.len()],
            };
            input
                .into_iter()
                .zip(weights)
                .map(|(item, weight)| Item { weight, ..item })
                .collect()
        }
        _ => input
            .into_iter()
            .map(|item| Item {
                value: item.value.and_then(|value| of_value(op, value)),
                ..item
            })
            .collect(),
    }
}

fn of_value(op: &Json, value: Value) -> Option<Value> {
    let number = |key: &str, default: f64| op[key].as_f64().unwrap_or(default);
    let buckets = i128::from(op["buckets"].as_u64().unwrap_or(1));
    let local = || {
        let zone = jiff::tz::TimeZoneDatabase::bundled()
            .get(op["zone"].as_str().unwrap_or("UTC"))
            .unwrap();
        zone.to_datetime(
            jiff::Timestamp::from_second(value.int().div_euclid(1_000_000) as i64).unwrap(),
        )
    };
    Some(match op["op"].as_str().unwrap() {
        "clamp" if matches!(value, Value::Int(_)) && !op["min"].is_f64() && !op["max"].is_f64() => {
            let bound = |key: &str, default| op[key].as_i64().map_or(default, i128::from);
            Value::Int(
                value
                    .int()
                    .clamp(bound("min", i128::MIN), bound("max", i128::MAX)),
            )
        }
        "clamp" => Value::Float(value.float().clamp(
            number("min", f64::NEG_INFINITY),
            number("max", f64::INFINITY),
        )),
        "log1p" => Value::Float(value.float().ln_1p()),
        "log" => Value::Float((value.float() + number("offset", 0.0)).ln()),
        "logit" => {
            let p = value
                .float()
                .clamp(number("eps", 1e-6), 1.0 - number("eps", 1e-6));
            Value::Float((p / (1.0 - p)).ln())
        }
        "box_cox" => {
            let (x, lambda) = (value.float() + number("offset", 0.0), number("lambda", 0.0));
            Value::Float(match lambda {
                _ if x < 0.0 => f64::NAN,
                0.0 => x.ln(),
                _ => (x.abs().powf(lambda) - 1.0) / lambda,
            })
        }
        "normalize" => Value::Float((value.float() - number("mean", 0.0)) / number("std", 1.0)),
        "hour" => Value::Int(local().hour().into()),
        "weekday" => Value::Int(local().weekday().to_monday_zero_offset().into()),
        "epoch" => Value::Int(value.int().div_euclid(1_000_000)),
        "hash" => Value::Int(
            i128::from(h(id(&value), op["salt"].as_i64().unwrap_or(0) as u64) as i64)
                .rem_euclid(buckets),
        ),
        "modulo" => Value::Int(value.int().rem_euclid(buckets)),
        "bucketize" if value.float().is_nan() => return None,
        "bucketize" => {
            let borders = || {
                op["borders"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|border| border.as_f64().unwrap())
            };
            let below = borders().filter(|&border| border < value.float()).count();
            let is_repeated = borders().filter(|&border| border == value.float()).count() > 1;
            Value::Int(below as i128 + i128::from(is_repeated))
        }
        "map_id" => {
            let key = if let Value::Text(text) = value {
                text
            } else {
                value.int().to_string()
            };
            Value::Int(op["map"][key].as_i64().or(op["default"].as_i64())?.into())
        }
        other => panic!("there is no reference for {other}"),
    })
}

//! A served model and its followers, as lines of text.

use console::style;
use headrace_master::{ModelStatus, NodeState};

use super::layout::{alarming, columns, presence, standing};
use super::words::{duration, visible};

pub fn model(model: &ModelStatus, now: f64) -> Vec<String> {
    let sla = standing(model.sla, model.sla_seconds);
    let age = |age: Option<f64>| age.map_or("-".into(), duration);
    let rows = model.followers.iter().map(|follower| {
        let state = match follower.error {
            Some(_) if follower.state == NodeState::Up => alarming("FAILING"),
            _ => presence(follower.state, now - follower.last_seen),
        };
        [
            visible(&follower.id),
            (follower.checkpoint).map_or("none".into(), |number| number.to_string()),
            age(follower.age_seconds),
            duration(follower.lag_seconds),
            follower.cause.map_or("", |cause| cause.name()).into(),
            state,
        ]
    });
    let headings = [
        "FOLLOWER",
        "CHECKPOINT",
        "NEWEST EVENT",
        "LAG",
        "MOSTLY",
        "STATE",
    ];
    let followers = columns(headings, rows).into_iter();
    let (name, lag) = (style(visible(&model.name)).bold(), model.lag_seconds);
    let title = format!("model {name}: {} behind, {sla}", duration(lag));
    [title]
        .into_iter()
        .chain(followers.map(|line| format!("  {line}")))
        .collect()
}

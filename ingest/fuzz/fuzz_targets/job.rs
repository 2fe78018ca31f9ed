//! Any job or filter is refused, or runs.
#![no_main]

use headrace_fuzz::ROWS;
use headrace_transform::{Job, Plan};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let filtered =
        serde_json::json!({ "name": "j", "batch_size": 1, "passthrough": ["a"], "filter": text });
    let jobs = [
        Job::from_toml(&format!("name = 'j'\nbatch_size = 1\n{text}"), "fuzz"),
        Job::from_json(&filtered.to_string(), "fuzz"),
    ];
    for job in jobs.into_iter().flatten() {
        if let Ok(plan) = Plan::bind(&job, ROWS.schema_ref())
            && let Ok(selection) = plan.select(&ROWS)
            && let Ok(tensors) = plan.apply(&ROWS, &selection)
        {
            assert_eq!(tensors.len(), selection.len());
        }
    }
});

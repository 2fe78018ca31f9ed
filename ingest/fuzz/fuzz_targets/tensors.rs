//! Any message from a worker is refused, or can be made into a batch without a panic.
#![no_main]

use std::sync::LazyLock;

use headrace_fuzz::{ROWS, damaged};
use headrace_transform::{Batch, Job, Plan, Tensors};

const JOB: &str = r#"
name = "j"
batch_size = 1
passthrough = ["b"]
labels = [{ columns = ["a"] }]
dense = [{ columns = ["e"] }]
sparse = [{ columns = ["b", "f.g"], ops = [{ op = "hash", buckets = 7 }] }]
"#;

static PLAN: LazyLock<Plan> =
    LazyLock::new(|| Plan::bind(&Job::from_toml(JOB, "fuzz").unwrap(), ROWS.schema_ref()).unwrap());

static VALID: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let tensors = PLAN.apply(&ROWS, &PLAN.select(&ROWS).unwrap()).unwrap();
    tensors
        .encode(std::slice::from_ref(&(0..tensors.len())))
        .concat()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for message in [input.to_vec(), damaged(&VALID, input)] {
        if let Ok(tensors) = Tensors::decode(PLAN.layout(), message.into())
            && let Ok(batch) = Batch::assemble(PLAN.layout(), &[(&tensors, 0..tensors.len())])
        {
            assert_eq!(batch.rows, tensors.len());
        }
    }
});

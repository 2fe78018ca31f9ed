//! Memory that a worker writes and one trainer on the same machine reads, in place of a socket.
//!
//! 1. The trainer opens a [`Door`], a Unix socket with a random abstract name, and sends the name
//!    over its authorised gRPC connection.
//! 2. The worker makes a [`Writer`], passes its memory through the door, and answers with a secret.
//! 3. The trainer accepts the memory that came with that secret, and has a [`Reader`].
//! 4. A fetch that shows the secret gets its tensors as a range of the memory. The trainer returns
//!    the range with a later fetch, and until then the worker leaves it alone.
//!
//! Neither the memory nor the door has a file, so nobody else can open them, and the kernel frees
//! them when the two processes end. The memory is sealed: nobody can shrink it, which would raise
//! SIGBUS, and only the worker's mapping can write to it.

mod mapping;
mod passing;
mod reader;
mod writer;

use std::ops::Range;
use std::sync::LazyLock;

pub use reader::{Door, Loan, Reader};
pub use writer::{Allowance, Writer};

pub type Secret = [u8; 16];

/// A range that a writer has filled.
#[derive(Debug, PartialEq)]
pub struct Lent {
    /// Never used twice. So a request that a proxy repeats cannot return a later loan of the range.
    pub loan: u64,
    pub range: Range<u64>,
}

/// Names this boot of this machine, and the network namespace in which doors are found. Between
/// processes that agree on it, a door's name can lead only to the process that opened it.
pub fn neighbourhood() -> Option<&'static str> {
    static NAME: LazyLock<Option<String>> = LazyLock::new(|| {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let network = std::fs::read_link("/proc/self/ns/net").ok()?;
        Some(format!("{} {}", boot.trim(), network.display()))
    });
    NAME.as_deref()
}

/// The prefix keeps a caller from sending a worker to some other program's socket.
fn door_address(name: &Secret) -> String {
    format!("headrace-tensors-{:032x}", u128::from_le_bytes(*name))
}

fn random_secret() -> Secret {
    uuid::Uuid::new_v4().into_bytes()
}

#[cfg(test)]
mod tests;

//! Keeps background threads from delaying a trainer that shares their cores.
//!
//! A trainer needs little CPU time, but needs it at once, or its accelerator idles. So a background
//! thread asks for a longer time slice than the trainer's: since Linux 6.12, a thread that wakes
//! preempts one whose slice is longer. Its share of the CPU stays the same, so unlike `SCHED_IDLE`
//! or `nice` this cannot starve it on a busy machine.

/// What a background thread does, from the most urgent to the least.
#[derive(Clone, Copy)]
pub enum Duty {
    /// Short turns that others wait for.
    Messages,
    Batches,
    Blocks,
}

/// Applies to the calling thread. It does nothing where the system refuses, or where the user has
/// chosen a scheduling policy.
#[allow(unsafe_code)]
pub fn give_way_to_trainer(duty: Duty) {
    // The default slice is 3 ms at most. A `SCHED_BATCH` thread preempts nobody when it wakes, as
    // when the trainer takes a batch and so makes room for another.
    let (policy, slice_ms) = match duty {
        Duty::Messages => (libc::SCHED_OTHER, 4),
        Duty::Batches => (libc::SCHED_BATCH, 5),
        Duty::Blocks => (libc::SCHED_BATCH, 10),
    };
    let size = size_of::<libc::sched_attr>();
    // SAFETY: `sched_attr` holds only integers, and the kernel is given its true size.
    unsafe {
        let mut settings: libc::sched_attr = std::mem::zeroed();
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut settings, size, 0) == 0;
        if is_known && settings.sched_policy == libc::SCHED_OTHER as u32 {
            (settings.sched_policy, settings.sched_runtime) = (policy as u32, slice_ms * 1_000_000);
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const settings, 0);
        }
    }
}

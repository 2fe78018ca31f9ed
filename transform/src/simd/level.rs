//! Which instructions this CPU has.

use std::sync::LazyLock;

/// Only [`Level::current`] makes one, so a `Level` is proof that the CPU has its instructions.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// With VBMI2: Ice Lake, Zen 4 and later. Earlier CPUs slow their clock for 512-bit work.
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

static BEST: LazyLock<Level> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
        let has_avx512 = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vbmi2");
        return if has_avx512 {
            Level::Avx512
        } else {
            Level::Avx2
        };
    }
    Level::Portable
});

impl Level {
    #[inline]
    pub fn current() -> Self {
        #[cfg(test)]
        if let Some(level) = FORCED.get() {
            return level;
        }
        *BEST
    }
}

/// Runs `work`, which must be inlined to gain anything, with the widest vectors that the CPU has.
#[inline(always)]
pub(super) fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    with_level(
        #[inline(always)]
        |_| work(),
    )
}

/// The same. In each copy of `work` the level is a constant, so a `match` on it costs nothing.
#[inline(always)]
pub(super) fn with_level<R>(work: impl FnOnce(Level) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,popcnt")]
    fn with_avx2<R>(work: impl FnOnce(Level) -> R) -> R {
        work(Level::Avx2)
    }
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi2,popcnt")]
    fn with_avx512<R>(work: impl FnOnce(Level) -> R) -> R {
        work(Level::Avx512)
    }
    match Level::current() {
        Level::Portable => work(Level::Portable),
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the CPU has this level.
        Level::Avx2 => unsafe { with_avx2(work) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the CPU has this level.
        Level::Avx512 => unsafe { with_avx512(work) },
    }
}

#[cfg(test)]
thread_local! {
    static FORCED: std::cell::Cell<Option<Level>> = const { std::cell::Cell::new(None) };
}

/// Runs `check` once at each level that this CPU has.
#[cfg(test)]
pub(crate) fn at_every_level(mut check: impl FnMut()) {
    let levels = [
        Level::Portable,
        #[cfg(target_arch = "x86_64")]
        Level::Avx2,
        #[cfg(target_arch = "x86_64")]
        Level::Avx512,
    ];
    for level in levels.into_iter().filter(|level| *level <= *BEST) {
        FORCED.set(Some(level));
        check();
    }
    FORCED.set(None);
}

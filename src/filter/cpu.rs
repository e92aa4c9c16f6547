//! What the filters ask of the processor: prefetching, and wider instructions where it has them.

/// Probes in flight. Enough to cover a trip to main memory; more only evicts earlier ones.
const DEPTH: usize = 32;

/// The instruction set that a batch runs with. Both give identical results.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instructions {
    Portable,
    /// Only made by [`Instructions::best`], which has checked for it.
    #[cfg(target_arch = "x86_64")]
    Avx2(Detected),
}

#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Detected(());

impl Instructions {
    #[inline]
    pub fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt")
        {
            return Self::Avx2(Detected(()));
        }
        Self::Portable
    }

    /// Runs `work`, which must be marked `#[inline(always)]` to be compiled for each set.
    #[inline(always)]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,bmi2,popcnt")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        match self {
            Self::Portable => work(),
            // SAFETY: a `Detected` exists only if the processor has these features.
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => unsafe { with_avx2(work) },
        }
    }
}

/// Starts loading the cache line of `value`.
#[inline(always)]
pub fn prefetch<T>(value: &T) {
    // SAFETY: a prefetch is a hint with no effect on memory, and SSE is part of x86-64.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast());
    }
    // SAFETY: as above; PRFM is part of AArch64.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) value, options(nostack, readonly));
    }
    let _ = value;
}

/// Calls `start` on each hash and, [`DEPTH`] hashes later, `finish` on its index and result. The
/// memory that `start` prefetches thus arrives while other keys are being hashed.
#[inline(always)]
pub fn pipeline<T: Copy + Default>(
    hashes: impl IntoIterator<Item = u64>,
    start: impl Fn(u64) -> T,
    mut finish: impl FnMut(usize, T),
) {
    let mut ring = [T::default(); DEPTH];
    let mut count = 0;
    for hash in hashes {
        let due = std::mem::replace(&mut ring[count % DEPTH], start(hash));
        if count >= DEPTH {
            finish(count - DEPTH, due);
        }
        count += 1;
    }
    for index in count.saturating_sub(DEPTH)..count {
        finish(index, ring[index % DEPTH]);
    }
}

//! Choosing instructions at run time, so that one binary is fast on new processors and runs on all.
#![allow(unsafe_code)]

/// Runs `work`, which is compiled a second time for processors that have BMI2's cheaper shifts.
/// The results are the same. Only what is inlined gains, so mark the closure `#[inline(always)]`.
#[inline(always)]
pub(crate) fn with_best_instructions<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi1,bmi2")]
        fn with_bmi2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        static HAS_BMI2: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            is_x86_feature_detected!("avx2")
                && is_x86_feature_detected!("bmi1")
                && is_x86_feature_detected!("bmi2")
        });
        if *HAS_BMI2 {
            // SAFETY: the processor has every feature that the function is compiled for.
            return unsafe { with_bmi2(work) };
        }
    }
    with_any(work)
}

/// Kept out of line, so that the caller pays nothing for the copy that it does not run.
#[inline(never)]
fn with_any<T>(work: impl FnOnce() -> T) -> T {
    work()
}

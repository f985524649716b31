//! Huge-page mappings and the prefetch hint.
//!
//! On a filter larger than the cache, each is worth a factor of 1.3 to 2 in lookups.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock};

use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};

/// From this size, faulting pages in and handing them back takes milliseconds, so a thread does it.
const SLOW_BYTES: usize = 32 << 20;

const HUGE_PAGE: usize = 2 << 20;

/// Each thread that is faulting a mapping in holds a reference.
static FAULTING_IN: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

/// While this holds, one write to a new array may wait a millisecond for its huge page.
#[cfg(feature = "server")]
#[inline]
pub fn is_faulting_in() -> bool {
    Arc::strong_count(&FAULTING_IN) > 1
}

/// Zeroed words mapped straight from the kernel.
pub struct Mapping {
    map: Arc<MmapRaw>,
    /// The thread that faults the pages in stops when this is dropped.
    is_wanted: Arc<()>,
}

impl Mapping {
    pub fn zeroed(words: usize) -> Option<Self> {
        let map = MmapOptions::new().len(words.checked_mul(8)?).map_anon().ok()?;
        let mapping = Self { map: Arc::new(map.into()), is_wanted: Arc::default() };
        #[cfg(target_os = "linux")]
        mapping.fault_in_huge_pages();
        Some(mapping)
    }

    /// Only hints: a kernel that refuses them gives small pages on first touch.
    #[cfg(target_os = "linux")]
    fn fault_in_huge_pages(&self) {
        let _ = self.map.advise(memmap2::Advice::HugePage);
        let len = self.map.len();
        let map = Arc::downgrade(&self.map);
        if len >= SLOW_BYTES {
            let at_work = Arc::clone(&FAULTING_IN);
            let is_wanted = Arc::downgrade(&self.is_wanted);
            in_background("prefault", move || {
                let _at_work = at_work;
                in_steps(len, |at, step| {
                    is_wanted.upgrade()?;
                    map.upgrade()?.advise_range(memmap2::Advice::PopulateWrite, at, step).ok()
                });
            });
        }
    }

    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is private, page-aligned, zero-initialised, a whole number of words
        // long and alive as long as `self`. It is only ever read or written through these atomics.
        unsafe { std::slice::from_raw_parts(self.map.as_mut_ptr().cast(), self.map.len() / 8) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.map.len() >= SLOW_BYTES {
            let map = Arc::clone(&self.map);
            // Whichever reference is last unmaps it, by then with no pages left to free.
            in_background("unmap", move || {
                // SAFETY: `words` borrows the `Mapping`, which is being dropped, so nothing reads these.
                in_steps(map.len(), |at, step| unsafe {
                    map.unchecked_advise_range(UncheckedAdvice::DontNeed, at, step).ok()
                });
            });
        }
    }
}

fn in_background(name: &str, work: impl FnOnce() + Send + 'static) {
    let _ = std::thread::Builder::new().name(name.into()).spawn(work);
}

/// The kernel keeps the core for a whole call, so between huge pages a waiting worker gets a turn.
fn in_steps(len: usize, step: impl Fn(usize, usize) -> Option<()>) {
    (0..len).step_by(HUGE_PAGE).try_for_each(|at| {
        std::thread::yield_now();
        step(at, HUGE_PAGE.min(len - at))
    });
}

/// Asks the processor to start loading the cache line at `address`.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults and has no effect a program can see; SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults and has no effect a program can see.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly));
    }
    let _ = address;
}

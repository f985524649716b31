//! Keeps writes from using up the address space that `ulimit` allows, since a failed allocation
//! ends the process.
//!
//! `maxmemory` cannot do that alone: the gaps that small values leave are of no use to larger ones.
//! So writes look now and then at how much is left, and are refused when that is too little.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mimalloc::{option_set, sys};

use crate::config::AddressSpace;

/// What must be left for buffers, threads, snapshots, and the writes until the next look.
const SPARE_BYTES: usize = 32 << 20;
const BYTES_BETWEEN_LOOKS: usize = 1 << 20;
/// The allocator takes address space in arenas of at least this size, and never gives one back.
const SMALLEST_ARENA: usize = 32 << 20;
/// Under a limit, a larger allocation is mapped by itself, so that freeing it gives the space back.
const LARGEST_IN_ARENA_KIB: std::ffi::c_long = 8 << 10;

pub(super) struct Headroom {
    is_limited: bool,
    /// What writes have asked for since a look last found enough.
    unseen_bytes: Box<AtomicUsize>,
}

impl Headroom {
    pub fn of_process() -> Self {
        let is_limited = AddressSpace::now().is_some();
        if is_limited {
            option_set(sys::mi_option_arena_max_object_size, LARGEST_IN_ARENA_KIB);
        }
        Self { is_limited, unseen_bytes: Box::default() }
    }

    #[inline]
    pub fn is_limited(&self) -> bool {
        self.is_limited
    }

    /// For a write that allocates `bytes` in small parts, or in a way that can fail safely.
    #[inline]
    pub fn admits(&self, bytes: usize) -> bool {
        !self.is_limited || self.admits_under_limit(bytes.min(BYTES_BETWEEN_LOOKS))
    }

    /// For a write that cannot go back once it has begun to allocate `bytes`.
    #[inline]
    pub fn fits(&self, bytes: usize) -> bool {
        bytes < BYTES_BETWEEN_LOOKS || self.left() >= bytes + SPARE_BYTES
    }

    pub fn is_used_up(&self) -> bool {
        self.left() < SPARE_BYTES
    }

    /// A pass of compaction that begins now must stop if less than this is left. It may take a
    /// little of the spare, since it is what makes room again.
    pub fn floor_for_compaction(&self) -> usize {
        self.left().saturating_sub(BYTES_BETWEEN_LOOKS).clamp(SPARE_BYTES / 2, SPARE_BYTES)
    }

    pub fn left(&self) -> usize {
        let Some(space) = self.is_limited.then(AddressSpace::now).flatten() else {
            return usize::MAX;
        };
        keep_arenas_out_of_spare(space);
        space.left
    }

    #[cold]
    fn admits_under_limit(&self, bytes: usize) -> bool {
        if self.unseen_bytes.fetch_add(bytes, Relaxed) + bytes < BYTES_BETWEEN_LOOKS {
            return true;
        }
        let has_room = !self.is_used_up();
        if has_room {
            self.unseen_bytes.store(0, Relaxed);
        }
        has_room
    }
}

/// An arena that reached into the spare would leave writes refused for good. Without new arenas
/// the allocator maps single pages, which go back as they are freed.
fn keep_arenas_out_of_spare(space: AddressSpace) {
    let room = space.left.saturating_sub(SPARE_BYTES + SPARE_BYTES / 2);
    // Left alone, arenas grow to as much as a quarter of what has been taken.
    if room < SMALLEST_ARENA.max(space.used / 4) {
        // A size of 1 is rounded up to the smallest, and 0 means none.
        option_set(sys::mi_option_arena_reserve, (room >= SMALLEST_ARENA).into());
    }
}

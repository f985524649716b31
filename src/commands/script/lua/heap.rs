//! A state's allocator and instruction hook, which hold a script to its memory and its time.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error, realloc};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::{NonNull, null_mut};

use mlua::ffi::{self, lua_Debug, lua_State};

use super::Host;

/// A script has this much without asking, and asks for at least this much at a time.
const GRANT_BYTES: usize = 1 << 20;
/// One instruction, such as a comparison or a call of `upper`, can work through the whole heap. So
/// the larger the heap is, the fewer instructions run between two looks at the clock.
const BYTES_BETWEEN_CHECKS: usize = 64 << 20;
const FEWEST_INSTRUCTIONS: usize = 4;
const MOST_INSTRUCTIONS: usize = 128;
/// That of a double and of a pointer, which is the most that Lua needs.
const ALIGNMENT: usize = 8;

#[derive(Default)]
pub struct Heap {
    pub state: Cell<*mut lua_State>,
    /// Present while Lua's own code runs, under a protected call.
    pub host: Cell<Option<NonNull<dyn Host>>>,
    pub used: Cell<usize>,
    allowed: Cell<usize>,
    /// The values that Rust code has made or visited, which no instruction counts.
    pub steps: Cell<usize>,
    pub failed_line: Cell<Option<c_int>>,
}

impl Heap {
    /// `state` must be that of a [`Lua`](super::Lua) which outlives the result.
    #[inline]
    pub unsafe fn of<'a>(state: *mut lua_State) -> &'a Self {
        let mut heap = null_mut();
        // SAFETY: `Lua::new` gave the state its heap as the allocator's argument.
        unsafe {
            ffi::lua_getallocf(state, &mut heap);
            &*heap.cast()
        }
    }

    pub fn begin(&self) {
        self.allowed.set(self.used.get() + GRANT_BYTES);
        self.steps.set(0);
        self.failed_line.set(None);
        self.pace_checks(0);
    }

    /// Whether the heap may grow by `bytes`.
    #[inline]
    pub fn admits(&self, bytes: usize, host: &mut dyn Host) -> bool {
        self.used.get().saturating_add(bytes) <= self.allowed.get() || self.extend(bytes, host)
    }

    #[cold]
    fn extend(&self, bytes: usize, host: &mut dyn Host) -> bool {
        let lacking = self.used.get().saturating_add(bytes) - self.allowed.get();
        let wanted = lacking.max(GRANT_BYTES);
        if self.must_stop(host) || !host.grant(wanted) {
            return false;
        }
        self.allowed.set(self.allowed.get() + wanted);
        self.pace_checks(bytes);
        true
    }

    /// Once it must, every instruction raises an error, so that `pcall` cannot keep a script alive.
    pub fn must_stop(&self, host: &mut dyn Host) -> bool {
        let must_stop = host.must_stop();
        if must_stop {
            self.check_every(1);
        }
        must_stop
    }

    fn pace_checks(&self, coming_bytes: usize) {
        let instructions = BYTES_BETWEEN_CHECKS / (self.used.get() + coming_bytes);
        self.check_every(instructions.clamp(FEWEST_INSTRUCTIONS, MOST_INSTRUCTIONS));
    }

    fn check_every(&self, instructions: usize) {
        // SAFETY: it only sets fields of the state, and Lua allows that at any moment.
        unsafe {
            ffi::lua_sethook(
                self.state.get(),
                Some(check),
                ffi::LUA_MASKCOUNT,
                instructions as c_int,
            )
        };
    }
}

unsafe extern "C-unwind" fn check(state: *mut lua_State, _: *mut lua_Debug) {
    // SAFETY: while the heap has the host, nothing else uses it. A hook has room to push, and this
    // frame owns nothing when `lua_error` leaves it.
    unsafe {
        let heap = Heap::of(state);
        if heap.host.get().is_some_and(|mut host| heap.must_stop(host.as_mut())) {
            ffi::lua_pushnil(state);
            ffi::lua_error(state);
        }
    }
}

pub unsafe extern "C" fn allocate(
    heap: *mut c_void,
    block: *mut c_void,
    old_size: usize,
    size: usize,
) -> *mut c_void {
    // SAFETY: Lua passes the heap that it was given, and a block from here with its size, or null
    // and 0. While the heap has the host, nothing else uses it. No size that is admitted, or is
    // that of a Rust slice, is too large for a layout.
    unsafe {
        let heap = &*heap.cast::<Heap>();
        let layout = |size| Layout::from_size_align_unchecked(size, ALIGNMENT);
        if size == 0 {
            if !block.is_null() {
                dealloc(block.cast(), layout(old_size));
                heap.used.set(heap.used.get() - old_size);
            }
            return null_mut();
        }
        let host = heap.host.get().filter(|_| size > old_size);
        if host.is_some_and(|mut host| !heap.admits(size - old_size, host.as_mut())) {
            return null_mut();
        }
        let moved = if block.is_null() {
            alloc(layout(size))
        } else {
            realloc(block.cast(), layout(old_size), size)
        };
        if !moved.is_null() {
            heap.used.set(heap.used.get() + size - old_size);
        } else if host.is_none() {
            handle_alloc_error(layout(size));
        }
        moved.cast()
    }
}

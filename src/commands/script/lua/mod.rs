//! Lua 5.1 through its C interface. A general binding protects every step with `setjmp` and keeps
//! every value in a registry, which costs several times as much as the commands that a guard runs.
//!
//! Lua raises errors by `longjmp`, which must not cross Rust code that owns anything. It cannot:
//!
//! - Lua code runs only inside [`Stack::call`] and [`Stack::load`], which catch its errors.
//! - The other operations of a [`Stack`] ask no metatable and check their operands, so only a
//!   refused allocation could raise. The allocator refuses only while it has the [`Host`], which
//!   is while no Rust code is running. A `Stack` asks for memory itself, and returns an error.
//! - A [`Native`] returns its error, which is raised after all that it owned has been dropped.

#![allow(unsafe_code)]

mod heap;
mod stack;

use std::borrow::Cow;
use std::ffi::{CStr, c_int};
use std::ptr::NonNull;

use mlua::ffi::{self, lua_Debug, lua_State};

use crate::resp::Args;
use heap::Heap;
pub use stack::{Stack, Value};

/// The name under which users' scripts are loaded.
pub const USER_SCRIPT: &CStr = c"@user_script";

/// The server, as a running script reaches it.
pub trait Host {
    /// Runs a command, and adds its reply or error to `reply` in RESP.
    fn call(&mut self, args: Args, reply: &mut Vec<u8>);

    fn is_resp3(&self) -> bool;

    fn set_resp3(&mut self, resp3: bool);

    /// Called now and then. Once it has returned true, it always does.
    fn must_stop(&mut self) -> bool;

    /// Whether the script may take `bytes` more, until it ends.
    fn grant(&mut self, bytes: usize) -> bool;
}

/// Why a [`Native`] failed.
pub enum Raised {
    Message(Cow<'static, str>),
    /// An argument's number, and what is wrong with it.
    Argument(usize, Cow<'static, str>),
    /// The error is the value on top of the stack.
    Top,
}

impl Raised {
    pub const NO_MEMORY: Self = Self::Message(Cow::Borrowed("not enough memory"));

    pub fn because(message: impl Into<Cow<'static, str>>) -> Self {
        Self::Message(message.into())
    }
}

pub type Outcome<T = ()> = Result<T, Raised>;

/// A function that scripts can call. It pushes its results, and returns how many they are.
pub type Native = fn(&mut Stack) -> Outcome<usize>;

/// A Lua state with the base, string, table and math libraries.
pub struct Lua {
    state: *mut lua_State,
    heap: NonNull<Heap>,
}

impl Lua {
    /// Where the bottom of the stack keeps [`note_line`].
    const HANDLER: c_int = 1;

    pub fn new() -> Self {
        let heap = NonNull::from(Box::leak(Box::<Heap>::default()));
        // SAFETY: the heap lives until `drop` has closed the state. Without a host no allocation is
        // refused, so the state is not null and opening a library cannot raise.
        unsafe {
            let state = ffi::lua_newstate(heap::allocate, heap.as_ptr().cast());
            heap.as_ref().state.set(state);
            for open in
                [ffi::luaopen_base, ffi::luaopen_string, ffi::luaopen_table, ffi::luaopen_math]
            {
                ffi::lua_pushcfunction(state, open);
                ffi::lua_call(state, 0, 0);
            }
            ffi::lua_pushcfunction(state, note_line);
            Self { state, heap }
        }
    }

    fn heap(&self) -> &Heap {
        // SAFETY: it lives as long as `self`, and is only ever shared.
        unsafe { self.heap.as_ref() }
    }

    pub fn used_bytes(&self) -> usize {
        self.heap().used.get()
    }

    /// Empties the stack. The heap may grow a little from here before the host is asked.
    pub fn begin(&mut self) {
        // SAFETY: no `Stack` is alive, so nothing refers to what is dropped.
        unsafe { ffi::lua_settop(self.state, Self::HANDLER) };
        self.heap().begin();
    }

    pub fn stack<'a>(&'a mut self, host: &'a mut dyn Host) -> Stack<'a> {
        let state = self.state;
        Stack {
            state,
            heap: self.heap(),
            host,
            arguments: 0,
            floor: Self::HANDLER,
            handler: Self::HANDLER,
        }
    }

    /// The line of the user's script at which the last call failed, if that is known.
    pub fn failed_line(&self) -> Option<c_int> {
        self.heap().failed_line.get()
    }
}

impl Drop for Lua {
    fn drop(&mut self) {
        // SAFETY: both were made in `new`, and the state is the heap's last user.
        unsafe {
            ffi::lua_close(self.state);
            drop(Box::from_raw(self.heap.as_ptr()));
        }
    }
}

/// The message handler of every call: it notes where the script was, and leaves the error alone.
unsafe extern "C-unwind" fn note_line(state: *mut lua_State) -> c_int {
    // SAFETY: Lua fills in the record, whose `source` is then a C string. Nothing here raises.
    unsafe {
        let mut frame: lua_Debug = std::mem::zeroed();
        // The sandbox's own functions are never nested deeper than this.
        for level in 0..16 {
            if ffi::lua_getstack(state, level, &mut frame) != 0
                && ffi::lua_getinfo(state, c"Sl".as_ptr(), &mut frame) != 0
                && CStr::from_ptr(frame.source) == USER_SCRIPT
            {
                Heap::of(state).failed_line.set(Some(frame.currentline));
                break;
            }
        }
    }
    1
}

/// What Lua calls for every [`Native`], which is its upvalue.
unsafe extern "C-unwind" fn call_native(state: *mut lua_State) -> c_int {
    // SAFETY: only `Stack::push_native` makes this closure, and scripts cannot reach upvalues. Lua
    // code runs only while the heap has the host, which is taken from it for as long as we use it.
    // When `lua_error` leaves this frame, the frame owns nothing.
    unsafe {
        let native: Native =
            std::mem::transmute(ffi::lua_touserdata(state, ffi::lua_upvalueindex(1)));
        let heap = Heap::of(state);
        let mut host = heap.host.take().expect("Lua code runs only with a host");
        let arguments = ffi::lua_gettop(state);
        let mut stack =
            Stack { state, heap, host: host.as_mut(), arguments, floor: arguments, handler: 0 };
        let results = native(&mut stack).map_err(|raised| push_error(state, raised));
        heap.host.set(Some(host));
        match results {
            Ok(count) => count as c_int,
            Err(()) => ffi::lua_error(state),
        }
    }
}

/// Words an error as Lua's own libraries do. Call it in a native's frame, while the heap has no host.
#[cold]
unsafe fn push_error(state: *mut lua_State, raised: Raised) {
    // SAFETY: level 0 is the native itself, and an emptied frame has room for two values.
    unsafe {
        let message = match raised {
            Raised::Top => return,
            Raised::Message(message) => message,
            Raised::Argument(number, cause) => {
                let mut frame: lua_Debug = std::mem::zeroed();
                ffi::lua_getstack(state, 0, &mut frame);
                ffi::lua_getinfo(state, c"n".as_ptr(), &mut frame);
                let name = if frame.name.is_null() { c"?" } else { CStr::from_ptr(frame.name) };
                format!("bad argument #{number} to '{}' ({cause})", name.to_string_lossy()).into()
            }
        };
        ffi::lua_settop(state, 0);
        ffi::luaL_where(state, 1);
        ffi::lua_pushlstring_(state, message.as_ptr().cast(), message.len());
        ffi::lua_concat(state, 2);
    }
}

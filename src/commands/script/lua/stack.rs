//! The values that Rust and Lua pass to each other.
//!
//! What makes each `unsafe` block here sound: an index is used only once it is known to be on the
//! stack, a table operation only on a table, and a push only after `make_room`. A string's bytes
//! stay where they are while the string is on the stack, and arguments are never popped.

use std::ffi::{CStr, c_int};
use std::ptr::{NonNull, null_mut};

use mlua::ffi::{self, lua_State};

use super::heap::Heap;
use super::{Host, Native, Outcome, Raised, call_native};

const STEPS_BETWEEN_CHECKS: usize = 1024;
/// Text of this length costs about as much as one more value.
const BYTES_PER_STEP: usize = 256;
const BYTES_PER_ITEM: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Nil,
    Boolean(bool),
    Number(f64),
    Text(&'a [u8]),
    Table,
    Function,
    /// `cjson.null`, which is the only userdata that a script can get.
    Null,
}

impl Value<'_> {
    pub fn type_name(self) -> &'static str {
        match self {
            Self::Nil => "nil",
            Self::Boolean(_) => "boolean",
            Self::Number(_) => "number",
            Self::Text(_) => "string",
            Self::Table => "table",
            Self::Function => "function",
            Self::Null => "userdata",
        }
    }
}

pub struct Stack<'a> {
    pub(super) state: *mut lua_State,
    pub(super) heap: &'a Heap,
    pub host: &'a mut dyn Host,
    pub(super) arguments: c_int,
    /// The values up to this index may be read, but not popped.
    pub(super) floor: c_int,
    /// The index of the message handler for calls, or 0.
    pub(super) handler: c_int,
}

/// A native's arguments, which count from 1.
impl<'a> Stack<'a> {
    #[inline]
    pub fn arguments(&self) -> usize {
        self.arguments as usize
    }

    #[inline]
    fn index_of(&self, number: usize) -> Option<c_int> {
        (1..=self.arguments()).contains(&number).then_some(number as c_int)
    }

    #[inline]
    pub fn argument(&self, number: usize) -> Value<'a> {
        self.index_of(number).map_or(Value::Nil, |index| unsafe { self.value_at(index) })
    }

    /// A number, or a string that reads as one.
    pub fn number_argument(&mut self, number: usize) -> Outcome<f64> {
        match self.argument(number) {
            Value::Number(value) => Ok(value),
            Value::Text(text) if unsafe { ffi::lua_isnumber(self.state, number as c_int) } != 0 => {
                self.count_work(text.len())?;
                Ok(unsafe { ffi::lua_tonumber(self.state, number as c_int) })
            }
            _ => Err(self.wrong_type(number, "number")),
        }
    }

    /// A string, or a number, which becomes one.
    pub fn text_argument(&mut self, number: usize) -> Outcome<&'a [u8]> {
        let (Value::Text(_) | Value::Number(_)) = self.argument(number) else {
            return Err(self.wrong_type(number, "string"));
        };
        let text = unsafe { self.text_at(number as c_int) };
        self.count_work(text.len())?;
        Ok(text)
    }

    fn wrong_type(&self, number: usize, wanted: &str) -> Raised {
        let given = self.index_of(number).map_or("no value", |_| self.argument(number).type_name());
        Raised::Argument(number, format!("{wanted} expected, got {given}").into())
    }

    pub fn push_argument(&mut self, number: usize) -> Outcome {
        let Some(index) = self.index_of(number) else { return self.push(Value::Nil) };
        self.make_room(0)?;
        unsafe { ffi::lua_pushvalue(self.state, index) };
        Ok(())
    }
}

/// The limits.
impl Stack<'_> {
    /// Counts a value of `bytes` towards the next look at the clock.
    #[inline]
    pub fn count_work(&mut self, bytes: usize) -> Outcome {
        let steps = self.heap.steps.get() + 1 + bytes / BYTES_PER_STEP;
        self.heap.steps.set(steps % STEPS_BETWEEN_CHECKS);
        if steps < STEPS_BETWEEN_CHECKS { Ok(()) } else { self.check_time() }
    }

    pub fn check_time(&mut self) -> Outcome {
        if self.heap.must_stop(self.host) {
            Err(Raised::because("the script was stopped"))
        } else {
            Ok(())
        }
    }

    /// Call it before a buffer of Rust's grows to `bytes` for the script.
    #[inline]
    pub fn admit(&mut self, bytes: usize) -> Outcome {
        if self.heap.admits(bytes, self.host) { Ok(()) } else { Err(Raised::NO_MEMORY) }
    }

    /// For one more value, of `bytes`.
    #[inline]
    fn make_room(&mut self, bytes: usize) -> Outcome {
        self.count_work(bytes)?;
        self.admit(bytes)?;
        match unsafe { ffi::lua_checkstack(self.state, 1) } {
            0 => Err(Raised::because("stack overflow")),
            _ => Ok(()),
        }
    }
}

/// The top of the stack.
impl Stack<'_> {
    #[inline]
    unsafe fn text_at<'v>(&self, index: c_int) -> &'v [u8] {
        let mut len = 0;
        unsafe {
            let start = ffi::lua_tolstring(self.state, index, &mut len);
            std::slice::from_raw_parts(start.cast(), len)
        }
    }

    #[inline]
    unsafe fn value_at<'v>(&self, index: c_int) -> Value<'v> {
        unsafe {
            match ffi::lua_type(self.state, index) {
                ffi::LUA_TSTRING => Value::Text(self.text_at(index)),
                ffi::LUA_TNUMBER => Value::Number(ffi::lua_tonumber(self.state, index)),
                ffi::LUA_TBOOLEAN => Value::Boolean(ffi::lua_toboolean(self.state, index) != 0),
                ffi::LUA_TTABLE => Value::Table,
                ffi::LUA_TFUNCTION => Value::Function,
                ffi::LUA_TLIGHTUSERDATA => Value::Null,
                _ => Value::Nil,
            }
        }
    }

    #[inline]
    fn height(&self) -> c_int {
        unsafe { ffi::lua_gettop(self.state) }
    }

    /// Checks that `popped` values may be popped, and that a table lies under them.
    #[inline]
    fn expect_table_under(&self, popped: c_int) {
        let index = self.height() - popped;
        assert!(
            index >= self.floor.max(1)
                && unsafe { ffi::lua_type(self.state, index) } == ffi::LUA_TTABLE
        );
    }

    #[inline]
    fn expect_poppable(&self, count: c_int) {
        assert!(self.height() - count >= self.floor);
    }

    /// The value that has `depth` others above it.
    #[inline]
    pub fn peek(&self, depth: u8) -> Value<'_> {
        let index = self.height() - c_int::from(depth);
        assert!(index > 0);
        unsafe { self.value_at(index) }
    }

    #[inline]
    pub fn pop(&mut self) {
        self.expect_poppable(1);
        unsafe { ffi::lua_pop(self.state, 1) };
    }

    /// A table is pushed new and empty, and a function as nil.
    #[inline]
    pub fn push(&mut self, value: Value) -> Outcome {
        self.make_room(if let Value::Text(text) = value { text.len() } else { 0 })?;
        unsafe {
            match value {
                Value::Nil | Value::Function => ffi::lua_pushnil(self.state),
                Value::Boolean(value) => ffi::lua_pushboolean(self.state, value.into()),
                Value::Number(value) => ffi::lua_pushnumber(self.state, value),
                Value::Text(text) => {
                    ffi::lua_pushlstring_(self.state, text.as_ptr().cast(), text.len())
                }
                Value::Table => ffi::lua_createtable(self.state, 0, 0),
                Value::Null => ffi::lua_pushlightuserdata(self.state, null_mut()),
            }
        }
        Ok(())
    }

    /// Pushes again the value that has `depth` others above it.
    pub fn push_copy(&mut self, depth: u8) -> Outcome {
        self.peek(depth);
        self.make_room(0)?;
        unsafe { ffi::lua_pushvalue(self.state, -1 - c_int::from(depth)) };
        Ok(())
    }

    pub fn push_native(&mut self, native: Native) -> Outcome {
        self.make_room(0)?;
        unsafe {
            ffi::lua_pushlightuserdata(self.state, native as *mut _);
            ffi::lua_pushcclosure(self.state, call_native, 1);
        }
        Ok(())
    }

    /// Pops a value into a slot that outlasts the stack.
    pub fn keep(&mut self, slot: u16) {
        self.expect_poppable(1);
        unsafe { ffi::lua_rawseti_(self.state, ffi::LUA_REGISTRYINDEX, slot.into()) };
    }

    #[inline]
    pub fn push_kept(&mut self, slot: u16) -> Outcome {
        self.make_room(0)?;
        unsafe { ffi::lua_rawgeti_(self.state, ffi::LUA_REGISTRYINDEX, slot.into()) };
        Ok(())
    }
}

/// Tables, whose metatables are never asked.
impl Stack<'_> {
    /// Pushes a list of `len` items, each of which `push_item` pushes, given its place from 0.
    #[inline]
    pub fn push_list(
        &mut self,
        len: usize,
        mut push_item: impl FnMut(&mut Self, usize) -> Outcome,
    ) -> Outcome {
        self.make_room(len.saturating_mul(BYTES_PER_ITEM))?;
        unsafe { ffi::lua_createtable(self.state, len as c_int, 0) };
        for at in 0..len {
            push_item(self, at)?;
            self.set_item(at + 1);
        }
        Ok(())
    }

    /// Pops a value into the table under it.
    #[inline]
    pub fn set_item(&mut self, position: usize) {
        self.expect_table_under(1);
        unsafe { ffi::lua_rawseti_(self.state, -2, position as c_int) };
    }

    /// Pops a key and a value into the table under them.
    #[inline]
    pub fn set_pair(&mut self) -> Outcome {
        self.expect_table_under(2);
        match unsafe { self.value_at(-2) } {
            Value::Nil => return Err(Raised::because("table index is nil")),
            Value::Number(key) if key.is_nan() => {
                return Err(Raised::because("table index is NaN"));
            }
            _ => unsafe { ffi::lua_rawset(self.state, -3) },
        }
        Ok(())
    }

    /// Gives the table on top a field, whose value `push_value` pushes.
    pub fn set_field(
        &mut self,
        name: &str,
        push_value: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome {
        self.push(Value::Text(name.as_bytes()))?;
        push_value(self)?;
        self.set_pair()
    }

    /// Pushes an item of the table on top.
    pub fn push_item(&mut self, position: usize) -> Outcome {
        self.expect_table_under(0);
        self.make_room(0)?;
        unsafe { ffi::lua_rawgeti_(self.state, -1, position as c_int) };
        Ok(())
    }

    /// Pushes a field of the table on top.
    pub fn push_field(&mut self, name: &str) -> Outcome {
        self.expect_table_under(0);
        self.push(Value::Text(name.as_bytes()))?;
        unsafe { ffi::lua_rawget_(self.state, -2) };
        Ok(())
    }

    /// Visits the table on top in Lua's order, with each key and then its value on top, until
    /// `visit` returns false. Returns whether it never did. `visit` must not add to the table.
    pub fn all_pairs(
        &mut self,
        mut visit: impl FnMut(&mut Self) -> Outcome<bool>,
    ) -> Outcome<bool> {
        self.expect_table_under(0);
        let table = self.height();
        self.push(Value::Nil)?;
        loop {
            self.make_room(0)?;
            if unsafe { ffi::lua_next(self.state, table) } == 0 {
                return Ok(true);
            }
            let floor = std::mem::replace(&mut self.floor, table + 2);
            let goes_on = visit(self);
            self.floor = floor;
            if !goes_on? {
                unsafe { ffi::lua_settop(self.state, table) };
                return Ok(false);
            }
            unsafe { ffi::lua_settop(self.state, table + 1) };
        }
    }
}

/// Running Lua code. Each leaves its error on top if it fails.
impl Stack<'_> {
    #[inline]
    fn protected(&mut self, run: impl FnOnce(*mut lua_State) -> c_int) -> Outcome {
        let host = NonNull::from(&mut *self.host);
        // SAFETY: this only forgets the lifetime, and the pointer is taken back before that ends.
        let host =
            unsafe { std::mem::transmute::<NonNull<dyn Host + '_>, NonNull<dyn Host>>(host) };
        self.heap.host.set(Some(host));
        let status = run(self.state);
        self.heap.host.set(None);
        if status == ffi::LUA_OK { Ok(()) } else { Err(Raised::Top) }
    }

    /// Compiles source text, and pushes it as a function.
    pub fn load(&mut self, source: &[u8], name: &CStr) -> Outcome {
        // Lua 5.1 does not verify bytecode, which could therefore do anything.
        if source.starts_with(&ffi::LUA_SIGNATURE[..1]) {
            return Err(Raised::because("bytecode is not allowed"));
        }
        self.make_room(0)?;
        self.protected(|state| unsafe {
            ffi::luaL_loadbuffer(state, source.as_ptr().cast(), source.len(), name.as_ptr())
        })
    }

    /// Pops a table, which becomes the globals of the function under it.
    pub fn set_environment(&mut self) {
        self.expect_poppable(2);
        self.expect_table_under(0);
        unsafe { ffi::lua_setfenv(self.state, -2) };
    }

    /// Pops a function and its arguments, and pushes its first result.
    #[inline]
    pub fn call(&mut self, arguments: u8) -> Outcome {
        self.expect_poppable(c_int::from(arguments) + 1);
        let handler = self.handler;
        self.protected(|state| unsafe { ffi::lua_pcall(state, arguments.into(), 1, handler) })
    }
}

//! A thread's Lua state, with the scripts that it has compiled.

use std::cell::RefCell;

use ahash::AHashMap;

use super::header::Header;
use super::lua::{Host, Lua, Outcome, Raised, Stack, USER_SCRIPT, Value};
use super::{convert, library, reach};
use crate::engine::error::{Error, Result};
use crate::engine::table::Table;
use crate::node::Sha;
use crate::resp::{Args, Reply};

const MOST_COMPILED: usize = 1000;
/// A state that holds more than this after a script is dropped, so that idle threads hold little.
const KEPT_BYTES: usize = 8 << 20;
const LONGEST_ERROR: usize = 4096;
/// Goes before a script, on its first line, since locals are much quicker than read-only globals.
const PROLOGUE: &[u8] = b"local redis, KEYS, ARGV = redis, KEYS, ARGV;";

// The state's slots.
/// The globals as scripts see them, read-only.
const ENVIRONMENT: u16 = 1;
/// The table behind that.
const GLOBALS: u16 = 2;
const FIRST_SCRIPT: u16 = 3;

#[derive(Clone, Copy)]
pub struct Compiled {
    pub sha: Sha,
    pub header: Option<Header>,
    /// It touches no keys but those in `KEYS`.
    pub is_confined: bool,
    slot: u16,
}

pub struct Engine {
    lua: Lua,
    compiled: AHashMap<Sha, Compiled>,
    /// Of the server's cache, when `compiled` last agreed with it.
    generation: u64,
}

impl Engine {
    /// `generation` is that of the server's cache of scripts.
    #[inline]
    pub fn with<H: Host, T>(
        generation: u64,
        host: &mut H,
        work: impl FnOnce(&mut Self, &mut H) -> Result<T>,
    ) -> Result<T> {
        thread_local!(static ENGINE: RefCell<Option<Engine>> = const { RefCell::new(None) });
        ENGINE.with_borrow_mut(|slot| {
            let engine = match slot {
                Some(engine) => engine,
                None => slot.insert(Self::new(host)?),
            };
            if engine.generation != generation || engine.compiled.len() >= MOST_COMPILED {
                engine.compiled.clear();
                engine.generation = generation;
            }
            engine.lua.begin();
            let outcome = work(engine, host);
            if engine.lua.used_bytes() > KEPT_BYTES {
                *slot = None;
            }
            outcome
        })
    }

    #[cold]
    fn new(host: &mut dyn Host) -> Result<Self> {
        let mut lua = Lua::new();
        lua.begin();
        let stack = &mut lua.stack(host);
        build_sandbox(stack).map_err(|raised| error_text(stack, raised))?;
        Ok(Self { lua, compiled: AHashMap::new(), generation: 0 })
    }

    #[inline]
    pub fn find(&self, sha: &Sha) -> Option<Compiled> {
        self.compiled.get(sha).copied()
    }

    pub fn compile(
        &mut self,
        sha: Sha,
        source: &[u8],
        commands: &Table,
        host: &mut dyn Host,
    ) -> Result<Compiled> {
        let (header, code) = Header::split(source)?;
        let stack = &mut self.lua.stack(host);
        // The prologue can take a script past Lua's limit on locals, and must not show in an error.
        let loaded = stack
            .load(&[PROLOGUE, code].concat(), USER_SCRIPT)
            .or_else(|_| stack.load(code, USER_SCRIPT));
        if let Err(raised) = loaded.and_then(|()| stack.push_kept(ENVIRONMENT)) {
            return Err(format!(
                "ERR Error compiling script (new function): {}",
                message(stack, raised)
            )
            .into());
        }
        stack.set_environment();
        let slot = FIRST_SCRIPT + self.compiled.len() as u16;
        stack.keep(slot);
        let script =
            Compiled { sha, header, is_confined: reach::is_confined(code, commands), slot };
        self.compiled.insert(sha, script);
        Ok(script)
    }

    /// Leaves the result for [`write_result`](Self::write_result).
    #[inline]
    pub fn run(
        &mut self,
        script: &Compiled,
        keys: Args,
        arguments: Args,
        host: &mut dyn Host,
    ) -> Result {
        let stack = &mut self.lua.stack(host);
        let Err(raised) = call(stack, script.slot, keys, arguments) else { return Ok(()) };
        let text = error_text(stack, raised);
        let sha = String::from_utf8_lossy(&script.sha);
        Err(Error::from(match self.lua.failed_line() {
            Some(line) => format!("{text} script: {sha}, on @user_script:{line}."),
            None => format!("{text} script: {sha}"),
        }))
    }

    #[inline]
    pub fn write_result(&mut self, reply: &mut Reply, host: &mut dyn Host) -> Result {
        let stack = &mut self.lua.stack(host);
        convert::write_reply(stack, reply).map_err(|raised| error_text(stack, raised).into())
    }
}

fn build_sandbox(stack: &mut Stack) -> Outcome {
    stack.load(include_bytes!("patterns.lua"), c"=patterns")?;
    stack.call(0)?;
    stack.load(include_bytes!("sandbox.lua"), c"=sandbox")?;
    library::push_all(stack)?;
    stack.call(1)?;
    stack.push_field("_G")?;
    stack.keep(ENVIRONMENT);
    stack.keep(GLOBALS);
    Ok(())
}

#[inline]
fn call(stack: &mut Stack, slot: u16, keys: Args, arguments: Args) -> Outcome {
    stack.push_kept(GLOBALS)?;
    for (name, list) in [("KEYS", keys), ("ARGV", arguments)] {
        stack.set_field(name, |stack| {
            stack.push_list(list.len(), |stack, at| stack.push(Value::Text(list.at(at))))
        })?;
    }
    stack.push_kept(slot)?;
    stack.call(0)
}

fn shortened(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(LONGEST_ERROR)]).into()
}

fn message(stack: &Stack, raised: Raised) -> String {
    match (raised, stack.peek(0)) {
        (Raised::Message(text) | Raised::Argument(_, text), _) => text.into(),
        (Raised::Top, Value::Text(text)) => shortened(text),
        (Raised::Top, Value::Number(number)) => number.to_string(),
        (Raised::Top, Value::Boolean(value)) => value.to_string(),
        (Raised::Top, other) => other.type_name().into(),
    }
}

/// The error reply, with its code.
#[cold]
fn error_text(stack: &mut Stack, raised: Raised) -> String {
    if !matches!((&raised, stack.peek(0)), (Raised::Top, Value::Table)) {
        return format!("ERR {}", message(stack, raised));
    }
    match (stack.push_field("err"), stack.peek(0)) {
        (Ok(()), Value::Text(text)) => shortened(text),
        _ => "ERR unknown error".into(),
    }
}

//! A thread's Lua state, with the scripts that it has compiled.

use std::cell::RefCell;

use ahash::AHashMap;
use mlua::chunk::ChunkMode;
use mlua::{
    Function, HookTriggers, Lua, LuaOptions, LuaString, MultiValue, StdLib, Table, Value, Variadic,
    VmState,
};
use scoped_tls_hkt::scoped_thread_local;

use super::{convert, json, sha_of};
use crate::engine::error::{Error, Result};
use crate::node::Sha;
use crate::resp::{Args, quote};

/// Some microseconds, unless they call into C.
const INSTRUCTIONS_BETWEEN_CHECKS: u32 = 2000;
const MOST_PASSED_SINGLY: usize = 256;
const MOST_COMPILED: usize = 1000;
/// A state that holds more than this after a script is dropped, so that idle threads hold little.
const KEPT_BYTES: usize = 16 << 20;

/// The server, as a running script reaches it.
pub trait Host {
    fn call(&mut self, lua: &Lua, args: MultiValue) -> mlua::Result<Value>;

    fn set_resp3(&mut self, resp3: bool);

    /// Called now and then. Once it has returned true, it always does.
    fn must_stop(&mut self) -> bool;
}

scoped_thread_local!(static mut HOST: for<'a> &'a mut (dyn Host + 'a));

pub struct Engine {
    lua: Lua,
    globals: Table,
    run: Function,
    run_with_one_key: Function,
    compiled: AHashMap<Sha, Function>,
    /// Of the server's cache, when `compiled` last agreed with it.
    generation: u64,
}

impl Engine {
    /// `generation` is that of the server's cache of scripts.
    pub fn with<T>(
        generation: u64,
        memory_limit: usize,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        thread_local!(static ENGINE: RefCell<Option<Engine>> = const { RefCell::new(None) });
        ENGINE.with_borrow_mut(|slot| {
            let engine = match slot {
                Some(engine) => engine,
                None => slot.insert(Self::new().map_err(describe)?),
            };
            if engine.generation != generation || engine.compiled.len() >= MOST_COMPILED {
                engine.compiled.clear();
                engine.generation = generation;
            }
            engine.lua.set_memory_limit(memory_limit).map_err(describe)?;
            let outcome = work(engine);
            if engine.lua.used_memory() > KEPT_BYTES.min(memory_limit / 2) {
                *slot = None;
            }
            outcome
        })
    }

    fn new() -> mlua::Result<Self> {
        let lua =
            Lua::new_with(StdLib::TABLE | StdLib::STRING | StdLib::MATH, LuaOptions::default())?;
        let redis = lua.create_table_from([
            ("LOG_DEBUG", 0),
            ("LOG_VERBOSE", 1),
            ("LOG_NOTICE", 2),
            ("LOG_WARNING", 3),
        ])?;
        redis.set(
            "pcall",
            lua.create_function(|lua, args| HOST.with(|host| host.call(lua, args)))?,
        )?;
        redis.set(
            "sha1hex",
            lua.create_function(|lua, text: LuaString| {
                lua.create_string(sha_of(&text.as_bytes()))
            })?,
        )?;
        let setresp = |_: &Lua, version: u8| match version {
            2 | 3 => {
                HOST.with(|host| host.set_resp3(version == 3));
                Ok(())
            }
            _ => Err(mlua::Error::runtime("RESP version must be 2 or 3.")),
        };
        redis.set("setresp", lua.create_function(setresp)?)?;
        let log = |_: &Lua, (level, text): (u8, LuaString)| {
            let level = [log::Level::Debug, log::Level::Debug, log::Level::Info]
                .get(usize::from(level))
                .copied();
            let text = text.as_bytes();
            log::log!(
                level.unwrap_or(log::Level::Warn),
                "a script says {}",
                quote(&text[..text.len().min(1024)])
            );
            Ok(())
        };
        redis.set("log", lua.create_function(log)?)?;

        let host = lua.create_table_from([("redis", redis), ("cjson", json::library(&lua)?)])?;
        host.set(
            "is_stopped",
            lua.create_function(|_, ()| Ok(HOST.with(|host| host.must_stop())))?,
        )?;
        lua.load(include_str!("patterns.lua")).set_name("=patterns").exec()?;
        let (globals, run, run_with_one_key) =
            lua.load(include_str!("sandbox.lua")).set_name("=sandbox").call(host)?;
        lua.set_hook(
            HookTriggers::new().every_nth_instruction(INSTRUCTIONS_BETWEEN_CHECKS),
            |_, _| {
                if HOST.with(|host| host.must_stop()) {
                    Err(mlua::Error::runtime("the script was stopped"))
                } else {
                    Ok(VmState::Continue)
                }
            },
        )?;
        Ok(Self { lua, globals, run, run_with_one_key, compiled: AHashMap::new(), generation: 0 })
    }

    pub fn has(&self, sha: &Sha) -> bool {
        self.compiled.contains_key(sha)
    }

    pub fn compile(&mut self, sha: Sha, source: &[u8]) -> Result {
        let refusal = |cause: &str| {
            Error::from(format!("ERR Error compiling script (new function): {cause}"))
        };
        // Redis 7's first line of flags, which say nothing that we need.
        let source = if source.starts_with(b"#!lua") {
            &source[memchr::memchr(b'\n', source).unwrap_or(source.len())..]
        } else {
            source
        };
        // Lua 5.1 does not verify bytecode, which could therefore do anything.
        if source.starts_with(b"\x1b") {
            return Err(refusal("bytecode is not allowed"));
        }
        let chunk = self
            .lua
            .load(source)
            .set_name("@user_script")
            .set_mode(ChunkMode::Text)
            .set_environment(self.globals.clone());
        self.compiled
            .insert(sha, chunk.into_function().map_err(|error| refusal(&message(&error)))?);
        Ok(())
    }

    /// The script must be compiled.
    pub fn run(
        &self,
        sha: &Sha,
        keys: Args,
        arguments: Args,
        host: &mut dyn Host,
    ) -> Result<Value> {
        let table = |args: Args| -> mlua::Result<Table> {
            let table = self.lua.create_table_with_capacity(args.len(), 0)?;
            (1..)
                .zip(args.iter())
                .try_for_each(|(index, arg)| table.raw_seti(index, self.lua.create_string(arg)?))?;
            Ok(table)
        };
        let script = self.compiled.get(sha);
        let run = || -> mlua::Result<(bool, Value)> {
            // Each step of building a table from here is a protected call, which Lua can spare us.
            if keys.len() == 1 && arguments.len() <= MOST_PASSED_SINGLY {
                let arguments = Variadic::from_iter(arguments.iter().map(LuaString::wrap));
                self.run_with_one_key.call((script, LuaString::wrap(keys.at(0)), arguments))
            } else {
                self.run.call((script, table(keys)?, table(arguments)?))
            }
        };
        let text = match HOST.set(host, run).map_err(describe)? {
            (true, result) => return Ok(result),
            (false, Value::Table(table)) => {
                convert::text_field(&table, "err").unwrap_or_else(|| "ERR unknown error".into())
            }
            (false, Value::String(text)) => format!("ERR {}", text.to_string_lossy()),
            (false, Value::Error(error)) => describe(*error).0.into(),
            (false, other) => format!("ERR the script raised a {}", other.type_name()),
        };
        Err(format!(
            "{} script: {}",
            &text[..text.floor_char_boundary(4096)],
            String::from_utf8_lossy(sha)
        )
        .into())
    }
}

fn message(error: &mlua::Error) -> String {
    match error {
        mlua::Error::CallbackError { cause, .. } => message(cause),
        mlua::Error::SyntaxError { message, .. }
        | mlua::Error::RuntimeError(message)
        | mlua::Error::MemoryError(message) => message.lines().next().unwrap_or_default().into(),
        other => other.to_string(),
    }
}

fn describe(error: mlua::Error) -> Error {
    format!("ERR {}", message(&error)).into()
}

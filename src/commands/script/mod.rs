//! Lua scripts. One runs with its keys' stripes held, and what it changes is one atomic record.

mod convert;
mod engine;
mod json;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use mlua::{Lua, MultiValue, Value};

use crate::commands::TABLE;
use crate::engine::context::{Context, integer, is_flush_mode};
use crate::engine::error::{Error, Result, error};
use crate::engine::table::{Command, Flags, Handler::One, Keys, Row, Run, flags};
use crate::keyspace::{Access, Key, SHORT_WAIT, off_worker};
use crate::node::{LongScript, Sha};
use crate::resp::{Args, OwnedArgs};
use engine::{Engine, Host};

const RUNS: Flags = flags!(EXCLUSIVE | NO_SCRIPT | ITEMS);
const RUNS_READ_ONLY: Flags = flags!(READ | NO_SCRIPT | ITEMS);
const MANAGES: Flags = flags!(NO_SCRIPT | WHILE_LOADING);
/// How long a script waits for the stripe of a key that it did not declare.
const UNDECLARED_KEY_WAIT: Duration = Duration::from_millis(500);
const MAX_REPLY_VALUES: usize = 1 << 24;
const NO_SCRIPT: Error = error("NOSCRIPT No matching script. Please use EVAL.");

pub const COMMANDS: &[Command] = &[
    Command {
        name: "eval",
        arity: -3,
        keys: Keys::Counted,
        flags: RUNS,
        run: One(|ctx, args| eval(ctx, args, Given::Source, Access::Write)),
        syntax: "script numkeys [key...] [arg...]",
        summary: "Runs a Lua script atomically.",
    },
    Command {
        name: "evalsha",
        arity: -3,
        keys: Keys::Counted,
        flags: RUNS,
        run: One(|ctx, args| eval(ctx, args, Given::Sha, Access::Write)),
        syntax: "sha1 numkeys [key...] [arg...]",
        summary: "Runs a script that the server has seen.",
    },
    Command {
        name: "eval_ro",
        arity: -3,
        keys: Keys::Counted,
        flags: RUNS_READ_ONLY,
        run: One(|ctx, args| eval(ctx, args, Given::Source, Access::Read)),
        syntax: "script numkeys [key...] [arg...]",
        summary: "Runs a script that only reads, alongside other readers.",
    },
    Command {
        name: "evalsha_ro",
        arity: -3,
        keys: Keys::Counted,
        flags: RUNS_READ_ONLY,
        run: One(|ctx, args| eval(ctx, args, Given::Sha, Access::Read)),
        syntax: "sha1 numkeys [key...] [arg...]",
        summary: "Runs a known script that only reads.",
    },
    Command {
        name: "script|load",
        arity: 3,
        keys: Keys::None,
        flags: MANAGES,
        run: One(load),
        syntax: "script",
        summary: "Compiles a script and returns its SHA-1.",
    },
    Command {
        name: "script|exists",
        arity: -3,
        keys: Keys::None,
        flags: MANAGES,
        run: One(exists),
        syntax: "sha1...",
        summary: "Says which scripts the server has.",
    },
    Command {
        name: "script|flush",
        arity: -2,
        keys: Keys::None,
        flags: MANAGES,
        run: One(flush),
        syntax: "[ASYNC | SYNC]",
        summary: "Forgets all scripts.",
    },
    Command {
        name: "script|kill",
        arity: 2,
        keys: Keys::None,
        flags: MANAGES,
        run: One(kill),
        syntax: "",
        summary: "Stops the long-running scripts that have not written.",
    },
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Given {
    Source,
    Sha,
}

fn sha_of(source: &[u8]) -> Sha {
    let digest = ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, source);
    std::array::from_fn(|at| {
        b"0123456789abcdef"[usize::from(digest.as_ref()[at / 2] >> (4 - at % 2 * 4) & 15)]
    })
}

fn parse_sha(text: &[u8]) -> Option<Sha> {
    Some(Sha::try_from(text).ok()?.map(|digit| digit.to_ascii_lowercase()))
}

fn with_engine<T>(
    ctx: &mut Context,
    work: impl FnOnce(&mut Context, &mut Engine) -> Result<T>,
) -> Result<T> {
    Engine::with(
        ctx.node.scripts.generation(),
        ctx.session.settings.script_memory_limit.0,
        |engine| work(ctx, engine),
    )
}

fn compile(ctx: &mut Context, engine: &mut Engine, source: &[u8]) -> Result<Sha> {
    let sha = sha_of(source);
    if !engine.has(&sha) {
        // Compiling costs far more than copying.
        ctx.sized(source.len() * 64, |_| engine.compile(sha, source))?;
        ctx.node.scripts.insert(sha, source);
    }
    Ok(sha)
}

fn eval(ctx: &mut Context, args: Args, given: Given, access: Access) -> Result {
    let key_count = usize::try_from(integer(args.at(2))?)
        .map_err(|_| "ERR Number of keys can't be negative")?;
    if key_count > args.len() - 3 {
        return Err(error("ERR Number of keys can't be greater than number of args"));
    }
    with_engine(ctx, |ctx, engine| {
        let sha = if given == Given::Source {
            compile(ctx, engine, args.at(1))?
        } else {
            parse_sha(args.at(1)).ok_or(NO_SCRIPT)?
        };
        if !engine.has(&sha) {
            engine.compile(sha, &ctx.node.scripts.source(&sha).ok_or(NO_SCRIPT)?)?;
        }
        let db = ctx.session.db;
        let was_nested = std::mem::replace(&mut ctx.is_nested, true);
        let mut script = Running {
            ctx,
            access,
            resp3: false,
            args: OwnedArgs::with_capacity(8, 256),
            calls: 0,
            has_written: false,
            long: None,
            stopped: None,
        };
        let outcome =
            engine.run(&sha, args.range(3..3 + key_count), args.from(3 + key_count), &mut script);
        let resp3 = script.resp3;
        let stopped = script.stopped.take();
        drop(script);
        ctx.session.db = db;
        ctx.is_nested = was_nested;
        let value = stopped.map_or(outcome, Err)?;
        convert::ReplyWriter { reply: ctx.reply, resp3, values_left: MAX_REPLY_VALUES }
            .write(value, 0)
    })
}

struct Running<'a, 'b> {
    ctx: &'a mut Context<'b>,
    access: Access,
    resp3: bool,
    args: OwnedArgs,
    calls: usize,
    has_written: bool,
    /// Once it has been checked on: since when, when it last left the worker, and how to kill it.
    long: Option<(Instant, Instant, Arc<LongScript>)>,
    stopped: Option<Error>,
}

impl Running<'_, '_> {
    fn push(&mut self, argument: &[u8]) -> Result {
        if self.args.bytes() + argument.len() > self.ctx.session.input_limit() {
            return Err(error("ERR the command is larger than client-query-buffer-limit"));
        }
        self.args.push(argument);
        Ok(())
    }

    fn prepare(&mut self, values: MultiValue) -> Result<&'static Row> {
        self.args.clear();
        for value in values {
            match value {
                Value::String(text) => self.push(&text.as_bytes()),
                Value::Integer(number) => self.push(itoa::Buffer::new().format(number).as_bytes()),
                Value::Number(number) => self.push(number.to_string().as_bytes()),
                _ => Err(error("ERR Lua redis lib command arguments must be strings or integers")),
            }?;
        }
        let args = Some(self.args.args())
            .filter(|args| !args.is_empty())
            .ok_or("ERR Please specify at least one argument for this redis lib call")?;
        let row = TABLE.find(args).ok_or("ERR Unknown Redis command called from script")?;
        if !row.accepts(args.len()) {
            return Err(error("ERR Wrong number of args calling Redis command from script"));
        }
        if row.flags.contains(Flags::NO_SCRIPT) {
            return Err(error("ERR This Redis command is not allowed from script"));
        }
        if row.flags.contains(Flags::WRITE) && self.access == Access::Read {
            return Err(error("ERR Write commands are not allowed from read-only scripts."));
        }
        let mut keys = row.keys.names(args).map(|name| Key::new(0, name));
        if !self
            .ctx
            .txn
            .lock_more((!row.keys.needs_everything()).then_some(&mut keys), UNDECLARED_KEY_WAIT)
        {
            return Err(error(
                "TRYAGAIN Another command holds a key that the script did not declare; pass it in KEYS",
            ));
        }
        Ok(row)
    }
}

impl Host for Running<'_, '_> {
    fn call(&mut self, lua: &Lua, values: MultiValue) -> mlua::Result<Value> {
        // A few calls can take longer than many instructions, which are all that Lua counts.
        self.calls += 1;
        if self.calls > 8 && self.must_stop() {
            return Err(mlua::Error::runtime("the script was stopped"));
        }
        let row = match self.prepare(values) {
            Ok(row) => row,
            Err(error) => return convert::error_table(lua, &error.0),
        };
        self.has_written |= row.flags.contains(Flags::WRITE);
        let ctx = &mut *self.ctx;
        let start = ctx.reply.buffer.len();
        let client_resp3 = std::mem::replace(&mut ctx.reply.resp3, self.resp3);
        ctx.call_nested(row, Run::new(ctx.session.db, self.args.args(), 1), Some("lua"));
        let value = convert::to_lua(lua, &ctx.reply.buffer[start..], self.resp3);
        ctx.reply.buffer.truncate(start);
        ctx.reply.resp3 = client_resp3;
        value
    }

    fn set_resp3(&mut self, resp3: bool) {
        self.resp3 = resp3;
    }

    fn must_stop(&mut self) -> bool {
        let now = Instant::now();
        let node = self.ctx.node;
        let settings = &self.ctx.session.settings;
        let (since, left_worker_at, long) = self.long.get_or_insert_with(|| {
            let long = Arc::<LongScript>::default();
            node.scripts.running_long.lock().push(Arc::clone(&long));
            (now, now, long)
        });
        long.has_written.store(self.has_written, Relaxed);
        if long.killed.load(Relaxed) && !self.has_written {
            self.stopped.get_or_insert(error("ERR Script killed by user with SCRIPT KILL..."));
        } else if now - *since > Duration::from_millis(settings.script_time_limit.into()) {
            self.stopped.get_or_insert(error("ERR the script ran past script-time-limit and was stopped; what it wrote until then stays"));
        } else if self.ctx.txn.recorded_bytes() > settings.input_limit.0 {
            self.stopped.get_or_insert(error("ERR the script's changes outgrew client-query-buffer-limit; what it wrote until then stays"));
        } else if now - *left_worker_at > SHORT_WAIT + (*left_worker_at - *since) {
            // The pause lets another thread take the worker's place, which it then keeps.
            off_worker(|| std::thread::sleep(SHORT_WAIT / 4));
            *left_worker_at = Instant::now();
        }
        self.stopped.is_some()
    }
}

impl Drop for Running<'_, '_> {
    fn drop(&mut self) {
        if let Some((.., long)) = &self.long {
            self.ctx.node.scripts.running_long.lock().retain(|other| !Arc::ptr_eq(other, long));
        }
    }
}

fn load(ctx: &mut Context, args: Args) -> Result {
    let sha = with_engine(ctx, |ctx, engine| compile(ctx, engine, args.at(2)))?;
    ctx.reply.bulk(sha);
    Ok(())
}

fn exists(ctx: &mut Context, args: Args) -> Result {
    ctx.reply.array(args.len() - 2);
    for text in args.from(2).iter() {
        ctx.reply.integer(u8::from(
            parse_sha(text).and_then(|sha| ctx.node.scripts.source(&sha)).is_some(),
        ));
    }
    Ok(())
}

fn flush(ctx: &mut Context, args: Args) -> Result {
    if !is_flush_mode(args.from(2)) {
        return Err(error("ERR SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    ctx.node.scripts.flush();
    ctx.reply.ok();
    Ok(())
}

fn kill(ctx: &mut Context, _: Args) -> Result {
    let running = ctx.node.scripts.running_long.lock();
    let killable = running.iter().filter(|script| !script.has_written.load(Relaxed));
    match killable.inspect(|script| script.killed.store(true, Relaxed)).count() {
        0 if running.is_empty() => return Err(error("NOTBUSY No scripts in execution right now.")),
        0 => {
            return Err(error(
                "UNKILLABLE The script has written to the data, so it runs until it ends or reaches script-time-limit.",
            ));
        }
        _ => ctx.reply.ok(),
    }
    Ok(())
}

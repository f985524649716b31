//! Lua scripts. One runs with its keys' stripes held, and what it changes is one atomic record.

mod convert;
mod engine;
mod grisu;
mod header;
mod library;
mod lua;
mod number;
mod reach;
mod running;

use std::sync::atomic::Ordering::Relaxed;

use crate::engine::context::{Context, integer, is_flush_mode};
use crate::engine::error::{Error, Result, error};
use crate::engine::table::{Command, Flags, Handler::One, Keys, Row, flags};
use crate::keyspace::{Access, AnyString, Key, off_worker};
use crate::node::Sha;
use crate::resp::{Args, parse_integer};
use engine::{Compiled, Engine};
use header::Header;
use running::Running;

const RUNS: Flags = flags!(EXCLUSIVE | NO_SCRIPT | ITEMS);
const RUNS_READ_ONLY: Flags = flags!(READ | NO_SCRIPT | ITEMS);
const MANAGES: Flags = flags!(NO_SCRIPT | WHILE_LOADING);
/// Compiling more than this takes long enough to leave the worker.
const LONG_SOURCE: usize = 128 << 10;
const PREFETCHED_BITS: usize = 1024;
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

#[inline]
fn with_engine<T>(
    ctx: &mut Context,
    work: impl FnOnce(&mut Engine, &mut Running) -> Result<T>,
) -> Result<T> {
    let generation = ctx.node.scripts.generation();
    let mut running = Running::new(ctx);
    let outcome = Engine::with(generation, &mut running, work);
    running.stopped.take().map_or(outcome, Err)
}

/// The script that `text` is or names, compiled for this thread.
#[inline]
fn find(engine: &mut Engine, running: &mut Running, given: Given, text: &[u8]) -> Result<Compiled> {
    let sha = match given {
        Given::Source => sha_of(text),
        Given::Sha => parse_sha(text).ok_or(NO_SCRIPT)?,
    };
    if let Some(script) = engine.find(&sha) {
        return Ok(script);
    }
    let scripts = &running.ctx.node.scripts;
    let cached = scripts.source(&sha);
    let source = if given == Given::Source { text } else { cached.as_deref().ok_or(NO_SCRIPT)? };
    let commands = running.ctx.session.table;
    let mut compile = || engine.compile(sha, source, commands, running);
    let script = if source.len() > LONG_SOURCE { off_worker(compile) } else { compile() }?;
    if cached.is_none() {
        scripts.insert(sha, source);
    }
    Ok(script)
}

pub fn is_run_by(row: &Row) -> bool {
    row.name.starts_with("eval")
}

/// Whether the script of a queued request is known to touch no keys but those that it declares.
pub fn is_confined(ctx: &mut Context, row: &Row, args: Args) -> bool {
    let given = if row.name.starts_with("evalsha") { Given::Sha } else { Given::Source };
    with_engine(ctx, |engine, running| find(engine, running, given, args.at(1)))
        .is_ok_and(|script| script.is_confined)
}

fn eval(ctx: &mut Context, args: Args, given: Given, access: Access) -> Result {
    let key_count = usize::try_from(integer(args.at(2))?)
        .map_err(|_| "ERR Number of keys can't be negative")?;
    if key_count > args.len() - 3 {
        return Err(error("ERR Number of keys can't be greater than number of args"));
    }
    let keys = args.range(3..3 + key_count);
    let arguments = args.from(3 + key_count);
    let db = ctx.session.db;
    let is_in_transaction = std::mem::replace(&mut ctx.is_nested, true);
    if !is_in_transaction {
        ctx.txn.open_overdraft(0);
    }
    let outcome = with_engine(ctx, |engine, running| {
        let script = find(engine, running, given, args.at(1))?;
        running.access =
            script.header.map_or(Ok(access), |header| obey(running.ctx, header, access))?;
        if !script.is_confined && !is_in_transaction {
            let txn = &mut running.ctx.txn;
            txn.commit();
            txn.lock_with_turn(keys.iter().map(|name| Key::new(db, name)), running.access);
            running.restart_clock();
        }
        prefetch_bits(running.ctx, keys, arguments);
        engine.run(&script, keys, arguments, running)?;
        let mut reply = std::mem::take(running.ctx.reply);
        let written = engine.write_result(&mut reply, running);
        *running.ctx.reply = reply;
        written
    });
    if !is_in_transaction {
        ctx.txn.close_overdraft();
    }
    ctx.session.db = db;
    ctx.is_nested = is_in_transaction;
    outcome
}

/// If one of a script's first two keys is a bitmap, its arguments are most likely offsets in it.
/// Their cache misses then overlap, where the script would meet them one by one.
#[inline]
fn prefetch_bits(ctx: &Context, keys: Args, arguments: Args) {
    let entries = keys.iter().take(2).filter_map(|name| ctx.txn.get(ctx.key(name)));
    let mut strings = entries.filter_map(|entry| AnyString::of(entry.value()).ok());
    if let Some(bitmap) = strings.find(|string| matches!(string, AnyString::Bitmap(_))) {
        let offsets = arguments.iter().take(PREFETCHED_BITS).filter_map(parse_integer);
        offsets.for_each(|offset| bitmap.prefetch(offset as usize / 8));
    }
}

/// A script with a header says whether it writes, and is refused before it begins if it could not.
/// Returns what it may do.
fn obey(ctx: &mut Context, header: Header, access: Access) -> Result<Access> {
    if header.no_writes {
        return Ok(Access::Read);
    }
    if access == Access::Read {
        return Err(error("ERR Can not execute a script with write flag using *_ro command."));
    }
    ctx.gate.admit(Flags::WRITE, ctx.node)?;
    // In a transaction that has begun to write, it is too late to refuse.
    if !header.allow_oom && ctx.txn.recorded_bytes() == 0 {
        ctx.txn.check_budget()?;
    }
    ctx.txn.admit_overdraft();
    Ok(Access::Write)
}

fn load(ctx: &mut Context, args: Args) -> Result {
    let script =
        with_engine(ctx, |engine, running| find(engine, running, Given::Source, args.at(2)))?;
    ctx.reply.bulk(script.sha);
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

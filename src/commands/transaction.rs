//! `MULTI`, `EXEC` and `WATCH`.

use std::sync::atomic::Ordering::Relaxed;

use super::script;
use crate::engine::context::Context;
use crate::engine::error::{Result, error};
use crate::engine::queue::{Queue, Watch, aborted};
use crate::engine::table::{Command, Flags, Handler::One, Keys, Row, Run, flags};
use crate::keyspace::Key;
use crate::resp::Args;

const CONTROL: Flags = flags!(IMMEDIATE | NO_SCRIPT | WHILE_LOADING);
/// About what a watched key takes besides its name.
const WATCH_BYTES: usize = 80;
/// About what a command's key or field takes besides its bytes.
const BYTES_PER_ARGUMENT: usize = 128;
/// The writes that a transaction may have even when the data is past `maxmemory`.
const TAKE_NO_MEMORY: &[&str] = &[
    "del",
    "delex",
    "unlink",
    "getdel",
    "getex",
    "flushdb",
    "flushall",
    "rename",
    "renamenx",
    "expire",
    "pexpire",
    "expireat",
    "pexpireat",
    "persist",
    "hdel",
    "hgetdel",
    "hgetex",
    "move",
    "cf.compact",
    "srem",
    "spop",
    "smove",
    "cf.del",
    "bf.del",
    "bf.clear",
];

pub const COMMANDS: &[Command] = &[
    Command {
        name: "multi",
        arity: 1,
        keys: Keys::None,
        flags: CONTROL,
        run: One(multi),
        syntax: "",
        summary: "Starts a transaction.",
    },
    Command {
        name: "exec",
        arity: 1,
        keys: Keys::None,
        flags: CONTROL,
        run: One(exec),
        syntax: "",
        summary: "Runs the queued commands atomically.",
    },
    Command {
        name: "discard",
        arity: 1,
        keys: Keys::None,
        flags: CONTROL,
        run: One(discard),
        syntax: "",
        summary: "Drops the queued commands.",
    },
    Command {
        name: "watch",
        arity: -2,
        keys: Keys::ALL,
        flags: flags!(IMMEDIATE | NO_SCRIPT | EXCLUSIVE),
        run: One(watch),
        syntax: "key...",
        summary: "Makes the next EXEC fail if one of the keys changes.",
    },
    Command {
        name: "unwatch",
        arity: 1,
        keys: Keys::None,
        flags: flags!(NO_SCRIPT | WHILE_LOADING),
        run: One(unwatch),
        syntax: "",
        summary: "Forgets the watched keys.",
    },
];

fn multi(ctx: &mut Context, _: Args) -> Result {
    if ctx.session.is_in_transaction() {
        return Err(error("ERR MULTI calls can not be nested"));
    }
    ctx.session.queue = Some(Queue::with_room());
    ctx.reply.ok();
    Ok(())
}

fn discard(ctx: &mut Context, args: Args) -> Result {
    ctx.session.queue.take().ok_or("ERR DISCARD without MULTI")?;
    unwatch(ctx, args)
}

fn unwatch(ctx: &mut Context, _: Args) -> Result {
    ctx.session.watch = Watch::default();
    ctx.reply.ok();
    Ok(())
}

fn watch(ctx: &mut Context, args: Args) -> Result {
    if ctx.session.is_in_transaction() {
        return Err(error("ERR WATCH inside MULTI is not allowed"));
    }
    for name in args.from(1).iter() {
        let key = ctx.key(name);
        let watch = &mut ctx.session.watch;
        ctx.txn.watch(key, watch.changed.get_or_insert_default());
        watch.keys.push((key.db, name.into(), ctx.txn.get(key).is_some()));
        watch.bytes += name.len() + WATCH_BYTES;
    }
    ctx.reply.ok();
    Ok(())
}

fn exec(ctx: &mut Context, _: Args) -> Result {
    let queue = ctx.session.queue.take().ok_or("ERR EXEC without MULTI")?;
    let watch = std::mem::take(&mut ctx.session.watch);
    if queue.is_spoiled() {
        return Err(error("EXECABORT Transaction discarded because of previous errors."));
    }
    queue
        .runs()
        .try_for_each(|(row, ..)| ctx.gate.admit(row.flags, ctx.node))
        .map_err(|cause| aborted(&cause))?;

    let access = queue.flags().access();
    if queue.runs().any(|(row, ..)| row.keys.needs_everything()) {
        ctx.txn.lock_all(access);
    } else {
        // A key's stripe does not depend on its database, so a queued SELECT changes nothing here.
        let queued =
            queue.runs().flat_map(|(row, args, count)| {
                let requests = Run::new(0, args, count)
                    .requests()
                    .take(if row.keys == Keys::FIRST { 1 } else { usize::MAX });
                requests.flat_map(|args| row.keys.names(args))
            });
        let watched = watch.keys.iter().map(|(_, name, _)| name.as_slice());
        let keys = queued.chain(watched).map(|name| Key::new(0, name));
        if queue
            .runs()
            .all(|(row, args, _)| !script::is_run_by(row) || script::is_confined(ctx, row, args))
        {
            ctx.txn.lock(keys, access);
        } else {
            ctx.txn.lock_with_turn(keys, access);
        }
    }

    let has_expired = |(db, name, existed): &(u8, Vec<u8>, bool)| {
        *existed && ctx.txn.get(Key::new(*db, name)).is_none()
    };
    if watch.changed.is_some_and(|changed| changed.load(Relaxed))
        || watch.keys.iter().any(has_expired)
    {
        ctx.reply.null_array();
        return Ok(());
    }
    admit_for_memory(ctx, &queue)?;
    ctx.reply.array(queue.commands());
    ctx.is_nested = true;
    ctx.sized(queue.commands() * 256, |ctx| {
        queue.runs().for_each(|(row, args, count)| {
            ctx.call_nested(row, Run::new(ctx.session.db, args, count), None)
        })
    });
    ctx.is_nested = false;
    ctx.txn.close_overdraft();
    Ok(())
}

/// Decides once, for all of the commands, whether `maxmemory` refuses them.
fn admit_for_memory(ctx: &mut Context, queue: &Queue) -> Result {
    let may_grow =
        |row: &Row| row.flags.contains(Flags::WRITE) && !TAKE_NO_MEMORY.contains(&row.name);
    let budget = if queue.flags().contains(Flags::WRITE) { ctx.txn.check_budget() } else { Ok(()) };
    if let Err(refusal) = budget
        && queue.runs().any(|(row, ..)| may_grow(row))
    {
        return Err(aborted(&refusal.into()));
    }
    let arguments: usize = queue.runs().map(|(_, args, _)| args.len()).sum();
    ctx.txn.open_overdraft(queue.bytes() + arguments * BYTES_PER_ARGUMENT);
    if budget.is_ok() && queue.flags().contains(Flags::WRITE) {
        ctx.txn.admit_overdraft();
    }
    Ok(())
}

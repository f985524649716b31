//! `PFADD`, `PFCOUNT` and `PFMERGE`: how many different items have been seen.

use crate::engine::context::Context;
use crate::engine::error::{Error, Result, error};
use crate::engine::table::{Command, Handler::One, Keys, flags};
use crate::keyspace::{
    AnyString, Entry, Expiry, Key, KeyChange, SketchChange, Txn, hyperloglog_of,
};
use crate::resp::Args;
use crate::sketch::hyperloglog::{DENSE_BYTES, EMPTY, HyperLogLog, Union, Unreadable};

pub const COMMANDS: &[Command] = &[
    Command {
        name: "pfadd",
        arity: -2,
        keys: Keys::FIRST,
        flags: flags!(WRITE | ITEMS),
        run: One(add),
        syntax: "key [item...]",
        summary: "Adds items to a HyperLogLog.",
    },
    Command {
        name: "pfcount",
        arity: -2,
        keys: Keys::ALL,
        flags: flags!(READ),
        run: One(count),
        syntax: "key...",
        summary: "Estimates how many different items HyperLogLogs have seen.",
    },
    Command {
        name: "pfmerge",
        arity: -2,
        keys: Keys::ALL,
        flags: flags!(WRITE),
        run: One(merge),
        syntax: "destination [source...]",
        summary: "Adds HyperLogLogs to another.",
    },
];

impl From<Unreadable> for Error {
    fn from(cause: Unreadable) -> Self {
        error(match cause {
            Unreadable::OtherString => "WRONGTYPE Key is not a valid HyperLogLog string value.",
            Unreadable::Corrupt => "INVALIDOBJ Corrupted HLL object detected",
            Unreadable::NoMemory => "OOM command not allowed: the system has no memory left",
        })
    }
}

#[inline]
fn find<'t>(txn: &'t Txn, key: Key) -> Result<Option<HyperLogLog<'t>>> {
    let string = txn.read(key).map(AnyString::of).transpose()?;
    Ok(string.map(hyperloglog_of).transpose()?)
}

fn add(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let found = find(&ctx.txn, key)?;
    let is_new = found.is_none();
    let old = found.unwrap_or(HyperLogLog::of(EMPTY.into())?);
    let marks = old.news(args.from(2).iter())?;
    let growth = old.most_growth(marks.len());
    if is_new {
        ctx.txn.make_room(Entry::bytes_for(key.name, EMPTY.len() + growth), &[])?;
        ctx.txn.apply(key, KeyChange::SetText { text: EMPTY, expiry: Expiry::NEVER })?;
    } else if growth > 0 {
        ctx.txn.make_room(growth, &[key])?;
    }
    if !marks.is_empty() {
        ctx.txn.apply(key, KeyChange::Sketch(SketchChange::Raise(&marks)))?;
    }
    ctx.reply.integer(u8::from(is_new || !marks.is_empty()));
    Ok(())
}

fn unite(ctx: &mut Context, names: Args) -> Result<Union> {
    ctx.sized(names.len() * DENSE_BYTES * 8, |ctx| {
        let mut union = Union::default();
        for name in names.iter() {
            if let Some(part) = find(&ctx.txn, ctx.key(name))? {
                union.add(&part)?;
            }
        }
        Ok(union)
    })
}

/// Redis stores the count in the string. We do not, so that this stays a read.
fn count(ctx: &mut Context, args: Args) -> Result {
    let count = match args.len() {
        2 => find(&ctx.txn, ctx.key(args.at(1)))?.map_or(Ok(0), |found| found.count())?,
        _ => unite(ctx, args.from(1))?.count(),
    };
    ctx.reply.integer(count);
    Ok(())
}

fn merge(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let text = unite(ctx, args.from(1))?.to_text();
    let old = ctx.txn.get(key);
    let expiry = old.map_or(Expiry::NEVER, Entry::expiry);
    let growth = Entry::bytes_for(key.name, text.len()).saturating_sub(old.map_or(0, Entry::bytes));
    ctx.txn.make_room(growth, &[key])?;
    ctx.txn.apply(key, KeyChange::SetText { text: &text, expiry })?;
    ctx.reply.ok();
    Ok(())
}

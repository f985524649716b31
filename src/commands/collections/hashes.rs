//! Hashes.

use super::{
    READ, READ_FIELD, WRITE_FIELD, answer, answer_at_length, count_by_request, items, length, put,
    remove, reply_item, reply_item_or_null, walks,
};
use crate::commands::strings::{NOT_FLOAT, add_floats};
use crate::engine::context::{Context, integer};
use crate::engine::error::{Result, error, wrong_arity};
use crate::engine::table::Handler::{Many, One};
use crate::engine::table::{Command, Keys, Run};
use crate::keyspace::Kind::Hash;
use crate::keyspace::{Item, Record};
use crate::resp::{Args, Reply, parse_float};

pub const COMMANDS: &[Command] = &[
    Command {
        name: "hset",
        arity: -4,
        keys: Keys::FIRST,
        flags: WRITE_FIELD,
        run: Many(|ctx, run| set(ctx, run, |reply, new| reply.integer(new))),
        syntax: "key <field value>...",
        summary: "Sets fields of a hash, and counts the new ones.",
    },
    Command {
        name: "hmset",
        arity: -4,
        keys: Keys::FIRST,
        flags: WRITE_FIELD,
        run: Many(|ctx, run| set(ctx, run, |reply, _| reply.ok())),
        syntax: "key <field value>...",
        summary: "Sets fields of a hash.",
    },
    Command {
        name: "hsetnx",
        arity: 4,
        keys: Keys::FIRST,
        flags: WRITE_FIELD,
        run: One(hsetnx),
        syntax: "key field value",
        summary: "Sets a field if it is missing.",
    },
    Command {
        name: "hget",
        arity: 3,
        keys: Keys::FIRST,
        flags: READ_FIELD,
        run: One(hget),
        syntax: "key field",
        summary: "Returns a field's value.",
    },
    Command {
        name: "hmget",
        arity: -3,
        keys: Keys::FIRST,
        flags: READ_FIELD,
        run: One(|ctx, args| get_all_of(ctx, args, args.from(2))),
        syntax: "key field...",
        summary: "Returns several fields' values.",
    },
    Command {
        name: "hexists",
        arity: 3,
        keys: Keys::FIRST,
        flags: READ_FIELD,
        run: One(hexists),
        syntax: "key field",
        summary: "Says whether a hash has a field.",
    },
    Command {
        name: "hstrlen",
        arity: 3,
        keys: Keys::FIRST,
        flags: READ_FIELD,
        run: One(hstrlen),
        syntax: "key field",
        summary: "Returns the length of a field's value.",
    },
    Command {
        name: "hlen",
        arity: 2,
        keys: Keys::FIRST,
        flags: READ,
        run: One(|ctx, args| length(ctx, args, Hash)),
        syntax: "key",
        summary: "Counts a hash's fields.",
    },
    Command {
        name: "hgetall",
        arity: 2,
        keys: Keys::FIRST,
        flags: READ,
        run: One(hgetall),
        syntax: "key",
        summary: "Returns all fields with their values.",
    },
    Command {
        name: "hkeys",
        arity: 2,
        keys: Keys::FIRST,
        flags: READ,
        run: One(|ctx, args| list(ctx, args, |record| record.field)),
        syntax: "key",
        summary: "Returns all fields.",
    },
    Command {
        name: "hvals",
        arity: 2,
        keys: Keys::FIRST,
        flags: READ,
        run: One(|ctx, args| list(ctx, args, |record| record.value)),
        syntax: "key",
        summary: "Returns all fields' values.",
    },
    Command {
        name: "hdel",
        arity: -3,
        keys: Keys::FIRST,
        flags: WRITE_FIELD,
        run: One(|ctx, args| remove(ctx, args, Hash)),
        syntax: "key field...",
        summary: "Deletes fields, and the key with the last of them.",
    },
    Command {
        name: "hincrby",
        arity: 4,
        keys: Keys::FIRST,
        flags: WRITE_FIELD,
        run: One(hincrby),
        syntax: "key field increment",
        summary: "Adds to the integer in a field.",
    },
    Command {
        name: "hincrbyfloat",
        arity: 4,
        keys: Keys::FIRST,
        flags: WRITE_FIELD,
        run: One(hincrbyfloat),
        syntax: "key field increment",
        summary: "Adds to the decimal number in a field.",
    },
    Command {
        name: "hrandfield",
        arity: -2,
        keys: Keys::FIRST,
        flags: READ,
        run: One(|ctx, args| walks::random(ctx, args, Hash)),
        syntax: "key [count [WITHVALUES]]",
        summary: "Returns fields at random; a negative count allows repeats.",
    },
    Command {
        name: "hscan",
        arity: -3,
        keys: Keys::FIRST,
        flags: READ,
        run: One(|ctx, args| walks::scan(ctx, args, Hash)),
        syntax: "key cursor [MATCH pattern] [COUNT count] [NOVALUES]",
        summary: "Walks a hash a few fields at a time.",
    },
];

/// The arguments are fields and values in turn.
#[inline]
pub(super) fn pairs<'a>(args: Args<'a>) -> impl Iterator<Item = Record<'a>> + Clone {
    (0..args.len() / 2).map(move |pair| Record {
        field: Item::of(args.at(2 * pair)),
        value: Item::of(args.at(2 * pair + 1)),
    })
}

#[inline]
fn set(ctx: &mut Context, run: Run, reply_with: impl Fn(&mut Reply, usize)) -> Result {
    if !run.width().is_multiple_of(2) {
        return Err(wrong_arity(ctx.command));
    }
    ctx.txn.collection(run.key, Hash)?;
    let records = run.requests().flat_map(|args| pairs(args.from(2)));
    ctx.txn.make_room_for_records(records.clone(), &[run.key])?;
    let report = count_by_request(run.width() / 2 - 1, |new| reply_with(ctx.reply, new));
    Ok(ctx.txn.put_records(run.key, Hash, records, report)?)
}

/// Of the field that the request names.
fn old_value<'c>(ctx: &'c Context, args: Args) -> Result<Option<Item<'c>>> {
    Ok(ctx.txn.collection(ctx.key(args.at(1)), Hash)?.get(Item::of(args.at(2))))
}

/// Of the field that the request names.
fn set_value(ctx: &mut Context, args: Args, value: Item) -> Result {
    let record = Record { field: Item::of(args.at(2)), value };
    put(ctx, ctx.key(args.at(1)), Hash, std::iter::once(record))
}

fn hsetnx(ctx: &mut Context, args: Args) -> Result {
    let is_missing = old_value(ctx, args)?.is_none();
    if is_missing {
        set_value(ctx, args, Item::of(args.at(3)))?;
    }
    ctx.reply.integer(u8::from(is_missing));
    Ok(())
}

/// It takes no runs: their replies could not wait for the client to read, and values may be long.
fn hget(ctx: &mut Context, args: Args) -> Result {
    answer(ctx, args, Hash, |hash, reply| reply_item_or_null(reply, hash.get(Item::of(args.at(2)))))
}

pub(super) fn get_all_of(ctx: &mut Context, args: Args, fields: Args) -> Result {
    answer(ctx, args, Hash, |hash, reply| {
        reply.array(fields.len());
        hash.get_each(items(fields), |value| reply_item_or_null(reply, value));
    })
}

fn hexists(ctx: &mut Context, args: Args) -> Result {
    let field = Item::of(args.at(2));
    answer(ctx, args, Hash, |hash, reply| reply.integer(u8::from(hash.contains(field))))
}

fn hstrlen(ctx: &mut Context, args: Args) -> Result {
    answer(ctx, args, Hash, |hash, reply| {
        let value = hash.get(Item::of(args.at(2)));
        reply.integer(value.map_or(0, |value| value.with_text(<[u8]>::len)));
    })
}

fn hgetall(ctx: &mut Context, args: Args) -> Result {
    answer_at_length(ctx, args, Hash, usize::MAX, |hash, reply| {
        reply.map(hash.len());
        for record in hash.iter() {
            reply_item(reply, record.field);
            reply_item(reply, record.value);
        }
    })
}

fn list(ctx: &mut Context, args: Args, part: fn(Record) -> Item) -> Result {
    answer_at_length(ctx, args, Hash, usize::MAX, |hash, reply| {
        reply.array(hash.len());
        hash.iter().for_each(|record| reply_item(reply, part(record)));
    })
}

fn hincrby(ctx: &mut Context, args: Args) -> Result {
    let amount = integer(args.at(3))?;
    let Item::Integer(old) = old_value(ctx, args)?.unwrap_or(Item::Integer(0)) else {
        return Err(error("ERR hash value is not an integer"));
    };
    let new = old.checked_add(amount).ok_or("ERR increment or decrement would overflow")?;
    set_value(ctx, args, Item::Integer(new))?;
    ctx.reply.integer(new);
    Ok(())
}

fn hincrbyfloat(ctx: &mut Context, args: Args) -> Result {
    let amount = parse_float(args.at(3)).ok_or(NOT_FLOAT)?;
    if amount.is_infinite() {
        return Err(error("ERR value is NaN or Infinity"));
    }
    let old = old_value(ctx, args)?.map_or(Some(0.0), |old| old.with_text(parse_float));
    let new = add_floats(old.ok_or("ERR hash value is not a float")?, amount)?;
    set_value(ctx, args, Item::of(new.as_bytes()))?;
    ctx.reply.bulk(new);
    Ok(())
}

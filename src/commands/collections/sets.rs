//! Sets, a member at a time.

use std::iter::{from_fn, once};

use super::{
    READ, READ_FIELD, WRITE, WRITE_FIELD, answer, answer_at_length, count_by_request, items,
    length, read, remove, reply_item, reply_members, walks, work_for,
};
use crate::engine::context::Context;
use crate::engine::error::{Result, SYNTAX};
use crate::engine::table::Handler::{Many, One};
use crate::engine::table::{Command, Keys, Run};
use crate::keyspace::Kind::Set;
use crate::keyspace::{Item, Key, Record};
use crate::resp::{Args, parse_integer};

pub const COMMANDS: &[Command] = &[
    Command {
        name: "sadd",
        arity: -3,
        keys: Keys::FIRST,
        flags: WRITE_FIELD,
        run: Many(sadd),
        syntax: "key member...",
        summary: "Adds members to a set, and counts the new ones.",
    },
    Command {
        name: "srem",
        arity: -3,
        keys: Keys::FIRST,
        flags: WRITE_FIELD,
        run: One(|ctx, args| remove(ctx, args, Set)),
        syntax: "key member...",
        summary: "Removes members, and the key with the last of them.",
    },
    Command {
        name: "sismember",
        arity: 3,
        keys: Keys::FIRST,
        flags: READ_FIELD,
        run: Many(sismember),
        syntax: "key member",
        summary: "Says whether a set has a member.",
    },
    Command {
        name: "smismember",
        arity: -3,
        keys: Keys::FIRST,
        flags: READ_FIELD,
        run: One(smismember),
        syntax: "key member...",
        summary: "Says which of several members a set has.",
    },
    Command {
        name: "scard",
        arity: 2,
        keys: Keys::FIRST,
        flags: READ,
        run: One(|ctx, args| length(ctx, args, Set)),
        syntax: "key",
        summary: "Counts a set's members.",
    },
    Command {
        name: "smembers",
        arity: 2,
        keys: Keys::FIRST,
        flags: READ,
        run: One(|ctx, args| answer_at_length(ctx, args, Set, usize::MAX, reply_members)),
        syntax: "key",
        summary: "Returns all members.",
    },
    Command {
        name: "smove",
        arity: 4,
        keys: Keys::FIRST_TWO,
        flags: WRITE,
        run: One(smove),
        syntax: "source destination member",
        summary: "Moves a member to another set.",
    },
    Command {
        name: "spop",
        arity: -2,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(spop),
        syntax: "key [count]",
        summary: "Removes members at random and returns them.",
    },
    Command {
        name: "srandmember",
        arity: -2,
        keys: Keys::FIRST,
        flags: READ,
        run: One(|ctx, args| walks::random(ctx, args, Set)),
        syntax: "key [count]",
        summary: "Returns members at random; a negative count allows repeats.",
    },
    Command {
        name: "sscan",
        arity: -3,
        keys: Keys::FIRST,
        flags: READ,
        run: One(|ctx, args| walks::scan(ctx, args, Set)),
        syntax: "key cursor [MATCH pattern] [COUNT count]",
        summary: "Walks a set a few members at a time.",
    },
];

fn sadd(ctx: &mut Context, run: Run) -> Result {
    let members = run.requests().flat_map(|args| items(args.from(2)));
    let set = ctx.txn.collection(run.key, Set)?;
    // A command that changes nothing must not disturb the key's watchers.
    if members.clone().take(1).all(|member| set.contains(member)) {
        let mut has_all = true;
        set.get_each(members.clone().skip(1), |found| has_all &= found.is_some());
        if has_all {
            (0..run.count).for_each(|_| ctx.reply.integer(0));
            return Ok(());
        }
    }
    let records = members.map(Record::member);
    ctx.txn.make_room_for_records(records.clone(), &[run.key])?;
    let report = count_by_request(run.width() - 2, |new| ctx.reply.integer(new));
    Ok(ctx.txn.put_records(run.key, Set, records, report)?)
}

fn sismember(ctx: &mut Context, run: Run) -> Result {
    let set = read(&ctx.txn, &mut ctx.tally, run.key, Set, run.count)?;
    let members = run.requests().map(|args| Item::of(args.at(2)));
    set.get_each(members, |found| ctx.reply.integer(u8::from(found.is_some())));
    Ok(())
}

fn smismember(ctx: &mut Context, args: Args) -> Result {
    answer(ctx, args, Set, |set, reply| {
        reply.array(args.len() - 2);
        set.get_each(items(args.from(2)), |found| reply.integer(u8::from(found.is_some())));
    })
}

fn smove(ctx: &mut Context, args: Args) -> Result {
    let from = ctx.key(args.at(1));
    let to = ctx.key(args.at(2));
    let member = Item::of(args.at(3));
    let source = ctx.txn.collection(from, Set)?;
    let is_in_source = source.contains(member);
    let is_in_destination = !source.is_empty() && ctx.txn.collection(to, Set)?.contains(member);
    if is_in_source && from != to {
        if !is_in_destination {
            ctx.txn.make_room_for_records(once(Record::member(member)), &[to, from])?;
            ctx.txn.put_records(to, Set, once(Record::member(member)), |_| {})?;
        }
        ctx.txn.remove_fields(from, Set, once(member))?;
    }
    ctx.reply.integer(u8::from(is_in_source));
    Ok(())
}

fn spop(ctx: &mut Context, args: Args) -> Result {
    if args.len() > 3 {
        return Err(SYNTAX);
    }
    let key = ctx.key(args.at(1));
    let wanted = args.get(2).map_or(Some(1), parse_integer).filter(|count| *count >= 0);
    let wanted = wanted.ok_or("ERR value is out of range, must be positive")? as usize;
    let set = ctx.txn.collection(key, Set)?;
    let count = wanted.min(set.len());
    let work = work_for(set, count);
    if args.len() == 3 {
        ctx.reply.set(count);
    } else if count == 0 {
        ctx.reply.null();
    }
    if count == 0 { Ok(()) } else { ctx.sized(work, |ctx| pop(ctx, key, count)) }
}

fn pop(ctx: &mut Context, key: Key, count: usize) -> Result {
    let set = ctx.txn.collection(key, Set)?;
    let takes_all = count == set.len();
    let mut chosen = Vec::new();
    set.sample(count, |record| {
        reply_item(ctx.reply, record.field);
        if !takes_all {
            record.field.pack(&mut chosen);
        }
    });
    if ctx.reply.overflowed {
        // The client will get an error instead of the members, so they must stay.
    } else if takes_all {
        ctx.txn.delete(key);
    } else {
        let mut rest = &chosen[..];
        ctx.txn.remove_fields(key, Set, from_fn(|| Item::unpack(&mut rest)))?;
    }
    Ok(())
}

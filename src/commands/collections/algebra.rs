//! Unions, intersections and differences of sets.

use super::{READ, WRITE, reply_members, work_for};
use crate::engine::context::Context;
use crate::engine::error::{Result, SYNTAX, error};
use crate::engine::table::{Command, Handler::One, Keys};
use crate::keyspace::Kind::Set;
use crate::keyspace::{Collection, Contents, Entry, Holder, Record};
use crate::resp::{Args, parse_integer};

pub const COMMANDS: &[Command] = &[
    Command {
        name: "sunion",
        arity: -2,
        keys: Keys::ALL,
        flags: READ,
        run: One(|ctx, args| show(ctx, args, union)),
        syntax: "key...",
        summary: "Returns the members that any of the sets has.",
    },
    Command {
        name: "sinter",
        arity: -2,
        keys: Keys::ALL,
        flags: READ,
        run: One(|ctx, args| show(ctx, args, intersection)),
        syntax: "key...",
        summary: "Returns the members that all the sets have.",
    },
    Command {
        name: "sdiff",
        arity: -2,
        keys: Keys::ALL,
        flags: READ,
        run: One(|ctx, args| show(ctx, args, difference)),
        syntax: "key...",
        summary: "Returns the members that only the first set has.",
    },
    Command {
        name: "sunionstore",
        arity: -3,
        keys: Keys::ALL,
        flags: WRITE,
        run: One(|ctx, args| store(ctx, args, union)),
        syntax: "destination key...",
        summary: "Stores what SUNION would return.",
    },
    Command {
        name: "sinterstore",
        arity: -3,
        keys: Keys::ALL,
        flags: WRITE,
        run: One(|ctx, args| store(ctx, args, intersection)),
        syntax: "destination key...",
        summary: "Stores what SINTER would return.",
    },
    Command {
        name: "sdiffstore",
        arity: -3,
        keys: Keys::ALL,
        flags: WRITE,
        run: One(|ctx, args| store(ctx, args, difference)),
        syntax: "destination key...",
        summary: "Stores what SDIFF would return.",
    },
    Command {
        name: "sintercard",
        arity: -3,
        keys: Keys::CountedFirst,
        flags: READ,
        run: One(sintercard),
        syntax: "numkeys key... [LIMIT limit]",
        summary: "Counts the members that all the sets have.",
    },
];

/// Takes at least one set.
type Operation = fn(Vec<Contents>) -> Collection;

fn collect<'a>(members: impl Iterator<Item = Record<'a>>) -> Collection {
    let mut set = Collection::new(Set);
    for member in members {
        set.put(member);
    }
    set
}

fn union(sets: Vec<Contents>) -> Collection {
    collect(sets.into_iter().flat_map(Contents::iter))
}

fn common<'a>(mut sets: Vec<Contents<'a>>) -> impl Iterator<Item = Record<'a>> {
    sets.sort_by_key(|set| set.len());
    sets[0].iter().filter(move |member| sets[1..].iter().all(|set| set.contains(member.field)))
}

fn intersection(sets: Vec<Contents>) -> Collection {
    collect(common(sets))
}

fn difference(sets: Vec<Contents>) -> Collection {
    let first = sets[0];
    // Each of the others costs the shorter of two walks: its own, or that of the first.
    let (smaller, larger): (Vec<Contents>, _) =
        sets[1..].iter().partition(|set| set.len() < first.len());
    let is_in_larger = |member: &Record| larger.iter().any(|set| set.contains(member.field));
    let mut left = collect(first.iter().filter(|member| !is_in_larger(member)));
    for member in smaller.into_iter().flat_map(Contents::iter) {
        left.remove(member.field);
    }
    left
}

fn operands<'c>(ctx: &'c Context, names: Args) -> Result<Vec<Contents<'c>>> {
    names.iter().map(|name| Ok(ctx.txn.collection(ctx.key(name), Set)?)).collect()
}

/// Runs `work` off the worker if the sets are large.
fn sized(ctx: &mut Context, names: Args, work: impl FnOnce(&mut Context) -> Result) -> Result {
    let sizes = operands(ctx, names)?.into_iter().map(|set| work_for(set, set.len()));
    let bytes = sizes.fold(0, usize::saturating_add);
    ctx.sized(bytes, work)
}

fn combine(ctx: &Context, names: Args, operation: Operation) -> Result<Collection> {
    let sets = operands(ctx, names)?;
    ctx.txn.check_text_fits(sets.iter().map(|set| set.bytes()).sum())?;
    Ok(operation(sets))
}

fn show(ctx: &mut Context, args: Args, operation: Operation) -> Result {
    sized(ctx, args.from(1), |ctx| {
        reply_members(combine(ctx, args.from(1), operation)?.contents(), ctx.reply);
        Ok(())
    })
}

fn store(ctx: &mut Context, args: Args, operation: Operation) -> Result {
    sized(ctx, args.from(2), |ctx| {
        let key = ctx.key(args.at(1));
        let result = combine(ctx, args.from(2), operation)?;
        ctx.reply.integer(result.contents().len());
        ctx.txn.make_room(Entry::bytes_for(key.name, result.heap_bytes()), &[])?;
        Ok(ctx.txn.store_collection(key, result)?)
    })
}

fn sintercard(ctx: &mut Context, args: Args) -> Result {
    let count = parse_integer(args.at(1)).filter(|count| *count > 0);
    let count = count.ok_or("ERR numkeys should be greater than 0")? as usize;
    if count > args.len() - 2 {
        return Err(error("ERR Number of keys can't be greater than number of args"));
    }
    let mut limit = usize::MAX;
    let mut rest = args.from(2 + count);
    while let Some(word) = rest.take() {
        let value = rest.take().filter(|_| word.eq_ignore_ascii_case(b"LIMIT")).ok_or(SYNTAX)?;
        limit = match parse_integer(value) {
            Some(0) => usize::MAX,
            Some(most @ 1..) => most as usize,
            _ => return Err(error("ERR LIMIT can't be negative")),
        };
    }
    let names = args.range(2..2 + count);
    sized(ctx, names, |ctx| {
        let found = common(operands(ctx, names)?).take(limit).count();
        ctx.reply.integer(found);
        Ok(())
    })
}

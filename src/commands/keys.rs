//! Commands on keys of any type.

use super::expiry::{Deadline, Unit, set_expiry};
use super::glob;
use crate::engine::context::{Context, Keyword, integer, is_flush_mode};
use crate::engine::error::{Error, Result, SYNTAX, error};
use crate::engine::table::{Command, Flags, Handler::One, Keys, flags};
use crate::filter::FilterError;
use crate::guard::require_complete;
use crate::keyspace::{DATABASES, Entry, Expiry, Key, KeyChange, Value};
use crate::node::Stat;
use crate::persist::rdb::{self, Payload, RdbError};
use crate::resp::Args;

const SAME_KEY: Error = error("ERR source and destination objects are the same");
/// About what walking past a key costs, in the bytes by which long work is judged.
const BYTES_PER_KEY: usize = 256;

pub const COMMANDS: &[Command] = &[
    Command {
        name: "del",
        arity: -2,
        keys: Keys::ALL,
        flags: Flags::WRITE,
        run: One(del),
        syntax: "key...",
        summary: "Deletes keys.",
    },
    Command {
        name: "unlink",
        arity: -2,
        keys: Keys::ALL,
        flags: Flags::WRITE,
        run: One(del),
        syntax: "key...",
        summary: "Deletes keys, as DEL does; both free large filters in the background.",
    },
    Command {
        name: "exists",
        arity: -2,
        keys: Keys::ALL,
        flags: Flags::READ,
        run: One(exists),
        syntax: "key...",
        summary: "Counts the keys that exist.",
    },
    Command {
        name: "type",
        arity: 2,
        keys: Keys::FIRST,
        flags: Flags::READ,
        run: One(type_of),
        syntax: "key",
        summary: "Returns the type of a key's value.",
    },
    Command {
        name: "rename",
        arity: 3,
        keys: Keys::FIRST_TWO,
        flags: Flags::WRITE,
        run: One(|ctx, args| rename(ctx, args, true)),
        syntax: "key newkey",
        summary: "Renames a key; a filter stays ready, or being rebuilt.",
    },
    Command {
        name: "renamenx",
        arity: 3,
        keys: Keys::FIRST_TWO,
        flags: Flags::WRITE,
        run: One(|ctx, args| rename(ctx, args, false)),
        syntax: "key newkey",
        summary: "Renames a key if the new name is free.",
    },
    Command {
        name: "copy",
        arity: -3,
        keys: Keys::FIRST_TWO,
        flags: Flags::WRITE,
        run: One(copy),
        syntax: "source destination [DB database] [REPLACE]",
        summary: "Copies a value; a filter's copy is not ready.",
    },
    Command {
        name: "move",
        arity: 3,
        keys: Keys::FIRST,
        flags: Flags::WRITE,
        run: One(move_to),
        syntax: "key database",
        summary: "Moves a key to another database.",
    },
    Command {
        name: "keys",
        arity: 2,
        keys: Keys::Walk,
        flags: Flags::READ,
        run: One(keys),
        syntax: "pattern",
        summary: "Returns all keys that match a pattern.",
    },
    Command {
        name: "scan",
        arity: -2,
        keys: Keys::Walk,
        flags: Flags::READ,
        run: One(scan),
        syntax: "cursor [MATCH pattern] [COUNT count] [TYPE type]",
        summary: "Walks the keys a few at a time.",
    },
    Command {
        name: "dbsize",
        arity: 1,
        keys: Keys::None,
        flags: Flags::READ,
        run: One(dbsize),
        syntax: "",
        summary: "Returns the number of keys in the database.",
    },
    Command {
        name: "flushdb",
        arity: -1,
        keys: Keys::Everything,
        flags: Flags::WRITE,
        run: One(|ctx, args| flush(ctx, args, ctx.session.db..ctx.session.db + 1)),
        syntax: "[ASYNC | SYNC]",
        summary: "Deletes all keys of the database.",
    },
    Command {
        name: "flushall",
        arity: -1,
        keys: Keys::Everything,
        flags: Flags::WRITE,
        run: One(|ctx, args| flush(ctx, args, 0..DATABASES)),
        syntax: "[ASYNC | SYNC]",
        summary: "Deletes all keys of all databases.",
    },
    Command {
        name: "dump",
        arity: 2,
        keys: Keys::FIRST,
        flags: flags!(READ | CHECK | MAYBE_FILTER),
        run: One(dump),
        syntax: "key",
        summary: "Returns a value in the form that RESTORE takes.",
    },
    Command {
        name: "restore",
        arity: -4,
        keys: Keys::FIRST,
        flags: Flags::WRITE,
        run: One(restore),
        syntax: "key ttl payload [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]",
        summary: "Creates a key from what DUMP returned, here or in Redis.",
    },
    Command {
        name: "memory|usage",
        arity: -3,
        keys: Keys::Range { first: 2, last: 2, step: 1 },
        flags: Flags::READ,
        run: One(memory_usage),
        syntax: "key [SAMPLES count]",
        summary: "Returns the bytes that a key takes.",
    },
];

pub(super) fn database(index: &[u8]) -> Result<u8> {
    u8::try_from(integer(index)?)
        .ok()
        .filter(|db| *db < DATABASES)
        .ok_or(error("ERR DB index is out of range"))
}

fn type_name(entry: &Entry) -> &'static str {
    entry.value().type_name()
}

fn del(ctx: &mut Context, args: Args) -> Result {
    let deleted = args.from(1).iter().filter(|name| ctx.txn.delete(ctx.key(name))).count();
    ctx.reply.integer(deleted);
    Ok(())
}

fn exists(ctx: &mut Context, args: Args) -> Result {
    let found = args.from(1).iter().filter(|name| ctx.txn.get(ctx.key(name)).is_some()).count();
    ctx.tally.add(Stat::KeyHits, found);
    ctx.tally.add(Stat::KeyMisses, args.len() - 1 - found);
    ctx.reply.integer(found);
    Ok(())
}

fn type_of(ctx: &mut Context, args: Args) -> Result {
    ctx.reply.status(ctx.txn.get(ctx.key(args.at(1))).map_or("none", type_name));
    Ok(())
}

/// A Redis primary has put a value of a type that we lack under `key`, so ours is out of date.
fn left_out(ctx: &mut Context, key: Key, cause: Error) -> Error {
    if ctx.session.is_redis_upstream() && ctx.node.settings().skip_unsupported {
        ctx.txn.delete(key);
    }
    cause
}

fn rename(ctx: &mut Context, args: Args, replaces: bool) -> Result {
    let from = ctx.key(args.at(1));
    let to = ctx.key(args.at(2));
    if ctx.txn.get(from).is_none() {
        return Err(left_out(ctx, to, error("ERR no such key")));
    }
    let applies = from != to && (replaces || ctx.txn.get(to).is_none());
    if applies {
        if let Some(longer @ 1..) = to.name.len().checked_sub(from.name.len().max(1024)) {
            ctx.txn.make_room(longer, &[from])?;
        }
        ctx.txn.apply(from, KeyChange::Rename(to))?;
    }
    if replaces {
        ctx.reply.ok()
    } else {
        ctx.reply.integer(u8::from(applies))
    }
    Ok(())
}

fn move_to(ctx: &mut Context, args: Args) -> Result {
    let from = ctx.key(args.at(1));
    let to = Key::new(database(args.at(2))?, args.at(1));
    if from == to {
        return Err(SAME_KEY);
    }
    let applies = ctx.txn.get(from).is_some() && ctx.txn.get(to).is_none();
    if applies {
        ctx.txn.apply(from, KeyChange::Rename(to))?;
    }
    ctx.reply.integer(u8::from(applies));
    Ok(())
}

fn copy(ctx: &mut Context, args: Args) -> Result {
    let mut db = ctx.session.db;
    let mut replaces = false;
    let mut rest = args.from(3);
    while let Some(word) = rest.take() {
        match Keyword::of(word).name() {
            b"REPLACE" => replaces = true,
            b"DB" => db = database(rest.take().ok_or(SYNTAX)?)?,
            _ => return Err(SYNTAX),
        }
    }
    let from = ctx.key(args.at(1));
    let to = Key::new(db, args.at(2));
    if from == to {
        return Err(SAME_KEY);
    }
    if ctx.session.is_redis_upstream() && ctx.txn.get(from).is_none() {
        return Err(left_out(ctx, to, error("ERR no such key")));
    }
    let source = ctx.txn.get(from).filter(|_| replaces || ctx.txn.get(to).is_none());
    source.and_then(Entry::as_filter).map(require_complete).transpose()?;
    let bytes = source.map(|source| source.bytes() + to.name.len());
    if let Some(bytes) = bytes {
        ctx.sized(bytes, |ctx| {
            ctx.txn.settle_source(from)?;
            ctx.txn.make_room(bytes, &[from])?;
            ctx.txn.apply(from, KeyChange::Copy(to))
        })?;
    }
    ctx.reply.integer(u8::from(bytes.is_some()));
    Ok(())
}

/// Replies with the matching keys among the next `count`, and returns the cursor after them.
fn walk(ctx: &mut Context, cursor: u64, count: usize, wanted: impl Fn(&Entry) -> bool) -> u64 {
    let db = ctx.session.db;
    let start = ctx.reply.buffer.len();
    let mut found = 0;
    let mut seen = 0;
    let cursor =
        ctx.sized(count.min(ctx.node.keyspace.totals.keys_in(db).0) * BYTES_PER_KEY, |ctx| {
            ctx.txn.scan(db, cursor, |entry| {
                if wanted(entry) {
                    ctx.reply.bulk(entry.name());
                    found += 1;
                }
                seen += 1;
                seen < count
            })
        });
    ctx.reply.insert_at(start, |reply| reply.array(found));
    cursor
}

fn keys(ctx: &mut Context, args: Args) -> Result {
    let pattern = glob::checked(args.at(1))?;
    walk(ctx, 0, usize::MAX, |entry| glob::matches(pattern, entry.name()));
    Ok(())
}

fn scan(ctx: &mut Context, args: Args) -> Result {
    let cursor = str::from_utf8(args.at(1))
        .ok()
        .and_then(|text| text.parse().ok())
        .ok_or("ERR invalid cursor")?;
    let mut pattern = &b"*"[..];
    let mut count = 10;
    let mut wanted_type = None;
    let mut rest = args.from(2);
    while let Some(word) = rest.take() {
        match (Keyword::of(word).name(), rest.take().ok_or(SYNTAX)?) {
            (b"MATCH", value) => pattern = glob::checked(value)?,
            (b"COUNT", value) => {
                count = usize::try_from(integer(value)?)
                    .ok()
                    .filter(|count| *count > 0)
                    .ok_or(SYNTAX)?
            }
            (b"TYPE", value) => wanted_type = Some(value),
            _ => return Err(SYNTAX),
        }
    }
    let start = ctx.reply.buffer.len();
    let cursor = walk(ctx, cursor, count, |entry| {
        wanted_type.is_none_or(|wanted| wanted.eq_ignore_ascii_case(type_name(entry).as_bytes()))
            && glob::matches(pattern, entry.name())
    });
    ctx.reply.insert_at(start, |reply| {
        reply.array(2);
        reply.bulk(itoa::Buffer::new().format(cursor));
    });
    Ok(())
}

fn dbsize(ctx: &mut Context, _: Args) -> Result {
    ctx.reply.integer(ctx.node.keyspace.totals.keys_in(ctx.session.db).0);
    Ok(())
}

fn flush(ctx: &mut Context, args: Args, databases: std::ops::Range<u8>) -> Result {
    if !is_flush_mode(args.from(1)) {
        return Err(SYNTAX);
    }
    // During a snapshot, each key that it has not saved yet is set aside.
    let keys: usize = databases.clone().map(|db| ctx.node.keyspace.totals.keys_in(db).0).sum();
    ctx.sized(keys * BYTES_PER_KEY, |ctx| databases.for_each(|db| ctx.txn.flush_database(db)));
    ctx.reply.ok();
    Ok(())
}

fn refusal(cause: RdbError) -> Error {
    match cause {
        RdbError::Checksum => error("ERR DUMP payload version or checksum are wrong"),
        RdbError::Filter(error @ FilterError::NoMemory(_)) => error.into(),
        RdbError::UnknownType(_) => error(
            "ERR Bad data format: Bloomgate has no lists, sorted sets, streams or hashes with expiring fields",
        ),
        _ => error("ERR Bad data format"),
    }
}

fn dump(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let bytes = ctx.txn.get(key).map_or(0, Entry::bytes);
    if bytes > ctx.reply.limit {
        return Err(error(
            "ERR the value is larger than a reply may be; copy it with SCANDUMP and LOADCHUNK",
        ));
    }
    ctx.sized(bytes, |ctx| {
        let value = ctx.txn.read(key);
        if let Some(Value::Filter(stored)) = value {
            require_complete(stored)?;
        }
        ctx.reply.bulk_or_null(value.map(rdb::dump).transpose().map_err(refusal)?);
        Ok(())
    })
}

fn restore(ctx: &mut Context, args: Args) -> Result {
    let mut replaces = false;
    let mut is_absolute = false;
    let mut rest = args.from(4);
    while let Some(word) = rest.take() {
        match Keyword::of(word).name() {
            b"REPLACE" => replaces = true,
            b"ABSTTL" => is_absolute = true,
            // Hints for eviction, which a restored string does without.
            b"IDLETIME" | b"FREQ" => drop(integer(rest.take().ok_or(SYNTAX)?)?),
            _ => return Err(SYNTAX),
        }
    }
    let key = ctx.key(args.at(1));
    if !replaces && ctx.txn.get(key).is_some() {
        return Err(error("BUSYKEY Target key name already exists."));
    }
    let expiry = match integer(args.at(2))? {
        ..0 => return Err(error("ERR Invalid TTL value, must be >= 0")),
        0 => Expiry::NEVER,
        ttl => Deadline { unit: Unit::Millis, is_absolute }.resolve(ctx, ttl, args.at(0))?,
    };
    let payload = ctx.sized(args.at(3).len(), |_| Payload::check(args.at(3)));
    let payload = payload.map_err(|cause| left_out(ctx, key, refusal(cause)))?;
    ctx.sized(payload.bytes, |ctx| {
        ctx.txn.make_room(Entry::bytes_for(key.name, payload.bytes), &[])?;
        ctx.txn.restore(key, payload.read().map_err(refusal)?, args.at(3).len())?;
        if expiry.is_set() { set_expiry(ctx, key, expiry) } else { Ok(()) }
    })?;
    ctx.reply.ok();
    Ok(())
}

fn memory_usage(ctx: &mut Context, args: Args) -> Result {
    match (args.get(3).map(Keyword::of), args.len()) {
        (None, _) => {}
        (Some(option), 5) if option.name() == b"SAMPLES" => drop(integer(args.at(4))?),
        _ => return Err(SYNTAX),
    }
    match ctx.txn.get(ctx.key(args.at(2))) {
        Some(entry) => ctx.reply.integer(entry.bytes()),
        None => ctx.reply.null(),
    }
    Ok(())
}

//! The `CF.` commands.

use super::errors::refusal_error;
use super::items::{self, ItemArgs};
use super::options::{self, MAX_EXPANSION, Placement, UNKNOWN_OPTION, default_cuckoo, integer_in};
use super::{CHECKS_ITEMS, READ, WRITE, WRITES_ITEMS, create, transfer};
use crate::engine::context::{Context, Keyword};
use crate::engine::error::{NOT_FOUND, Result, WRONG_TYPE, error, wrong_arity};
use crate::engine::table::{Command, Handler::*, Keys, Run};
use crate::filter::redis::CuckooHeader;
use crate::filter::{Blueprint, CuckooParams, Edit};
use crate::guard::{AddRules, Family, Refusal, has_most_tables, readiness, require_whole};
use crate::keyspace::{FilterChange, Generation};
use crate::node::Stat;
use crate::resp::{Args, parse_integer};

const CUCKOO: Family = Family::Cuckoo;
const INSERT_SYNTAX: &str = "key [CAPACITY capacity] [NOCREATE] [ERROR rate] [SEED seed] [LAYOUT <NATIVE | REDIS>] ITEMS item...";

pub const COMMANDS: &[Command] = &[
    Command {
        name: "cf.reserve",
        arity: -3,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(reserve),
        syntax: "key capacity [BUCKETSIZE size] [MAXITERATIONS count] [EXPANSION factor] [ERROR rate] [SEED seed] [LAYOUT <NATIVE | REDIS>]",
        summary: "Creates an empty cuckoo filter.",
    },
    Command {
        name: "cf.add",
        arity: 3,
        keys: Keys::FIRST,
        flags: WRITES_ITEMS,
        run: Many(|ctx, run| add(ctx, run, false)),
        syntax: "key item",
        summary: "Adds a copy of an item.",
    },
    Command {
        name: "cf.addnx",
        arity: 3,
        keys: Keys::FIRST,
        flags: WRITES_ITEMS,
        run: Many(|ctx, run| add(ctx, run, true)),
        syntax: "key item",
        summary: "Adds an item unless it seems to be present.",
    },
    Command {
        name: "cf.insert",
        arity: -4,
        keys: Keys::FIRST,
        flags: WRITES_ITEMS,
        run: One(|ctx, args| insert(ctx, args, false)),
        syntax: INSERT_SYNTAX,
        summary: "Adds a copy of each item, creating the filter as told if it is missing.",
    },
    Command {
        name: "cf.insertnx",
        arity: -4,
        keys: Keys::FIRST,
        flags: WRITES_ITEMS,
        run: One(|ctx, args| insert(ctx, args, true)),
        syntax: INSERT_SYNTAX,
        summary: "Adds the items that do not seem to be present.",
    },
    Command {
        name: "cf.exists",
        arity: 3,
        keys: Keys::FIRST,
        flags: CHECKS_ITEMS,
        run: Many(|ctx, run| items::exists(ctx, CUCKOO, run.key, ItemArgs::of_run(run))),
        syntax: "key item",
        summary: "Says whether an item may be present.",
    },
    Command {
        name: "cf.mexists",
        arity: -3,
        keys: Keys::FIRST,
        flags: CHECKS_ITEMS,
        run: One(|ctx, args| items::exists_in_array(ctx, CUCKOO, args)),
        syntax: "key item...",
        summary: "Says of each item whether it may be present.",
    },
    Command {
        name: "cf.count",
        arity: 3,
        keys: Keys::FIRST,
        flags: CHECKS_ITEMS,
        run: Many(|ctx, run| items::count(ctx, CUCKOO, run)),
        syntax: "key item",
        summary: "Estimates the copies of an item.",
    },
    Command {
        name: "cf.del",
        arity: 3,
        keys: Keys::FIRST,
        flags: WRITES_ITEMS,
        run: Many(del),
        syntax: "key item",
        summary: "Removes one copy of an item that was added.",
    },
    Command {
        name: "cf.compact",
        arity: 2,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(compact),
        syntax: "key",
        summary: "Moves items to older tables and frees the emptied ones.",
    },
    Command {
        name: "cf.info",
        arity: 2,
        keys: Keys::FIRST,
        flags: READ,
        run: One(info),
        syntax: "key",
        summary: "Returns RedisBloom's description of a filter.",
    },
    Command {
        name: "cf.debug",
        arity: 2,
        keys: Keys::FIRST,
        flags: READ,
        run: One(debug),
        syntax: "key",
        summary: "Describes a filter in one line.",
    },
    Command {
        name: "cf.scandump",
        arity: 3,
        keys: Keys::FIRST,
        flags: CHECKS_ITEMS,
        run: One(|ctx, args| transfer::scandump(ctx, CUCKOO, args)),
        syntax: "key iterator",
        summary: "Returns the next chunk of a copy of a filter.",
    },
    Command {
        name: "cf.loadchunk",
        arity: 4,
        keys: Keys::FIRST,
        flags: WRITES_ITEMS,
        run: One(|ctx, args| transfer::loadchunk(ctx, CUCKOO, args)),
        syntax: "key iterator data",
        summary: "Loads a chunk that CF.SCANDUMP returned, here or in Redis.",
    },
];

/// Takes one of the options that the commands have beyond Redis's.
fn take_own_option(
    name: &[u8],
    value: Result<&[u8]>,
    params: &mut CuckooParams,
    placement: &mut Placement,
) -> Result {
    match name {
        b"SEED" => placement.take_seed(value?),
        b"LAYOUT" => placement.take_layout(value?),
        b"ERROR" => {
            params.error_rate = options::checked_rate(value?)?;
            placement.needs_native = true;
            Ok(())
        }
        _ => Err(UNKNOWN_OPTION),
    }
}

fn reserve(ctx: &mut Context, args: Args) -> Result {
    if args.len().is_multiple_of(2) {
        return Err(wrong_arity("cf.reserve"));
    }
    let capacity = parse_integer(args.at(2)).ok_or("Bad capacity")?;
    let mut params = default_cuckoo(ctx);
    let mut placement = Placement::default();
    let mut rest = args.from(3);
    let mut iterations = None;
    let mut bucket_size = None;
    let mut expansion = None;
    while let Some((word, value)) = rest.take().zip(rest.take()) {
        match Keyword::of(word).name() {
            b"MAXITERATIONS" => iterations = iterations.or(Some(value)),
            b"BUCKETSIZE" => bucket_size = bucket_size.or(Some(value)),
            b"EXPANSION" => expansion = expansion.or(Some(value)),
            name => take_own_option(name, Ok(value), &mut params, &mut placement)?,
        }
    }
    // Of several faults Redis names the first in this order.
    if let Some(value) = iterations {
        let errors = [
            "Couldn't parse MAXITERATIONS",
            "MAXITERATIONS: value must be in the range [1, 65535]",
        ];
        params.max_iterations = integer_in(value, 1..=65_535, errors)?;
    }
    if let Some(value) = bucket_size {
        let errors =
            ["Couldn't parse BUCKETSIZE", "BUCKETSIZE: value must be in the range [1, 255]"];
        params.bucket_size = integer_in(value, 1..=255, errors)?;
    }
    if let Some(value) = expansion {
        let errors =
            ["Couldn't parse EXPANSION", "EXPANSION: value must be in the range [0, 32768]"];
        params.expansion = integer_in(value, 0..=MAX_EXPANSION, errors)?;
    }
    if capacity < 2 * i64::from(params.bucket_size) {
        return Err(error("Capacity must be in the range [2 * BUCKETSIZE, 9223372036854775807]"));
    }
    params.capacity = capacity as u64;
    placement.settle(&mut params.seed, &mut params.layout)?;
    create(ctx, CUCKOO, ctx.key(args.at(1)), || Blueprint::cuckoo(params))
}

fn add_rules(ctx: &Context, only_new: bool) -> AddRules {
    // What a Redis primary has added, we must add too.
    let is_limited = !ctx.session.is_redis_upstream();
    AddRules {
        family: CUCKOO,
        only_new,
        stops_at_refusal: false,
        most_tables: is_limited.then_some(ctx.session.settings.cf_max_tables.into()),
    }
}

fn add(ctx: &mut Context, run: Run, only_new: bool) -> Result {
    let rules = add_rules(ctx, only_new);
    items::add_each(ctx, rules, run, |ctx| Ok(Blueprint::cuckoo(default_cuckoo(ctx))?))
}

fn insert(ctx: &mut Context, args: Args, only_new: bool) -> Result {
    let no_value = || wrong_arity(if only_new { "cf.insertnx" } else { "cf.insert" });
    let mut params = default_cuckoo(ctx);
    let mut placement = Placement::default();
    let mut creates = true;
    let mut rest = args.from(2);
    loop {
        match Keyword::of(rest.take().ok_or_else(no_value)?).name() {
            b"ITEMS" if rest.is_empty() => return Err(no_value()),
            b"ITEMS" => break,
            b"CAPACITY" => {
                let errors = [
                    "Bad capacity",
                    "Capacity must be in the range [cf-bucket-size * 2, 9223372036854775807]",
                ];
                params.capacity = integer_in(
                    rest.take().ok_or_else(no_value)?,
                    2 * i64::from(params.bucket_size)..=i64::MAX,
                    errors,
                )?;
            }
            b"NOCREATE" => creates = false,
            name => take_own_option(
                name,
                rest.take().ok_or_else(no_value),
                &mut params,
                &mut placement,
            )?,
        }
    }
    placement.settle(&mut params.seed, &mut params.layout)?;
    let key = ctx.key(args.at(1));
    // RedisBloom looks at the number of tables once for a command, and refuses it as a whole.
    let mut rules = add_rules(ctx, only_new);
    if let Some(most) = rules.most_tables.take()
        && CUCKOO.find(&ctx.txn, key)?.is_some_and(|stored| has_most_tables(stored.filter(), most))
    {
        ctx.tally.add(Stat::RefusedAdds, 1);
        readiness::note_refusal(&mut ctx.txn, key)?;
        return Err(refusal_error(Refusal::TooManyTables, CUCKOO));
    }
    items::add_in_array(ctx, rules, key, rest, |_| {
        if creates { Ok(Blueprint::cuckoo(params)?) } else { Err(NOT_FOUND) }
    })
}

fn del(ctx: &mut Context, run: Run) -> Result {
    let hasher =
        require_whole(CUCKOO.find(&ctx.txn, run.key)?.ok_or("Not found")?)?.filter().hasher();
    items::remove(ctx, hasher, run)
}

fn compact(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let bytes =
        require_whole(CUCKOO.find(&ctx.txn, key)?.ok_or("Cuckoo filter was not found")?)?.bytes();
    // Moving an entry costs far more than copying its bytes.
    ctx.sized(bytes * 64, |ctx| {
        ctx.txn.change_filter(key, FilterChange::Edit(Generation::Current, Edit::Compact))
    })?;
    ctx.reply.ok();
    Ok(())
}

fn describe(ctx: &Context, args: Args) -> Result<(CuckooHeader, usize)> {
    let stored = CUCKOO.existing(&ctx.txn, ctx.key(args.at(1)))?;
    Ok((stored.filter().cuckoo_header().ok_or(WRONG_TYPE)?, stored.bytes() + size_of_val(stored)))
}

fn info(ctx: &mut Context, args: Args) -> Result {
    let (header, bytes) = describe(ctx, args)?;
    let fields = [
        ("Size", bytes as u64),
        ("Number of buckets", header.buckets),
        ("Number of filters", header.tables),
        ("Number of items inserted", header.items),
        ("Number of items deleted", header.deletes),
        ("Bucket size", header.bucket_size.into()),
        ("Expansion rate", header.expansion.into()),
        ("Max iterations", header.max_iterations.into()),
    ];
    ctx.reply.map(fields.len());
    for (name, value) in fields {
        ctx.reply.status(name);
        ctx.reply.integer(value as i64);
    }
    Ok(())
}

fn debug(ctx: &mut Context, args: Args) -> Result {
    let CuckooHeader { items, buckets, deletes, tables, bucket_size, max_iterations, expansion } =
        describe(ctx, args)?.0;
    ctx.reply.bulk(format!(
        "bktsize:{bucket_size} buckets:{buckets} items:{items} deletes:{deletes} filters:{tables} max_iterations:{max_iterations} expansion:{expansion}"
    ));
    Ok(())
}

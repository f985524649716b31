//! The `BF.` commands on plain, counting and window filters.

use super::items::{self, ItemArgs};
use super::options::{self, MAX_EXPANSION, Placement, UNKNOWN_OPTION, default_bloom, integer_in};
use super::{CHECKS_ITEMS, READ, WRITE, WRITES_ITEMS, create, transfer};
use crate::engine::context::{Context, Keyword};
use crate::engine::error::{Error, NOT_FOUND, Result, error, wrong_arity};
use crate::engine::table::{Command, Handler::*, Keys, Run};
use crate::filter::{BloomParams, Blueprint, FilterKind, Hasher, LayerSummary};
use crate::guard::{self, AddRules, Family};
use crate::keyspace::Key;
use crate::resp::{Args, parse_float, parse_integer};

const BLOOM: Family = Family::Bloom;
const NOT_COUNTING: Error = error(
    "ERR this filter cannot delete or count; reserve it with COUNTING, or use a cuckoo filter (CF.RESERVE)",
);

pub const COMMANDS: &[Command] = &[
    Command {
        name: "bf.reserve",
        arity: -4,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(reserve),
        syntax: "key error-rate capacity [EXPANSION factor | NONSCALING] [SEED seed] [LAYOUT <NATIVE | REDIS>] [COUNTING | WINDOW seconds]",
        summary: "Creates an empty Bloom filter.",
    },
    Command {
        name: "bf.add",
        arity: 3,
        keys: Keys::FIRST,
        flags: WRITES_ITEMS,
        run: Many(add),
        syntax: "key item",
        summary: "Adds an item, and says whether it was new.",
    },
    Command {
        name: "bf.madd",
        arity: -3,
        keys: Keys::FIRST,
        flags: WRITES_ITEMS,
        run: One(madd),
        syntax: "key item...",
        summary: "Adds items, and says of each whether it was new.",
    },
    Command {
        name: "bf.insert",
        arity: -4,
        keys: Keys::FIRST,
        flags: WRITES_ITEMS,
        run: One(insert),
        syntax: "key [CAPACITY capacity] [ERROR rate] [EXPANSION factor] [NOCREATE] [NONSCALING] [SEED seed] [LAYOUT <NATIVE | REDIS>] [COUNTING | WINDOW seconds] ITEMS item...",
        summary: "Adds items, creating the filter as told if it is missing.",
    },
    Command {
        name: "bf.exists",
        arity: 3,
        keys: Keys::FIRST,
        flags: CHECKS_ITEMS,
        run: Many(|ctx, run| items::exists(ctx, BLOOM, run.key, ItemArgs::of_run(run))),
        syntax: "key item",
        summary: "Says whether an item may be present.",
    },
    Command {
        name: "bf.mexists",
        arity: -3,
        keys: Keys::FIRST,
        flags: CHECKS_ITEMS,
        run: One(|ctx, args| items::exists_in_array(ctx, BLOOM, args)),
        syntax: "key item...",
        summary: "Says of each item whether it may be present.",
    },
    Command {
        name: "bf.del",
        arity: 3,
        keys: Keys::FIRST,
        flags: WRITES_ITEMS,
        run: Many(del),
        syntax: "key item",
        summary: "Removes one copy of an item from a COUNTING filter.",
    },
    Command {
        name: "bf.count",
        arity: 3,
        keys: Keys::FIRST,
        flags: CHECKS_ITEMS,
        run: Many(count),
        syntax: "key item",
        summary: "Estimates the copies of an item in a COUNTING filter.",
    },
    Command {
        name: "bf.merge",
        arity: -3,
        keys: Keys::ALL,
        flags: WRITE,
        run: One(merge),
        syntax: "destination source...",
        summary: "Adds to a plain filter the items of others of its seed and shape.",
    },
    Command {
        name: "bf.card",
        arity: 2,
        keys: Keys::FIRST,
        flags: READ,
        run: One(card),
        syntax: "key",
        summary: "Returns the number of items counted.",
    },
    Command {
        name: "bf.info",
        arity: -2,
        keys: Keys::FIRST,
        flags: READ,
        run: One(info),
        syntax: "key [CAPACITY | SIZE | FILTERS | ITEMS | EXPANSION]",
        summary: "Returns RedisBloom's description of a filter.",
    },
    Command {
        name: "bf.debug",
        arity: 2,
        keys: Keys::FIRST,
        flags: READ,
        run: One(debug),
        syntax: "key",
        summary: "Describes a filter's layers.",
    },
    Command {
        name: "bf.scandump",
        arity: 3,
        keys: Keys::FIRST,
        flags: CHECKS_ITEMS,
        run: One(|ctx, args| transfer::scandump(ctx, BLOOM, args)),
        syntax: "key iterator",
        summary: "Returns the next chunk of a copy of a filter.",
    },
    Command {
        name: "bf.loadchunk",
        arity: 4,
        keys: Keys::FIRST,
        flags: WRITES_ITEMS,
        run: One(|ctx, args| transfer::loadchunk(ctx, BLOOM, args)),
        syntax: "key iterator data",
        summary: "Loads a chunk that BF.SCANDUMP returned, here or in Redis.",
    },
];

/// Takes one of the options that `BF.RESERVE` and `BF.INSERT` have beyond Redis's.
fn take_own_option(
    name: &[u8],
    rest: &mut Args,
    params: &mut BloomParams,
    placement: &mut Placement,
    no_value: Error,
) -> Result {
    match name {
        b"SEED" => return placement.take_seed(rest.take().ok_or(no_value)?),
        b"LAYOUT" => return placement.take_layout(rest.take().ok_or(no_value)?),
        b"COUNTING" => params.counting = true,
        b"WINDOW" => {
            let seconds =
                parse_float(rest.take().ok_or(no_value)?).filter(|seconds| *seconds > 0.0);
            params.window = Some(
                (seconds.ok_or("ERR the window must be a positive number of seconds")? * 1000.0)
                    .ceil() as u64,
            );
        }
        _ => return Err(UNKNOWN_OPTION),
    }
    placement.needs_native = true;
    Ok(())
}

fn reserve(ctx: &mut Context, args: Args) -> Result {
    let error_rate = options::checked_rate(args.at(2))?;
    let capacity = options::checked_capacity(args.at(3))?;
    let mut params = BloomParams { error_rate, capacity, ..default_bloom(ctx) };
    let mut placement = Placement::default();
    let mut expansion = None;
    let mut rest = args.from(4);
    while let Some(word) = rest.take() {
        match Keyword::of(word).name() {
            b"EXPANSION" => expansion = Some(rest.take()),
            b"NONSCALING" => params.scaling = false,
            name => take_own_option(
                name,
                &mut rest,
                &mut params,
                &mut placement,
                wrong_arity("bf.reserve"),
            )?,
        }
    }
    if !params.scaling
        && expansion.flatten().and_then(parse_integer).is_some_and(|factor| factor != 0)
    {
        return Err(error("Nonscaling filters cannot expand"));
    }
    params.expansion = expansion.map_or(Ok(params.expansion), options::checked_expansion)?;
    placement.settle(&mut params.seed, &mut params.layout)?;
    create(ctx, BLOOM, ctx.key(args.at(1)), || Blueprint::bloom(params))
}

fn default_plan(ctx: &Context) -> Result<Blueprint> {
    Ok(Blueprint::bloom(default_bloom(ctx))?)
}

fn add(ctx: &mut Context, run: Run) -> Result {
    items::add_each(ctx, AddRules::BLOOM, run, default_plan)
}

fn madd(ctx: &mut Context, args: Args) -> Result {
    items::add_in_array(ctx, AddRules::BLOOM, ctx.key(args.at(1)), args.from(2), default_plan)
}

fn insert(ctx: &mut Context, args: Args) -> Result {
    let no_value = || wrong_arity("bf.insert");
    let mut params = default_bloom(ctx);
    let mut placement = Placement::default();
    let mut creates = true;
    let mut rest = args.from(2);
    loop {
        match Keyword::of(rest.take().ok_or_else(no_value)?).name() {
            b"ITEMS" if rest.is_empty() => return Err(no_value()),
            b"ITEMS" => break,
            b"CAPACITY" => {
                params.capacity = integer_in(
                    rest.take().ok_or_else(no_value)?,
                    1..=i64::MAX,
                    ["Bad capacity"; 2],
                )?
            }
            b"ERROR" => {
                params.error_rate =
                    options::rate(rest.take().ok_or_else(no_value)?, ["Bad error rate"; 2])?
            }
            b"EXPANSION" => {
                params.expansion = integer_in(
                    rest.take().ok_or_else(no_value)?,
                    0..=MAX_EXPANSION,
                    ["Bad expansion"; 2],
                )?
            }
            b"NOCREATE" => creates = false,
            b"NONSCALING" => params.scaling = false,
            name => take_own_option(name, &mut rest, &mut params, &mut placement, no_value())?,
        }
    }
    placement.settle(&mut params.seed, &mut params.layout)?;
    items::add_in_array(ctx, AddRules::BLOOM, ctx.key(args.at(1)), rest, |_| {
        if creates { Ok(Blueprint::bloom(params)?) } else { Err(NOT_FOUND) }
    })
}

fn del(ctx: &mut Context, run: Run) -> Result {
    let filter = BLOOM.whole(&ctx.txn, run.key)?.filter();
    if !filter.can_remove() {
        return Err(NOT_COUNTING);
    }
    items::remove(ctx, filter.hasher(), run)
}

fn count(ctx: &mut Context, run: Run) -> Result {
    if BLOOM.find(&ctx.txn, run.key)?.is_some_and(|stored| !stored.filter().can_remove()) {
        return Err(NOT_COUNTING);
    }
    items::count(ctx, BLOOM, run)
}

fn merge(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let mut sources: Vec<Key> =
        args.from(2).iter().map(|name| ctx.key(name)).filter(|source| *source != key).collect();
    sources.sort_unstable_by_key(|source| source.name);
    sources.dedup();
    let first = BLOOM.whole(&ctx.txn, ctx.key(args.at(2)))?.filter();
    ctx.sized(first.bytes().saturating_mul(sources.len()), |ctx| {
        guard::merge(&mut ctx.txn, key, &sources)
    })?;
    ctx.reply.ok();
    Ok(())
}

fn card(ctx: &mut Context, args: Args) -> Result {
    ctx.reply.integer(
        BLOOM
            .find(&ctx.txn, ctx.key(args.at(1)))?
            .map_or(0, |stored| stored.filter().summary().items),
    );
    Ok(())
}

fn info(ctx: &mut Context, args: Args) -> Result {
    if args.len() > 3 {
        return Err(wrong_arity("bf.info"));
    }
    let stored = BLOOM.existing(&ctx.txn, ctx.key(args.at(1)))?;
    let summary = stored.filter().summary();
    let fields = [
        ("CAPACITY", "Capacity", Some(summary.capacity)),
        ("SIZE", "Size", Some((stored.bytes() + size_of_val(stored)) as u64)),
        ("FILTERS", "Number of filters", Some(summary.layers.max(1) as u64)),
        ("ITEMS", "Number of items inserted", Some(summary.items)),
        (
            "EXPANSION",
            "Expansion rate",
            Some(summary.expansion.into()).filter(|factor| *factor > 0),
        ),
    ];
    let wanted = args.get(2).map(|word| {
        fields.iter().find(|(option, ..)| word.eq_ignore_ascii_case(option.as_bytes()))
    });
    let fields = wanted.map_or(Ok(&fields[..]), |field| {
        field.map(std::slice::from_ref).ok_or("Invalid information value")
    })?;
    let shows_names = ctx.reply.resp3 || wanted.is_none();
    if shows_names {
        ctx.reply.map(fields.len())
    } else {
        ctx.reply.array(1)
    }
    for (_, name, value) in fields {
        if shows_names {
            ctx.reply.status(name);
        }
        match value {
            Some(value) => ctx.reply.integer(*value),
            None => ctx.reply.null(),
        }
    }
    Ok(())
}

fn debug(ctx: &mut Context, args: Args) -> Result {
    let filter = BLOOM.existing(&ctx.txn, ctx.key(args.at(1)))?.filter();
    let hash_bits = match filter.hasher() {
        Hasher::Seeded(_) => 128,
        Hasher::RedisBloom32 => 32,
        Hasher::RedisBloom | Hasher::RedisCuckoo => 64,
    };
    let cell_bits = if filter.kind() == FilterKind::Counting { 4 } else { 1 };
    let mut lines = vec![format!("size:{}", filter.summary().items)];
    for LayerSummary { bytes, probes, capacity, items, error_rate } in filter.layers() {
        let bits = bytes * 8 / cell_bits;
        let ratio = six_digits(error_rate);
        lines.push(format!(
            "bytes:{bytes} bits:{bits} hashes:{probes} hashwidth:{hash_bits} capacity:{capacity} size:{items} ratio:{ratio}"
        ));
    }
    ctx.reply.bulks(lines);
    Ok(())
}

/// A rate as C's `%g` prints it.
fn six_digits(rate: f64) -> String {
    let rounded: f64 = format!("{rate:.5e}").parse().unwrap_or(rate);
    match format!("{rounded:e}").split_once("e-") {
        Some((digits, exponent)) if rounded < 1e-4 => format!("{digits}e-{exponent:0>2}"),
        _ => rounded.to_string(),
    }
}

//! The guard in front of a database: readiness, rebuilding, and the one-round-trip check.

use super::items::{self, Items, SPOILED};
use super::options::{self, Placement, default_bloom};
use super::{Family, READ, WRITE, WRITES_ITEMS, require_complete, require_whole};
use crate::engine::context::{Context, Keyword};
use crate::engine::error::{Error, Result, SYNTAX, error, wrong_arity};
use crate::engine::table::{Command, Handler::*, Keys, Run, flags};
use crate::filter::{BATCH, BloomParams, Blueprint, FilterKind, Hasher, all, positions};
use crate::keyspace::{FilterChange, Key, StoredFilter, Value};
use crate::node::Stat;
use crate::persist::random_u64;
use crate::resp::{Args, parse_integer};

const STALE_TOKEN: Error = error(
    "ERR no rebuild with this token is in progress: it has been superseded, committed or aborted",
);

pub const COMMANDS: &[Command] = &[
    Command {
        name: "bf.guard",
        arity: -3,
        keys: Keys::Range { first: 1, last: 4, step: 3 },
        flags: flags!(READ | ITEMS | WHILE_RESYNCING),
        run: Many(guard),
        syntax: "filter item [GET key]",
        summary: "Answers 0 if a ready filter surely lacks the item; else the cached string, or 1.",
    },
    Command {
        name: "bf.ready",
        arity: 2,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(ready),
        syntax: "filter",
        summary: "Declares that a filter holds the whole set.",
    },
    Command {
        name: "bf.rebuild",
        arity: -3,
        keys: Keys::FIRST,
        flags: WRITES_ITEMS,
        run: One(rebuild),
        syntax: "filter <BEGIN [ERROR rate] [CAPACITY capacity] [EXPANSION factor | NONSCALING] [LAYOUT <NATIVE | REDIS>] | ADD token item... | COMMIT token | ABORT [token]>",
        summary: "Fills a hidden next generation of a Bloom filter and swaps it in, losing no add.",
    },
    Command {
        name: "bf.clear",
        arity: 2,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(clear),
        syntax: "filter",
        summary: "Empties a filter of any kind and aborts its rebuild, keeping its settings and expiry.",
    },
    Command {
        name: "bf.stats",
        arity: 2,
        keys: Keys::FIRST,
        flags: READ,
        run: One(stats),
        syntax: "filter",
        summary: "Describes a filter of any kind, with its present error rate.",
    },
];

fn guard(ctx: &mut Context, run: Run) -> Result {
    let is_well_formed =
        |args: Args| args.len() == 3 || args.len() == 5 && args.at(3).eq_ignore_ascii_case(b"GET");
    if !run.requests().all(is_well_formed) {
        if run.count == 1 {
            return Err(SYNTAX);
        }
        for args in run.requests() {
            guard(ctx, Run { args, count: 1, ..run })
                .unwrap_or_else(|error| ctx.reply_errors(&error, 1));
        }
        return Ok(());
    }
    if ctx.gate.loading {
        (0..run.count).for_each(|_| ctx.reply.integer(1));
        return Ok(());
    }

    let Context { txn, reply, tally, .. } = ctx;
    let mut answer = |start: usize, mask: u64, len: usize| {
        if run.width() == 3 {
            return reply.zeros_and_ones(mask, len);
        }
        let keys: smallvec::SmallVec<[Key; BATCH]> = (start..start + len)
            .map(|index| Key::new(run.key.db, run.args.at(index * 5 + 4)))
            .collect();
        txn.prefetch(positions(mask & all(len)).map(|at| keys[at]));
        for (at, &key) in keys.iter().enumerate() {
            match (mask >> at & 1 == 1).then(|| txn.read(key)) {
                None => reply.integer(0),
                Some(Some(Value::Text(text))) => {
                    tally.add(Stat::KeyHits, 1);
                    reply.bulk(text);
                }
                Some(_) => {
                    tally.add(Stat::KeyMisses, 1);
                    reply.integer(1);
                }
            }
        }
    };
    let stored = Family::Any.find(txn, run.key).ok().flatten();
    let absent = match stored.filter(|stored| stored.is_ready() && !ctx.gate.may_be_behind) {
        Some(stored) => items::check(stored, Items::of_run(run), txn.filter_time(), answer),
        None => {
            (0..run.count)
                .step_by(BATCH)
                .for_each(|start| answer(start, u64::MAX, BATCH.min(run.count - start)));
            stored.inspect(|stored| stored.count_checks(run.count, 0));
            ctx.node.warnings.note_unready_guard(run.key, run.count);
            tally.add(Stat::UnguardedLookups, run.count);
            0
        }
    };
    tally.add(Stat::FilterChecks, run.count);
    tally.add(Stat::AbsentAnswers, absent);
    Ok(())
}

fn ready(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    require_complete(Family::Any.existing(&ctx.txn, key)?)?;
    become_ready(ctx, key, FilterChange::Ready(true))
}

fn become_ready(ctx: &mut Context, key: Key, change: FilterChange) -> Result {
    ctx.txn.change_filter(key, change)?;
    ctx.node.warnings.guard_became_ready(key);
    ctx.reply.ok();
    Ok(())
}

fn clear(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    // The old arrays are freed at once, unless a snapshot still needs them.
    let shared = Family::Any.whole(&ctx.txn, key)?.filter().bytes_shared_with_images();
    if shared > 0 {
        ctx.txn.make_room(shared, &[key])?;
    }
    ctx.txn.change_filter(key, FilterChange::Clear)?;
    ctx.reply.ok();
    Ok(())
}

fn rebuild(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let current = Family::Bloom.find(&ctx.txn, key)?.and_then(StoredFilter::rebuild);
    let with_token = || {
        current
            .filter(|rebuild| parse_integer(args.at(3)) == Some(rebuild.token as i64))
            .ok_or(STALE_TOKEN)
    };
    match (Keyword::of(args.at(2)).name(), args.len()) {
        (b"BEGIN", _) => begin(ctx, key, args.from(3)),
        (b"ADD", 5..) => {
            with_token()?;
            let new = items::add_to_next(ctx, key, Items::of(args.from(4)))?;
            ctx.reply.integer(new);
            Ok(())
        }
        (b"COMMIT", 4) if with_token()?.spoiled => Err(SPOILED),
        (b"COMMIT", 4) => become_ready(ctx, key, FilterChange::CommitRebuild),
        (b"ABORT", len @ (3 | 4)) => {
            if len == 3 {
                current.ok_or(error("ERR no rebuild is in progress"))
            } else {
                with_token()
            }?;
            ctx.txn.change_filter(key, FilterChange::AbortRebuild)?;
            ctx.reply.ok();
            Ok(())
        }
        (b"ADD" | b"COMMIT" | b"ABORT", _) => Err(wrong_arity("bf.rebuild")),
        _ => Err(SYNTAX),
    }
}

fn begin(ctx: &mut Context, key: Key, mut rest: Args) -> Result {
    let old = Family::Bloom.find(&ctx.txn, key)?.map(require_whole).transpose()?;
    let defaults = default_bloom(ctx);
    let mut params = defaults;
    if let Some(filter) = old.map(StoredFilter::filter) {
        if filter.kind() != FilterKind::Bloom {
            return Err(error("ERR only a plain Bloom filter can be rebuilt"));
        }
        let summary = filter.summary();
        let seed = if let Hasher::Seeded(seed) = filter.hasher() { seed } else { defaults.seed };
        params = BloomParams {
            expansion: summary.expansion,
            seed,
            layout: filter.layout(),
            ..BloomParams::new(summary.capacity, summary.error_rate)
        };
    }
    let mut placement = Placement::default();
    let mut expansion = None;
    while let Some(word) = rest.take() {
        match Keyword::of(word).name() {
            b"ERROR" => params.error_rate = options::checked_rate(rest.take().ok_or(SYNTAX)?)?,
            b"CAPACITY" => params.capacity = options::checked_capacity(rest.take().ok_or(SYNTAX)?)?,
            b"EXPANSION" if expansion.is_none() => {
                expansion = Some(options::checked_expansion(rest.take())?)
            }
            b"NONSCALING" if expansion.is_none() => expansion = Some(0),
            b"LAYOUT" => placement.take_layout(rest.take().ok_or(SYNTAX)?)?,
            _ => return Err(SYNTAX),
        }
    }
    params.expansion = expansion.unwrap_or(params.expansion);
    placement.settle(&mut params.seed, &mut params.layout)?;

    let next = Blueprint::bloom(params)?;
    let is_missing = old.is_none();
    let superseded = old.and_then(StoredFilter::rebuild);
    let cold = is_missing || superseded.is_some_and(|rebuild| rebuild.cold);
    let freed = superseded.map_or(0, |rebuild| rebuild.next.bytes());
    // It takes the live adds meanwhile, and is what remains if the rebuild is aborted.
    let stand_in = is_missing
        .then(|| {
            Blueprint::bloom(BloomParams {
                capacity: defaults.capacity,
                expansion: defaults.expansion.max(2),
                ..params
            })
        })
        .transpose()?;
    ctx.txn.make_room(
        (StoredFilter::STATE_BYTES + next.bytes()).saturating_sub(freed)
            + stand_in.as_ref().map_or(0, Blueprint::bytes),
        &[key],
    )?;
    if let Some(stand_in) = stand_in {
        ctx.txn.create_filter(key, stand_in)?;
    }
    let token = (random_u64() >> 11).max(1);
    if let Err(error) = ctx
        .txn
        .change_filter(key, FilterChange::BeginRebuild { token, cold, header: &next.header() })
    {
        if is_missing {
            ctx.txn.delete(key);
        }
        return Err(error.into());
    }
    ctx.reply.integer(token);
    Ok(())
}

fn stats(ctx: &mut Context, args: Args) -> Result {
    let stored = Family::Any.existing(&ctx.txn, ctx.key(args.at(1)))?;
    let filter = stored.filter();
    let reply = &mut *ctx.reply;
    let summary = filter.summary();
    let estimate = stored.estimate();
    let (checks, absent_answers, adds) = stored.activity();
    reply.map(14);
    for (name, text) in [("kind", filter.kind().name()), ("layout", filter.layout().name())] {
        reply.bulk(name);
        reply.bulk(text);
    }
    for (name, flag) in [
        ("ready", stored.is_ready() && !ctx.gate.may_be_behind),
        ("rebuilding", stored.rebuild().is_some()),
    ] {
        reply.bulk(name);
        reply.boolean(flag);
    }
    let sizes = [
        ("capacity", summary.capacity),
        ("items", summary.items),
        ("layers", summary.layers as u64),
        ("bytes", stored.bytes() as u64),
    ];
    let rates = [
        ("error_rate", summary.error_rate),
        ("current_error_rate", estimate.error_rate),
        ("fill", estimate.fill),
    ];
    let counts = [("checks", checks), ("absent_answers", absent_answers), ("adds", adds)];
    let integers = |reply: &mut crate::resp::Reply, fields: &[(&str, u64)]| {
        for &(name, number) in fields {
            reply.bulk(name);
            reply.integer(number);
        }
    };
    integers(reply, &sizes);
    for (name, rate) in rates {
        reply.bulk(name);
        reply.double(rate);
    }
    integers(reply, &counts);
    Ok(())
}

//! The guard in front of a database: readiness, rebuilding, and the one-round-trip check.

use super::items::{self, ItemArgs};
use super::options::{self, Placement, default_bloom};
use super::{READ, WRITE, WRITES_ITEMS};
use crate::engine::context::{Context, Keyword};
use crate::engine::error::{Result, SYNTAX, wrong_arity};
use crate::engine::table::{Command, Flags, Handler::*, Keys, Run, flags};
use crate::filter::{BATCH, all, positions};
use crate::guard::{Family, GuardError, Items, check, readiness, rebuild};
use crate::keyspace::{AnyString, Key, Value};
use crate::node::Stat;
use crate::resp::{Args, parse_integer};

const GUARDS: Flags = flags!(READ | ITEMS | WHILE_RESYNCING);

pub const COMMANDS: &[Command] = &[
    Command {
        name: "bf.guard",
        arity: -3,
        keys: Keys::Range { first: 1, last: 4, step: 3 },
        flags: GUARDS,
        run: Many(guard),
        syntax: "filter item [GET key]",
        summary: "Answers 0 if a ready filter surely lacks the item; else the cached string, or 1.",
    },
    Command {
        name: "bf.mguard",
        arity: -3,
        keys: Keys::FIRST,
        flags: GUARDS,
        run: One(mguard),
        syntax: "filter item...",
        summary: "Answers 0 for each item that a ready filter surely lacks, and 1 for the others.",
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
        name: "bf.unready",
        arity: 2,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(unready),
        syntax: "filter",
        summary: "Ends a filter's readiness and aborts its rebuild, keeping its items.",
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
    pass_or_stop(ctx, run.key, ItemArgs::of_run(run), (run.width() == 5).then_some(run.args));
    Ok(())
}

fn mguard(ctx: &mut Context, args: Args) -> Result {
    ctx.reply.array(args.len() - 2);
    pass_or_stop(ctx, ctx.key(args.at(1)), ItemArgs::of(args.from(2)), None);
    Ok(())
}

/// Replies with 0 for each item that is surely absent, and otherwise with 1. `gets` are the items'
/// requests if those end in `GET key`, whose string then takes the place of the 1.
#[inline]
fn pass_or_stop(ctx: &mut Context, key: Key, items: ItemArgs, gets: Option<Args>) {
    let count = items.count();
    if ctx.gate.loading {
        return (0..count).for_each(|_| ctx.reply.integer(1));
    }
    let Context { txn, reply, tally, .. } = ctx;
    let mut answer = |start: usize, mask: u64, len: usize| {
        let Some(gets) = gets else { return reply.zeros_and_ones(mask, len) };
        let keys: smallvec::SmallVec<[Key; BATCH]> =
            (start..start + len).map(|index| Key::new(key.db, gets.at(index * 5 + 4))).collect();
        txn.prefetch(positions(mask & all(len)).map(|at| keys[at]));
        for (at, &key) in keys.iter().enumerate() {
            match (mask >> at & 1 == 1).then(|| txn.read(key)) {
                None => reply.integer(0),
                Some(Some(Value::Text(text))) => {
                    tally.add(Stat::KeyHits, 1);
                    reply.bulk(text);
                }
                Some(Some(Value::Bitmap(bitmap))) if !ctx.gate.may_be_behind => {
                    tally.add(Stat::KeyHits, 1);
                    let len = bitmap.size();
                    reply.bulk_of_pieces(len, AnyString::Bitmap(bitmap).pieces(0..len));
                }
                Some(_) => {
                    tally.add(Stat::KeyMisses, 1);
                    reply.integer(1);
                }
            }
        }
    };
    let stored = Family::Any.find(txn, key).ok().flatten();
    let absent = match stored.filter(|stored| stored.is_ready() && !ctx.gate.may_be_behind) {
        Some(stored) => check(stored, items, txn.filter_time(), answer),
        None => {
            for start in (0..count).step_by(BATCH) {
                answer(start, u64::MAX, BATCH.min(count - start));
            }
            stored.inspect(|stored| stored.count_checks(count, 0));
            ctx.node.warnings.note_unready_guard(key, count);
            tally.add(Stat::UnguardedLookups, count);
            0
        }
    };
    tally.add(Stat::FilterChecks, count);
    tally.add(Stat::AbsentAnswers, absent);
}

fn ready(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    readiness::declare(&mut ctx.txn, key)?;
    ctx.node.warnings.guard_became_ready(key);
    ctx.reply.ok();
    Ok(())
}

fn unready(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    readiness::end(&mut ctx.txn, key)?;
    ctx.reply.ok();
    Ok(())
}

fn clear(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    readiness::clear(&mut ctx.txn, key)?;
    ctx.reply.ok();
    Ok(())
}

fn rebuild(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    // The wrong type is reported before any fault in the arguments.
    Family::Bloom.find(&ctx.txn, key)?;
    let token = || parse_integer(args.at(3)).map(i64::cast_unsigned).ok_or(GuardError::StaleToken);
    match (Keyword::of(args.at(2)).name(), args.len()) {
        (b"BEGIN", _) => begin(ctx, key, args.from(3))?,
        (b"ADD", 5..) => {
            let report = rebuild::add(&mut ctx.txn, key, token()?, ItemArgs::of(args.from(4)))?;
            items::warn_if_outgrown(ctx, Family::Bloom, key, &report);
            ctx.reply.integer(report.new_items());
        }
        (b"COMMIT", 4) => {
            rebuild::commit(&mut ctx.txn, key, token()?)?;
            ctx.node.warnings.guard_became_ready(key);
            ctx.reply.ok();
        }
        (b"ABORT", len @ (3 | 4)) => {
            rebuild::abort(&mut ctx.txn, key, (len == 4).then(token).transpose()?)?;
            ctx.reply.ok();
        }
        (b"ADD" | b"COMMIT" | b"ABORT", _) => return Err(wrong_arity("bf.rebuild")),
        _ => return Err(SYNTAX),
    }
    Ok(())
}

fn begin(ctx: &mut Context, key: Key, mut rest: Args) -> Result {
    let defaults = default_bloom(ctx);
    let mut params = rebuild::present_shape(&ctx.txn, key, defaults)?;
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
    let token = rebuild::begin(&mut ctx.txn, key, params, defaults)?;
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

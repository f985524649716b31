//! `TDIGEST.*`: quantiles and ranks of a stream of numbers.

use smallvec::SmallVec;

use super::double::reply_double;
use super::find_sketch;
use crate::engine::context::{Context, Keyword};
use crate::engine::error::{Error, Result, WRONG_TYPE, error, wrong_arity};
use crate::engine::table::{Command, Handler::One, Keys, flags};
use crate::keyspace::{Entry, Expiry, Key, KeyChange, SketchChange, Txn};
use crate::resp::{Args, Reply, parse_float, parse_integer};
use crate::sketch::tdigest::{Distribution, Summary};
use crate::sketch::{Shape, Sketch, TDigest};

const DEFAULT_COMPRESSION: u32 = 100;
/// What Redis reports beside the centroids' memory.
const HEADER_BYTES: usize = 80;
/// Sorting a centroid takes about as long as copying this many bytes.
const WORK_PER_CENTROID: usize = 256;
const WRONG_KEYWORD: Error = error("ERR T-Digest: wrong keyword");

pub const COMMANDS: &[Command] = &[
    Command {
        name: "tdigest.create",
        arity: -2,
        keys: Keys::FIRST,
        flags: flags!(WRITE),
        run: One(create),
        syntax: "key [COMPRESSION compression]",
        summary: "Creates a t-digest.",
    },
    Command {
        name: "tdigest.reset",
        arity: 2,
        keys: Keys::FIRST,
        flags: flags!(WRITE),
        run: One(reset),
        syntax: "key",
        summary: "Empties a t-digest.",
    },
    Command {
        name: "tdigest.add",
        arity: -3,
        keys: Keys::FIRST,
        flags: flags!(WRITE),
        run: One(add),
        syntax: "key value...",
        summary: "Adds numbers to a t-digest.",
    },
    Command {
        name: "tdigest.merge",
        arity: -4,
        keys: Keys::FirstAndCounted,
        flags: flags!(WRITE),
        run: One(merge),
        syntax: "destination numkeys source... [COMPRESSION compression] [OVERRIDE]",
        summary: "Adds t-digests to another.",
    },
    Command {
        name: "tdigest.min",
        arity: 2,
        keys: Keys::FIRST,
        flags: flags!(READ),
        run: One(|ctx, args| extreme(ctx, args, |summary| summary.min)),
        syntax: "key",
        summary: "Returns the least number.",
    },
    Command {
        name: "tdigest.max",
        arity: 2,
        keys: Keys::FIRST,
        flags: flags!(READ),
        run: One(|ctx, args| extreme(ctx, args, |summary| summary.max)),
        syntax: "key",
        summary: "Returns the greatest number.",
    },
    Command {
        name: "tdigest.quantile",
        arity: -3,
        keys: Keys::FIRST,
        flags: flags!(READ),
        run: One(quantile),
        syntax: "key quantile...",
        summary: "Estimates the numbers at quantiles.",
    },
    Command {
        name: "tdigest.cdf",
        arity: -3,
        keys: Keys::FIRST,
        flags: flags!(READ),
        run: One(cdf),
        syntax: "key value...",
        summary: "Estimates the share of the numbers that lie below each value.",
    },
    Command {
        name: "tdigest.rank",
        arity: -3,
        keys: Keys::FIRST,
        flags: flags!(READ),
        run: One(|ctx, args| rank(ctx, args, Order::Ascending)),
        syntax: "key value...",
        summary: "Estimates how many numbers lie below each value.",
    },
    Command {
        name: "tdigest.revrank",
        arity: -3,
        keys: Keys::FIRST,
        flags: flags!(READ),
        run: One(|ctx, args| rank(ctx, args, Order::Descending)),
        syntax: "key value...",
        summary: "Estimates how many numbers lie above each value.",
    },
    Command {
        name: "tdigest.byrank",
        arity: -3,
        keys: Keys::FIRST,
        flags: flags!(READ),
        run: One(|ctx, args| by_rank(ctx, args, Order::Ascending)),
        syntax: "key rank...",
        summary: "Estimates the numbers at ranks, counted from the least.",
    },
    Command {
        name: "tdigest.byrevrank",
        arity: -3,
        keys: Keys::FIRST,
        flags: flags!(READ),
        run: One(|ctx, args| by_rank(ctx, args, Order::Descending)),
        syntax: "key rank...",
        summary: "Estimates the numbers at ranks, counted from the greatest.",
    },
    Command {
        name: "tdigest.trimmed_mean",
        arity: 4,
        keys: Keys::FIRST,
        flags: flags!(READ),
        run: One(trimmed_mean),
        syntax: "key low high",
        summary: "Estimates the mean of the numbers between two quantiles.",
    },
    Command {
        name: "tdigest.info",
        arity: 2,
        keys: Keys::FIRST,
        flags: flags!(READ),
        run: One(info),
        syntax: "key",
        summary: "Returns a t-digest's size and counts.",
    },
];

#[derive(Clone, Copy)]
enum Order {
    Ascending,
    Descending,
}

#[inline]
fn find<'t>(txn: &'t Txn, key: Key) -> Result<&'t TDigest> {
    match find_sketch(txn, key, error("ERR T-Digest: key does not exist"))? {
        Sketch::TDigest(digest) => Ok(digest),
        _ => Err(WRONG_TYPE),
    }
}

fn find_if_any<'t>(txn: &'t Txn, key: Key) -> Result<Option<&'t TDigest>> {
    txn.get(key).map(|_| find(txn, key)).transpose()
}

fn unparsed(what: &str) -> Error {
    format!("ERR T-Digest: error parsing {what}").into()
}

/// Digits that are too large for a double are not a number, though "inf" is.
#[inline]
fn number(text: &[u8], what: &str) -> Result<f64> {
    parse_float(text)
        .filter(|number| number.is_finite() || !text.iter().any(u8::is_ascii_digit))
        .ok_or_else(|| unparsed(what))
}

fn compression(text: &[u8]) -> Result<u32> {
    match parse_integer(text).ok_or_else(|| unparsed("compression parameter"))? {
        ..=0 => Err(error("ERR T-Digest: compression parameter needs to be a positive integer")),
        given => given.try_into().map_err(|_| error("ERR T-Digest: allocation failed")),
    }
}

fn create(ctx: &mut Context, args: Args) -> Result {
    if args.len() != 2 && args.len() != 4 {
        return Err(wrong_arity("tdigest.create"));
    }
    let key = ctx.key(args.at(1));
    if find_if_any(&ctx.txn, key)?.is_some() {
        return Err(error("ERR T-Digest: key already exists"));
    }
    let compression = match args.get(2) {
        None => DEFAULT_COMPRESSION,
        Some(word) if word.eq_ignore_ascii_case(b"COMPRESSION") => compression(args.at(3))?,
        Some(_) => return Err(WRONG_KEYWORD),
    };
    ctx.txn.create_sketch(key, Shape::TDigest { compression }, Expiry::NEVER)?;
    ctx.reply.ok();
    Ok(())
}

fn reset(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let compression = find(&ctx.txn, key)?.summary().compression;
    let expiry = ctx.txn.get(key).map_or(Expiry::NEVER, Entry::expiry);
    ctx.txn.create_sketch(key, Shape::TDigest { compression }, expiry)?;
    ctx.reply.ok();
    Ok(())
}

fn add(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let digest = find(&ctx.txn, key)?;
    let mut values = SmallVec::<[[u8; 8]; 128]>::with_capacity(args.len() - 2);
    for text in args.from(2).iter() {
        let value = number(text, "val parameter")?;
        if !value.is_finite() {
            return Err(error("ERR T-Digest: val parameter needs to be a finite number"));
        }
        values.push(value.to_le_bytes());
    }
    let fills_up = digest.centroids().len() + values.len() >= digest.capacity();
    let work = if fills_up { digest.capacity() * WORK_PER_CENTROID } else { 0 };
    ctx.sized(work, |ctx| ctx.txn.apply(key, KeyChange::Sketch(SketchChange::Observe(&values))))?;
    ctx.reply.ok();
    Ok(())
}

fn merge(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let exists = find_if_any(&ctx.txn, key)?.is_some();
    let count = match parse_integer(args.at(2)).ok_or_else(|| unparsed("numkeys"))? {
        ..=0 => return Err(error("ERR T-Digest: numkeys needs to be a positive integer")),
        count if count as usize > args.len() - 3 => return Err(wrong_arity("tdigest.merge")),
        count => count as usize,
    };
    let mut chosen = None;
    let mut keeps_own = exists;
    let mut options = args.from(3 + count);
    while let Some(word) = options.take() {
        match Keyword::of(word).name() {
            b"OVERRIDE" => keeps_own = false,
            b"COMPRESSION" => {
                let given = options.take().ok_or_else(|| wrong_arity("tdigest.merge"))?;
                chosen = Some(compression(given)?);
            }
            _ => return Err(WRONG_KEYWORD),
        }
    }
    let named = args.range(3..3 + count).iter().map(|name| ctx.key(name));
    let sources: Vec<Key> = keeps_own.then_some(key).into_iter().chain(named).collect();
    let mut highest = 0;
    let mut centroids = 0;
    for &source in &sources {
        let digest = find(&ctx.txn, source)?;
        highest = highest.max(digest.summary().compression);
        centroids += digest.centroids().len();
    }
    let compression = match chosen {
        Some(chosen) => chosen,
        None if keeps_own => find(&ctx.txn, key)?.summary().compression,
        None => highest,
    };
    let bytes = Entry::bytes_for(key.name, Shape::TDigest { compression }.bytes()?);
    let growth = bytes.saturating_sub(ctx.txn.get(key).map_or(0, Entry::bytes));
    ctx.txn.make_room(growth, &[&sources[..], &[key]].concat())?;
    ctx.sized(centroids * WORK_PER_CENTROID, |ctx| {
        let mut merged = TDigest::new(compression)?;
        for &source in &sources {
            merged.merge(find(&ctx.txn, source)?)?;
        }
        let merged = Box::new(Sketch::TDigest(merged));
        // As in Redis, the result is a new value, with no expiry.
        Ok::<_, Error>(ctx.txn.store_sketch(key, merged, Expiry::NEVER)?)
    })?;
    ctx.reply.ok();
    Ok(())
}

fn extreme(ctx: &mut Context, args: Args, pick: fn(Summary) -> f64) -> Result {
    let digest = find(&ctx.txn, ctx.key(args.at(1)))?;
    reply_double(ctx.reply, if digest.weight() == 0 { f64::NAN } else { pick(digest.summary()) });
    Ok(())
}

/// `None` if the digest is empty.
fn distribution(ctx: &mut Context, name: &[u8]) -> Result<Option<Distribution>> {
    let key = ctx.key(name);
    let work = find(&ctx.txn, key)?.centroids().len() * WORK_PER_CENTROID;
    ctx.sized(work, |ctx| Ok(find(&ctx.txn, key)?.distribution()))
}

/// Replies with an array that has an answer to each argument after the key.
fn answer_each(
    ctx: &mut Context,
    args: Args,
    answer: impl Fn(&mut Reply, Option<&Distribution>, &[u8]) -> Result,
) -> Result {
    let distribution = distribution(ctx, args.at(1))?;
    ctx.reply.array(args.len() - 2);
    args.from(2).iter().try_for_each(|text| answer(ctx.reply, distribution.as_ref(), text))
}

fn quantile(ctx: &mut Context, args: Args) -> Result {
    answer_each(ctx, args, |reply, values, text| {
        let quantile = number(text, "quantile")?;
        if !(0.0..=1.0).contains(&quantile) {
            return Err(error("ERR T-Digest: quantile should be in [0,1]"));
        }
        let value = values.map(|values| values.value_at(quantile * values.weight()));
        reply_double(reply, value.unwrap_or(f64::NAN));
        Ok(())
    })
}

fn cdf(ctx: &mut Context, args: Args) -> Result {
    answer_each(ctx, args, |reply, values, text| {
        let value = number(text, "cdf")?;
        let share = values.map(|values| values.position_of(value) / values.weight());
        reply_double(reply, share.unwrap_or(f64::NAN));
        Ok(())
    })
}

fn rank(ctx: &mut Context, args: Args, order: Order) -> Result {
    answer_each(ctx, args, |reply, values, text| {
        let value = number(text, "value")?;
        // A half is rounded down.
        let round = |rank: f64| (rank - 0.5).ceil() as i64;
        reply.integer(match (values, order) {
            (None, _) => -2,
            (Some(values), Order::Ascending) if value < values.min() => -1,
            (Some(values), Order::Descending) if value > values.max() => -1,
            (Some(values), Order::Ascending) => round(values.position_of(value)),
            (Some(values), Order::Descending) => round(values.weight() - values.position_of(value)),
        });
        Ok(())
    })
}

fn by_rank(ctx: &mut Context, args: Args, order: Order) -> Result {
    answer_each(ctx, args, |reply, values, text| {
        let rank = parse_integer(text).ok_or_else(|| unparsed("rank"))? as f64;
        if rank < 0.0 {
            return Err(error("ERR T-Digest: rank needs to be non negative"));
        }
        let value = values.map(|values| match order {
            Order::Ascending if rank >= values.weight() => f64::INFINITY,
            Order::Descending if rank >= values.weight() => f64::NEG_INFINITY,
            Order::Ascending => values.value_at(rank),
            Order::Descending => values.value_at(values.weight() - 1.0 - rank),
        });
        reply_double(reply, value.unwrap_or(f64::NAN));
        Ok(())
    })
}

fn trimmed_mean(ctx: &mut Context, args: Args) -> Result {
    let values = distribution(ctx, args.at(1))?;
    let low = number(args.at(2), "low_cut_percentile")?;
    let high = number(args.at(3), "high_cut_percentile")?;
    if ![low, high].iter().all(|cut| (0.0..=1.0).contains(cut)) {
        return Err(error(
            "ERR T-Digest: low_cut_percentile and high_cut_percentile should be in [0,1]",
        ));
    }
    if low >= high {
        return Err(error(
            "ERR T-Digest: low_cut_percentile should be lower than high_cut_percentile",
        ));
    }
    reply_double(ctx.reply, values.map_or(f64::NAN, |values| values.trimmed_mean(low, high)));
    Ok(())
}

fn info(ctx: &mut Context, args: Args) -> Result {
    let digest = find(&ctx.txn, ctx.key(args.at(1)))?;
    let summary = digest.summary();
    let unmerged_weight: u64 = digest.unmerged().iter().map(|centroid| centroid.weight).sum();
    let fields = [
        ("Compression", summary.compression.into()),
        ("Capacity", digest.capacity() as u64),
        ("Merged nodes", summary.merged as u64),
        ("Unmerged nodes", digest.unmerged().len() as u64),
        ("Merged weight", digest.weight() - unmerged_weight),
        ("Unmerged weight", unmerged_weight),
        ("Observations", digest.weight()),
        ("Total compressions", summary.compressions.min(i64::MAX as u64)),
        ("Memory usage", (HEADER_BYTES + digest.bytes()) as u64),
    ];
    ctx.reply.map(fields.len());
    for (name, number) in fields {
        ctx.reply.status(name);
        ctx.reply.integer(number);
    }
    Ok(())
}

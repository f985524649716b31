//! `CMS.*`: how often each item has been seen.

use super::{find_sketch, parse_amount, positive};
use crate::engine::context::Context;
use crate::engine::error::{Error, Result, WRONG_TYPE, error, wrong_arity};
use crate::engine::table::{Command, Handler::One, Keys, flags};
use crate::keyspace::{Entry, Expiry, Key, Txn};
use crate::resp::{Args, parse_float, parse_integer};
use crate::sketch::count_min::SATURATED;
use crate::sketch::{CountMin, Grid, Shape, Sketch};

/// The most counters that one command may raise, which keeps its record within 1 GiB.
const MAX_RAISED: usize = 1 << 28;
const TOO_LARGE: Error = error("CMS: invalid init arguments");

pub const COMMANDS: &[Command] = &[
    Command {
        name: "cms.initbydim",
        arity: 4,
        keys: Keys::FIRST,
        flags: flags!(WRITE),
        run: One(init_by_dimensions),
        syntax: "key width depth",
        summary: "Creates a Count-Min sketch of a given size.",
    },
    Command {
        name: "cms.initbyprob",
        arity: 4,
        keys: Keys::FIRST,
        flags: flags!(WRITE),
        run: One(init_by_probability),
        syntax: "key error probability",
        summary: "Creates a Count-Min sketch for a given error.",
    },
    Command {
        name: "cms.incrby",
        arity: -4,
        keys: Keys::FIRST,
        flags: flags!(WRITE | ITEMS),
        run: One(incrby),
        syntax: "key <item increment>...",
        summary: "Adds to the counts of items.",
    },
    Command {
        name: "cms.query",
        arity: -3,
        keys: Keys::FIRST,
        flags: flags!(READ | ITEMS),
        run: One(query),
        syntax: "key item...",
        summary: "Estimates the counts of items.",
    },
    Command {
        name: "cms.merge",
        arity: -4,
        keys: Keys::FirstAndCounted,
        flags: flags!(WRITE),
        run: One(merge),
        syntax: "destination numkeys source... [WEIGHTS weight...]",
        summary: "Replaces a Count-Min sketch with a weighted sum of others.",
    },
    Command {
        name: "cms.info",
        arity: 2,
        keys: Keys::FIRST,
        flags: flags!(READ),
        run: One(info),
        syntax: "key",
        summary: "Returns a Count-Min sketch's size and total count.",
    },
];

#[inline]
fn find<'t>(txn: &'t Txn, key: Key) -> Result<&'t CountMin> {
    match find_sketch(txn, key, error("CMS: key does not exist"))? {
        Sketch::CountMin(sketch) => Ok(sketch),
        _ => Err(WRONG_TYPE),
    }
}

fn new_key<'k>(ctx: &Context, name: &'k [u8]) -> Result<Key<'k>> {
    let key = ctx.key(name);
    if ctx.txn.get(key).is_some() { Err(error("CMS: key already exists")) } else { Ok(key) }
}

fn create(ctx: &mut Context, key: Key, width: u64, depth: u64) -> Result {
    let shape = Shape::CountMin(Grid::new(width, depth).map_err(|_| TOO_LARGE)?);
    ctx.txn.create_sketch(key, shape, Expiry::NEVER)?;
    ctx.reply.ok();
    Ok(())
}

fn init_by_dimensions(ctx: &mut Context, args: Args) -> Result {
    let key = new_key(ctx, args.at(1))?;
    let width = positive(args.at(2)).ok_or("CMS: invalid width")?;
    let depth = positive(args.at(3)).ok_or("CMS: invalid depth")?;
    create(ctx, key, width, depth)
}

fn init_by_probability(ctx: &mut Context, args: Args) -> Result {
    let fraction = |text| parse_float(text).filter(|number| *number > 0.0 && *number < 1.0);
    let key = new_key(ctx, args.at(1))?;
    let excess = fraction(args.at(2)).ok_or("CMS: invalid overestimation value")?;
    let probability = fraction(args.at(3)).ok_or("CMS: invalid prob value")?;
    create(ctx, key, (2.0 / excess).ceil() as u64, (-probability.log2()).ceil() as u64)
}

fn incrby(ctx: &mut Context, args: Args) -> Result {
    if !args.len().is_multiple_of(2) {
        return Err(wrong_arity("cms.incrby"));
    }
    let key = ctx.key(args.at(1));
    let items = args.len() / 2 - 1;
    let words = find(&ctx.txn, key)?.words_for(items);
    if words > MAX_RAISED {
        return Err(error("CMS: too many items in one command for a sketch this deep"));
    }
    let mut amounts = Vec::with_capacity(items);
    for at in (2..args.len()).step_by(2) {
        let amount = parse_amount(args.at(at + 1)).ok_or("CMS: Cannot parse number")?;
        let amount = u64::try_from(amount).map_err(|_| "CMS: Number cannot be negative")?;
        amounts.push((args.at(at), amount));
    }
    ctx.txn.check_text_fits(words * 4)?;
    ctx.sized(words * 4, |ctx| {
        let mut buffer = Vec::new();
        let increments = find(&ctx.txn, key)?.prepare(amounts.into_iter(), &mut buffer)?;
        ctx.reply.array(items);
        Ok(ctx.txn.increment_counts(key, increments, |estimate| match estimate {
            SATURATED => ctx.reply.error("CMS: INCRBY overflow"),
            _ => ctx.reply.integer(estimate),
        })?)
    })
}

fn query(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let items = args.from(2);
    let words = find(&ctx.txn, key)?.words_for(items.len());
    ctx.sized(words.saturating_mul(4), |ctx| {
        ctx.reply.array(items.len());
        find(&ctx.txn, key)?.estimate(items.iter(), |estimate| ctx.reply.integer(estimate));
        Ok(())
    })
}

fn merge(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let grid = find(&ctx.txn, key)?.grid();
    let count = parse_integer(args.at(2)).ok_or("CMS: invalid numkeys")?;
    if count <= 0 {
        return Err(error("CMS: Number of keys must be positive"));
    }
    let count = count as usize;
    let rest = args.from(3);
    let weights = match rest.iter().position(|word| word.eq_ignore_ascii_case(b"WEIGHTS")) {
        None if rest.len() == count => vec![1; count],
        None => return Err(error("CMS: wrong number of keys")),
        Some(at) if at == count && rest.len() == 2 * count + 1 => {
            let weights: Option<_> = rest.from(count + 1).iter().map(parse_integer).collect();
            weights.ok_or("CMS: invalid weight value")?
        }
        Some(_) => return Err(error("CMS: wrong number of keys/weights")),
    };
    let bytes = Shape::CountMin(grid).bytes()?;
    ctx.sized(bytes.saturating_mul(count + 8), |ctx| {
        ctx.txn.check_text_fits(bytes)?;
        let mut terms = Vec::with_capacity(count);
        for (name, weight) in rest.iter().zip(weights) {
            let source = find(&ctx.txn, ctx.key(name))?;
            if source.grid() != grid {
                return Err(error("CMS: width/depth is not equal"));
            }
            terms.push((source, weight));
        }
        let sum = CountMin::weighted_sum(grid, &terms)?.ok_or("CMS: MERGE overflow")?;
        let expiry = ctx.txn.get(key).map_or(Expiry::NEVER, Entry::expiry);
        Ok(ctx.txn.store_sketch(key, Box::new(Sketch::CountMin(sum)), expiry)?)
    })?;
    ctx.reply.ok();
    Ok(())
}

fn info(ctx: &mut Context, args: Args) -> Result {
    let sketch = find(&ctx.txn, ctx.key(args.at(1)))?;
    let fields = [
        ("width", sketch.grid().width().into()),
        ("depth", sketch.grid().depth().into()),
        ("count", sketch.total()),
    ];
    ctx.reply.map(fields.len());
    for (name, number) in fields {
        ctx.reply.status(name);
        ctx.reply.integer(number);
    }
    Ok(())
}

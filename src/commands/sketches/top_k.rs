//! `TOPK.*`: the items that have been seen most often.

use super::double::reply_double;
use super::{find_sketch, parse_amount, positive};
use crate::engine::context::Context;
use crate::engine::error::{Error, Result, WRONG_TYPE, error, wrong_arity};
use crate::engine::table::{Command, Handler::One, Keys, flags};
use crate::keyspace::{Expiry, Key, Txn};
use crate::resp::{Args, parse_float};
use crate::sketch::top_k::Offers;
use crate::sketch::{Grid, Shape, Sketch, TopK};

const DEFAULT_WIDTH: u32 = 8;
const DEFAULT_DEPTH: u32 = 7;
const DEFAULT_DECAY: f64 = 0.9;
const MAX_INCREMENT: i64 = 100_000;
/// The gap is in Redis's text too.
const BAD_INCREMENT: &str = "TopK: increment must be an integer greater or equal to 0                            and smaller or equal to 100,000";
const TOO_LARGE: Error = error("ERR Insufficient memory to create topk data structure");

pub const COMMANDS: &[Command] = &[
    Command {
        name: "topk.reserve",
        arity: -3,
        keys: Keys::FIRST,
        flags: flags!(WRITE),
        run: One(reserve),
        syntax: "key k [width depth decay]",
        summary: "Creates a Top-K list.",
    },
    Command {
        name: "topk.add",
        arity: -3,
        keys: Keys::FIRST,
        flags: flags!(WRITE | ITEMS),
        run: One(add),
        syntax: "key item...",
        summary: "Counts items, and returns those that leave the list.",
    },
    Command {
        name: "topk.incrby",
        arity: -4,
        keys: Keys::FIRST,
        flags: flags!(WRITE | ITEMS),
        run: One(incrby),
        syntax: "key <item increment>...",
        summary: "Counts items several times, and returns those that leave the list.",
    },
    Command {
        name: "topk.query",
        arity: -3,
        keys: Keys::FIRST,
        flags: flags!(READ | ITEMS),
        run: One(query),
        syntax: "key item...",
        summary: "Checks whether items are on a Top-K list.",
    },
    Command {
        name: "topk.count",
        arity: -3,
        keys: Keys::FIRST,
        flags: flags!(READ | ITEMS),
        run: One(count),
        syntax: "key item...",
        summary: "Estimates the counts of items in a Top-K list.",
    },
    Command {
        name: "topk.list",
        arity: -2,
        keys: Keys::FIRST,
        flags: flags!(READ),
        run: One(list),
        syntax: "key [WITHCOUNT]",
        summary: "Returns a Top-K list, the most frequent item first.",
    },
    Command {
        name: "topk.info",
        arity: 2,
        keys: Keys::FIRST,
        flags: flags!(READ),
        run: One(info),
        syntax: "key",
        summary: "Returns a Top-K list's settings.",
    },
];

#[inline]
fn find<'t>(txn: &'t Txn, key: Key) -> Result<&'t TopK> {
    match find_sketch(txn, key, error("TopK: key does not exist"))? {
        Sketch::TopK(list) => Ok(list),
        _ => Err(WRONG_TYPE),
    }
}

fn reserve(ctx: &mut Context, args: Args) -> Result {
    if args.len() != 3 && args.len() != 6 {
        return Err(wrong_arity("topk.reserve"));
    }
    let key = ctx.key(args.at(1));
    if ctx.txn.get(key).is_some() {
        return Err(error("TopK: key already exists"));
    }
    let k = positive(args.at(2)).ok_or("TopK: invalid k")?;
    let width = args.get(3).map_or(Some(DEFAULT_WIDTH), positive).ok_or("TopK: invalid width")?;
    let depth = args.get(4).map_or(Some(DEFAULT_DEPTH), positive).ok_or("TopK: invalid depth")?;
    let decay = args
        .get(5)
        .map_or(Some(DEFAULT_DECAY), parse_float)
        .filter(|decay| *decay > 0.0 && *decay <= 1.0)
        .ok_or("TopK: invalid decay value. must be '<= 1' & '> 0'")?;
    let grid = Grid::new(width.into(), depth.into()).map_err(|_| TOO_LARGE)?;
    let shape = Shape::TopK { k, grid, decay };
    ctx.sized(shape.bytes()?, |ctx| ctx.txn.create_sketch(key, shape, Expiry::NEVER))?;
    ctx.reply.ok();
    Ok(())
}

/// Replies, for each item, with the one that it has pushed off the list.
fn offer<'a>(
    ctx: &mut Context,
    key: Key,
    amounts: impl ExactSizeIterator<Item = (&'a [u8], u32)> + Clone,
) -> Result {
    let list = find(&ctx.txn, key)?;
    let item_bytes: usize = amounts.clone().map(|(item, _)| item.len()).sum();
    let arrivals: usize = amounts.clone().map(|(_, amount)| amount as usize).sum();
    let draws = (arrivals + item_bytes).saturating_mul(list.grid().depth() as usize);
    let work = draws.saturating_add(amounts.len() * list.k()).saturating_mul(8);
    ctx.txn.check_text_fits(item_bytes)?;
    ctx.txn.make_room(item_bytes, &[key])?;
    let mut encoded = Vec::with_capacity(item_bytes + amounts.len() * Offers::OVERHEAD);
    amounts.for_each(|(item, amount)| Offers::push(&mut encoded, item, amount));
    if encoded.is_empty() {
        return Ok(());
    }
    let offers = Offers { seed: fastrand::u64(..), encoded: &encoded };
    ctx.sized(work, |ctx| {
        Ok(ctx.txn.offer_items(key, offers, |dropped| ctx.reply.bulk_or_null(dropped))?)
    })
}

fn add(ctx: &mut Context, args: Args) -> Result {
    ctx.reply.array(args.len() - 2);
    offer(ctx, ctx.key(args.at(1)), args.from(2).iter().map(|item| (item, 1)))
}

/// As in Redis, the items before a bad increment count, and the rest do not.
fn incrby(ctx: &mut Context, args: Args) -> Result {
    if !args.len().is_multiple_of(2) {
        return Err(wrong_arity("topk.incrby"));
    }
    let pair = |at| {
        let amount = parse_amount(args.at(at + 1))?;
        (0..=MAX_INCREMENT).contains(&amount).then(|| (args.at(at), amount as u32))
    };
    let amounts: Vec<_> = (2..args.len()).step_by(2).map_while(pair).collect();
    let items = args.len() / 2 - 1;
    ctx.reply.array(items);
    offer(ctx, ctx.key(args.at(1)), amounts.iter().copied())?;
    (amounts.len()..items).for_each(|_| ctx.reply.error(BAD_INCREMENT));
    Ok(())
}

fn query(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let items = args.from(2);
    ctx.sized(find(&ctx.txn, key)?.k() * items.len() * 8, |ctx| {
        let list = find(&ctx.txn, key)?;
        ctx.reply.array(items.len());
        items.iter().for_each(|item| ctx.reply.boolean(list.is_listed(item)));
        Ok(())
    })
}

fn count(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let items = args.from(2);
    let list = find(&ctx.txn, key)?;
    ctx.sized((list.grid().depth() as usize + list.k()) * items.len() * 8, |ctx| {
        let list = find(&ctx.txn, key)?;
        ctx.reply.array(items.len());
        items.iter().for_each(|item| ctx.reply.integer(list.count(item)));
        Ok(())
    })
}

fn list(ctx: &mut Context, args: Args) -> Result {
    let with_counts = match args.len() {
        2 => false,
        3 if args.at(2).eq_ignore_ascii_case(b"WITHCOUNT") => true,
        3 => return Err(error("WITHCOUNT keyword expected")),
        _ => return Err(wrong_arity("topk.list")),
    };
    let key = ctx.key(args.at(1));
    ctx.sized(find(&ctx.txn, key)?.k() * 256, |ctx| {
        let leaders = find(&ctx.txn, key)?.list();
        ctx.reply.array(if with_counts { 2 * leaders.len() } else { leaders.len() });
        for leader in leaders {
            ctx.reply.bulk(&leader.item);
            if with_counts {
                ctx.reply.integer(leader.count);
            }
        }
        Ok(())
    })
}

fn info(ctx: &mut Context, args: Args) -> Result {
    let list = find(&ctx.txn, ctx.key(args.at(1)))?;
    let sizes =
        [("k", list.k() as u32), ("width", list.grid().width()), ("depth", list.grid().depth())];
    ctx.reply.map(sizes.len() + 1);
    for (name, size) in sizes {
        ctx.reply.status(name);
        ctx.reply.integer(size);
    }
    ctx.reply.status("decay");
    reply_double(ctx.reply, list.decay());
    Ok(())
}

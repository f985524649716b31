//! Checking, adding and removing items in batches, for every kind of filter.

use smallvec::SmallVec;

use super::{Family, require_whole};
use crate::engine::context::Context;
use crate::engine::error::{Error, Result, error};
use crate::engine::table::Run;
use crate::filter::{
    AddOptions, BATCH, Blueprint, Digest, Edit, FilterError, FilterKind, Hasher, Layout, all,
    is_faulting_in,
};
use crate::keyspace::{
    FilterChange, Generation, Key, StoredFilter, WriteError, off_worker, unix_millis,
};
use crate::node::Stat;
use crate::resp::{Args, Reply};

pub const TOO_MANY_TABLES: Error = error("Maximum expansions reached");

type Digests = SmallVec<[Digest; BATCH]>;

/// The items of one request, or one from each request of a run.
#[derive(Clone, Copy)]
pub struct Items<'a> {
    args: Args<'a>,
    step: usize,
    pub len: usize,
}

impl<'a> Items<'a> {
    #[inline]
    pub fn of(args: Args<'a>) -> Self {
        Self { args, step: 1, len: args.len() }
    }

    #[inline]
    pub fn of_run(run: Run<'a>) -> Self {
        Self { args: run.args.from(2), step: run.width(), len: run.count }
    }

    /// Visits the items' digests a batch at a time, each with the index of its first item.
    #[inline]
    pub fn hash<E>(
        self,
        hasher: Hasher,
        mut visit: impl FnMut(usize, &[Digest]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut room = Digests::new();
        room.resize(self.len.min(BATCH), Digest::default());
        for start in (0..self.len).step_by(BATCH) {
            let digests = &mut room[..BATCH.min(self.len - start)];
            for (digest, at) in digests.iter_mut().zip(start..) {
                *digest = hasher.digest(self.args.at(at * self.step));
            }
            visit(start, digests)?;
        }
        Ok(())
    }
}

/// Gives `answer` the mask of the items that may be present, a batch at a time, with the index of
/// the batch's first item and its length. Returns how many are absent.
#[inline]
pub fn check(
    stored: &StoredFilter,
    items: Items,
    now: u64,
    mut answer: impl FnMut(usize, u64, usize),
) -> usize {
    let mut present = 0;
    let Ok(()) =
        items.hash::<std::convert::Infallible>(stored.filter().hasher(), |start, digests| {
            let mask = stored.check(digests, now) & all(digests.len());
            present += mask.count_ones() as usize;
            answer(start, mask, digests.len());
            Ok(())
        });
    stored.count_checks(items.len, items.len - present);
    items.len - present
}

/// Replies with a boolean for each item. A missing key is an empty filter.
#[inline]
pub fn exists(ctx: &mut Context, family: Family, key: Key, items: Items) -> Result {
    let absent = match family.find(&ctx.txn, key)? {
        Some(stored) => check(stored, items, ctx.txn.filter_time(), |_, mask, len| {
            ctx.reply.booleans(mask, len)
        }),
        None => {
            (0..items.len).for_each(|_| ctx.reply.boolean(false));
            items.len
        }
    };
    if absent > 0 {
        ctx.gate.admit_absence()?;
    }
    ctx.tally.add(Stat::FilterChecks, items.len);
    ctx.tally.add(Stat::AbsentAnswers, absent);
    Ok(())
}

pub fn exists_in_array(ctx: &mut Context, family: Family, args: Args) -> Result {
    ctx.reply.array(args.len() - 2);
    exists(ctx, family, ctx.key(args.at(1)), Items::of(args.from(2)))
}

/// How a command adds, and answers.
#[derive(Clone, Copy)]
pub struct Adding {
    pub family: Family,
    /// For a cuckoo filter: skip what it seems to hold.
    pub only_new: bool,
    /// Each item is a command of its own, so a refusal is that command's error reply.
    pub is_run: bool,
}

/// Adds the items to a filter, which `plan` sizes if it is missing, and replies for each.
/// Returns how many replies that made: a Bloom filter's array ends at its first refusal.
#[inline]
pub fn add(
    ctx: &mut Context,
    how: Adding,
    key: Key,
    items: Items,
    plan: impl FnOnce(&Context) -> Result<Blueprint>,
) -> Result<usize> {
    let stored = match how.family.find(&ctx.txn, key)? {
        Some(stored) => require_whole(stored)?,
        None => {
            ctx.txn.create_filter(key, plan(ctx)?)?;
            how.family.existing(&ctx.txn, key)?
        }
    };
    let hasher = stored.filter().hasher();
    let is_rebuilding = stored.rebuild().is_some();
    // The clock of a script stands still, but a window must count from the add itself.
    let now = if stored.filter().kind() == FilterKind::Window { unix_millis() } else { 0 };
    let options = AddOptions { now, only_new: how.only_new };
    let is_limited = how.is_run && hasher == Hasher::RedisCuckoo;
    if is_rebuilding {
        // If the next generation cannot take them, it is the commit that fails.
        let _ = add_to_next(ctx, key, items);
    }
    let mut replies = 0;
    let mut answer = |ctx: &mut Context, outcome: Result<(u64, usize), Refusal>| {
        replies += outcome.as_ref().map_or(1, |(_, len)| *len);
        reply_to_add(ctx, how, key, outcome)
    };
    let _stopped = items.hash(hasher, |_, digests| {
        // RedisBloom refuses a whole command once a filter has its most tables, so near that limit
        // each command of a run is looked at by itself.
        if is_limited && tables_left(ctx, key) <= digests.len() {
            return digests.chunks(1).try_for_each(|digest| match tables_left(ctx, key) {
                0 => answer(ctx, Err(Refusal::Other(TOO_MANY_TABLES))),
                _ => add_growing(ctx, key, Generation::Current, digest, options, &mut answer),
            });
        }
        add_growing(ctx, key, Generation::Current, digests, options, &mut answer)
    });
    ctx.tally.add(Stat::FilterAdds, replies);
    Ok(replies)
}

pub fn add_in_array(
    ctx: &mut Context,
    how: Adding,
    key: Key,
    items: Args,
    plan: impl FnOnce(&Context) -> Result<Blueprint>,
) -> Result {
    let start = ctx.reply.buffer.len();
    ctx.reply.array(items.len());
    let header = start..ctx.reply.buffer.len();
    let replies = add(ctx, how, key, Items::of(items), plan)?;
    if replies < items.len() {
        ctx.reply.buffer.drain(header);
        ctx.reply.insert_at(start, |reply| reply.array(replies));
    }
    Ok(())
}

/// How many more tables a filter in RedisBloom's cuckoo layout may have.
pub fn tables_left(ctx: &Context, key: Key) -> usize {
    let limited = Family::Cuckoo
        .find(&ctx.txn, key)
        .ok()
        .flatten()
        .map(StoredFilter::filter)
        .filter(|filter| filter.layout() == Layout::Redis);
    match limited.and_then(|filter| filter.cuckoo_header()) {
        Some(header) if !ctx.session.is_redis_upstream() => {
            u64::from(ctx.session.settings.cf_max_tables).saturating_sub(header.tables) as usize
        }
        _ => usize::MAX,
    }
}

/// Adds to a rebuild's next generation, and returns how many items were new to it.
pub fn add_to_next(ctx: &mut Context, key: Key, items: Items) -> Result<usize> {
    let rebuild =
        Family::Bloom.existing(&ctx.txn, key)?.rebuild().ok_or(WriteError::Inapplicable)?;
    if rebuild.spoiled {
        return Err(SPOILED);
    }
    let mut new = 0;
    let mut refusal = None;
    let mut count = |_: &mut Context, outcome: Result<(u64, usize), Refusal>| {
        new += outcome.map_err(|cause| refusal = Some(cause))?.0.count_ones() as usize;
        Ok(())
    };
    let _stopped = items.hash(rebuild.next.hasher(), |_, digests| {
        add_growing(ctx, key, Generation::Next, digests, AddOptions::default(), &mut count)
    });
    let Some(refusal) = refusal else { return Ok(new) };
    ctx.txn.change_filter(key, FilterChange::SpoilRebuild)?;
    Err(refusal.error(Family::Bloom))
}

pub const SPOILED: Error = error(
    "ERR the next generation had to refuse an item, being full or out of memory; begin the rebuild again",
);

enum Refusal {
    Full,
    Other(Error),
}

impl Refusal {
    fn error(self, family: Family) -> Error {
        match self {
            Self::Full if family == Family::Cuckoo => error("Filter is full"),
            Self::Full => error("ERR non scaling filter is full"),
            Self::Other(error) => error,
        }
    }
}

/// Gives `answer` each stretch of digests that went in, as a mask of the new ones and a length,
/// and each digest that could not. It stops as soon as `answer` returns an error.
#[inline]
fn add_growing(
    ctx: &mut Context,
    key: Key,
    generation: Generation,
    mut digests: &[Digest],
    options: AddOptions,
    answer: &mut impl FnMut(&mut Context, Result<(u64, usize), Refusal>) -> Result<(), ()>,
) -> Result<(), ()> {
    while !digests.is_empty() {
        let mut add = || ctx.txn.add(key, generation, digests, options);
        let added = if digests.len() > 2 && is_faulting_in() { off_worker(add) } else { add() };
        let growth = added.map(|added| {
            digests = &digests[added.taken..];
            (added.new, added.taken)
        });
        let outcome = match growth {
            Ok(stretch) => {
                answer(ctx, Ok(stretch))?;
                digests
                    .first()
                    .map_or(Ok(()), |&stuck| grow(ctx, key, generation, stuck, options.now))
            }
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            digests = &digests[1..];
            answer(
                ctx,
                Err(if error == FilterError::Full.into() {
                    Refusal::Full
                } else {
                    Refusal::Other(error.into())
                }),
            )?;
        }
    }
    Ok(())
}

#[cold]
fn grow(
    ctx: &mut Context,
    key: Key,
    generation: Generation,
    stuck: Digest,
    now: u64,
) -> Result<(), WriteError> {
    let stored = ctx.txn.get(key).and_then(|entry| entry.as_filter()?.generation(generation));
    let filter = stored.ok_or(WriteError::Inapplicable)?;
    let growth = filter.plan_growth(stuck, now)?;
    let before = filter.summary();
    let kind = filter.kind();
    ctx.txn.make_room(growth.bytes, &[key])?;
    ctx.txn.change_filter(key, FilterChange::Edit(generation, Edit::Grow(&growth.plan)))?;

    let defaults = &ctx.session.settings;
    let was_reserved = before.capacity
        != if kind == FilterKind::Cuckoo { defaults.cf_capacity } else { defaults.bf_capacity };
    let layers = ctx
        .txn
        .get(key)
        .and_then(|entry| entry.as_filter()?.generation(generation))
        .map_or(0, |filter| filter.summary().layers);
    if was_reserved && kind != FilterKind::Window && (before.layers, layers) == (1, 2) {
        ctx.node.warnings.note_outgrown(key, before.capacity);
    }
    Ok(())
}

#[inline]
fn reply_to_add(
    ctx: &mut Context,
    how: Adding,
    key: Key,
    outcome: Result<(u64, usize), Refusal>,
) -> Result<(), ()> {
    let counts = how.only_new && !how.is_run;
    match outcome {
        Ok((new, len)) if counts => ctx.reply.zeros_and_ones(new, len),
        Ok((new, len)) => ctx.reply.booleans(new, len),
        Err(refusal) => {
            note_refusal(ctx, key);
            match refusal {
                // A Redis primary refused it too, and sent its command on regardless.
                Refusal::Full if ctx.session.is_redis_upstream() => {}
                Refusal::Full if how.family == Family::Cuckoo && !how.is_run => {
                    refuse_in_array(ctx.reply, counts)
                }
                _ => ctx.reply_errors(&refusal.error(how.family), 1),
            }
            if how.family == Family::Bloom && !how.is_run {
                return Err(());
            }
        }
    }
    Ok(())
}

fn refuse_in_array(reply: &mut Reply, counts: bool) {
    if reply.resp3 && !counts { reply.boolean(false) } else { reply.integer(-1) }
}

/// Clients do not raise on an error inside an array, so the application may think that the item is in.
#[cold]
pub fn note_refusal(ctx: &mut Context, key: Key) {
    ctx.tally.add(Stat::RefusedAdds, 1);
    if Family::Any.existing(&ctx.txn, key).is_ok_and(StoredFilter::is_ready)
        && ctx.txn.change_filter(key, FilterChange::Ready(false)).is_ok()
    {
        log::warn!(
            "{key} had to refuse an item, so it is no longer ready: BF.GUARD lets every lookup through until it is rebuilt"
        );
    }
}

/// Replies with whether each item was there to be removed.
pub fn remove(ctx: &mut Context, hasher: Hasher, key: Key, items: Items) -> Result {
    items.hash(hasher, |_, digests| {
        let removed = ctx.txn.remove(key, digests)?;
        ctx.reply.booleans(removed, digests.len());
        Ok(())
    })
}

/// Replies with how many copies of each item there are; at least one while the filter is half-loaded.
pub fn count(ctx: &mut Context, family: Family, run: Run) -> Result {
    ctx.gate.admit_absence()?;
    let stored = family.find(&ctx.txn, run.key)?;
    let Some((stored, filter)) = stored.map(|stored| (stored, stored.filter())) else {
        (0..run.count).for_each(|_| ctx.reply.integer(0));
        return Ok(());
    };
    Items::of_run(run).hash(filter.hasher(), |_, digests| {
        digests.iter().for_each(|&digest| filter.prefetch(digest));
        digests.iter().try_for_each(|&digest| {
            ctx.reply.integer(if stored.loading().is_some() { 1 } else { filter.count(digest)? });
            Ok(())
        })
    })
}

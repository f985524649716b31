//! The replies of the commands that check, add, remove and count items, for every kind of filter.

use super::errors::refusal_error;
use crate::engine::context::Context;
use crate::engine::error::Result;
use crate::engine::table::Run;
use crate::filter::{Blueprint, Hasher};
use crate::guard::{
    self, AddReport, AddRules, Digests, Family, GuardError, Items, Outcome, Refusal,
};
use crate::keyspace::Key;
use crate::node::Stat;
use crate::resp::Args;

/// The items of one request, or one from each request of a run.
#[derive(Clone, Copy)]
pub struct ItemArgs<'a> {
    args: Args<'a>,
    step: usize,
    count: usize,
}

impl<'a> ItemArgs<'a> {
    #[inline]
    pub fn of(args: Args<'a>) -> Self {
        Self { args, step: 1, count: args.len() }
    }

    #[inline]
    pub fn of_run(run: Run<'a>) -> Self {
        Self { args: run.args.from(2), step: run.width(), count: run.count }
    }
}

impl Items for ItemArgs<'_> {
    #[inline]
    fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    fn at(&self, index: usize) -> &[u8] {
        self.args.at(index * self.step)
    }
}

/// Replies with a boolean for each item. A missing key is an empty filter.
#[inline]
pub fn exists(ctx: &mut Context, family: Family, key: Key, items: ItemArgs) -> Result {
    let absent = match family.find(&ctx.txn, key)? {
        Some(stored) => guard::check(stored, items, ctx.txn.filter_time(), |_, mask, len| {
            ctx.reply.booleans(mask, len)
        }),
        None => {
            (0..items.count).for_each(|_| ctx.reply.boolean(false));
            items.count
        }
    };
    if absent > 0 {
        ctx.gate.admit_absence()?;
    }
    ctx.tally.add(Stat::FilterChecks, items.count);
    ctx.tally.add(Stat::AbsentAnswers, absent);
    Ok(())
}

pub fn exists_in_array(ctx: &mut Context, family: Family, args: Args) -> Result {
    ctx.reply.array(args.len() - 2);
    exists(ctx, family, ctx.key(args.at(1)), ItemArgs::of(args.from(2)))
}

/// Adds an item for each request of a run, so that a refusal is that request's error reply.
#[inline]
pub fn add_each(
    ctx: &mut Context,
    rules: AddRules,
    run: Run,
    plan: impl Fn(&Context) -> Result<Blueprint>,
) -> Result {
    let rules = AddRules { stops_at_refusal: false, ..rules };
    let report = add(ctx, rules, run.key, ItemArgs::of_run(run), plan)?;
    for &outcome in &report.outcomes {
        match outcome {
            Outcome::Taken { new, len } => ctx.reply.booleans(new, len),
            Outcome::Refused(refusal) => reply_refusal(ctx, refusal, rules.family),
        }
    }
    Ok(())
}

/// Adds the items of one request, and replies with an array of those that were tried.
pub fn add_in_array(
    ctx: &mut Context,
    rules: AddRules,
    key: Key,
    items: Args,
    plan: impl Fn(&Context) -> Result<Blueprint>,
) -> Result {
    let report = add(ctx, rules, key, ItemArgs::of(items), plan)?;
    // `CF.INSERTNX` has three answers, so they are integers in both protocols.
    let has_booleans = ctx.reply.resp3 && !rules.only_new;
    let answers_when_full = rules.family == Family::Cuckoo && !ctx.session.is_redis_upstream();
    ctx.reply.array(report.tried);
    for &outcome in &report.outcomes {
        match outcome {
            Outcome::Taken { new, len } if has_booleans => ctx.reply.booleans(new, len),
            Outcome::Taken { new, len } => ctx.reply.zeros_and_ones(new, len),
            Outcome::Refused(Refusal::Full) if answers_when_full && has_booleans => {
                ctx.reply.boolean(false)
            }
            Outcome::Refused(Refusal::Full) if answers_when_full => ctx.reply.integer(-1),
            Outcome::Refused(refusal) => reply_refusal(ctx, refusal, rules.family),
        }
    }
    Ok(())
}

/// Adds the items to a filter, which `plan` sizes if it is missing.
#[inline(always)]
fn add(
    ctx: &mut Context,
    rules: AddRules,
    key: Key,
    items: ItemArgs,
    plan: impl Fn(&Context) -> Result<Blueprint>,
) -> Result<AddReport> {
    loop {
        match guard::add(&mut ctx.txn, key, items, rules) {
            Ok(report) => {
                ctx.tally.add(Stat::FilterAdds, report.tried);
                ctx.tally.add(Stat::RefusedAdds, report.refused);
                warn_if_outgrown(ctx, rules.family, key, &report);
                return Ok(report);
            }
            Err(GuardError::NotFound) => super::create_from(ctx, key, plan(ctx)?)?,
            Err(error) => return Err(error.into()),
        }
    }
}

/// A filter that nobody reserved is meant to grow.
#[inline]
pub fn warn_if_outgrown(ctx: &Context, family: Family, key: Key, report: &AddReport) {
    let Some(capacity) = report.outgrown else { return };
    let settings = &ctx.session.settings;
    let default =
        if family == Family::Cuckoo { settings.cf_capacity } else { settings.bf_capacity };
    if capacity != default {
        ctx.node.warnings.note_outgrown(key, capacity);
    }
}

#[cold]
fn reply_refusal(ctx: &mut Context, refusal: Refusal, family: Family) {
    // A Redis primary refused it too, and sent its command on regardless.
    let is_expected = refusal == Refusal::Full && ctx.session.is_redis_upstream();
    if !is_expected {
        ctx.reply_errors(&refusal_error(refusal, family), 1);
    }
}

/// Replies with whether each item was there to be removed.
pub fn remove(ctx: &mut Context, hasher: Hasher, run: Run) -> Result {
    for (mask, len) in guard::remove(&mut ctx.txn, run.key, hasher, ItemArgs::of_run(run))? {
        ctx.reply.booleans(mask, len);
    }
    Ok(())
}

/// Replies with how many copies of each item there are; at least one while the filter is half-loaded.
pub fn count(ctx: &mut Context, family: Family, run: Run) -> Result {
    ctx.gate.admit_absence()?;
    let stored = family.find(&ctx.txn, run.key)?;
    let Some((stored, filter)) = stored.map(|stored| (stored, stored.filter())) else {
        (0..run.count).for_each(|_| ctx.reply.integer(0));
        return Ok(());
    };
    let mut digests = Digests::new(ItemArgs::of_run(run), filter.hasher());
    while let Some(batch) = digests.next_batch() {
        batch.iter().for_each(|&digest| filter.prefetch(digest));
        for &digest in batch {
            ctx.reply.integer(if stored.loading().is_some() { 1 } else { filter.count(digest)? });
        }
    }
    Ok(())
}

//! One list of items on its way into one generation of a filter, which grows on the way.

use std::ops::ControlFlow::{self, Break, Continue};

use super::{AddReport, AddRules, Digests, Items, Refusal, has_most_tables};
use crate::filter::{
    AddOptions, Digest, Edit, Filter, FilterKind, Growth, Hasher, Search, is_faulting_in,
};
use crate::keyspace::{
    Authority, FilterChange, Generation, Inserter, Key, Txn, WriteError, off_worker,
};

/// About ten milliseconds of searching a cuckoo filter in vain. The filter is then as good as full,
/// and the rest of the list gets brief searches only.
const FRUITLESS_MOVES: u64 = 1 << 20;
/// A full cuckoo filter takes about a millisecond to refuse this many items.
const QUICKLY_REFUSED_ITEMS: usize = 64;

pub(super) struct Adder<'k> {
    key: Key<'k>,
    generation: Generation,
    rules: AddRules,
    options: AddOptions,
    report: &'k mut AddReport,
    fruitless_moves_left: u64,
    /// The next item is the one that the filter has just grown for.
    has_just_grown: bool,
    /// The size of a growth that failed, and why. None as large is tried again.
    failed_growth: Option<(usize, WriteError)>,
}

/// Why adding has stopped.
enum Stop {
    End,
    Grow(Growth),
}

impl<'k> Adder<'k> {
    #[inline]
    pub fn new(
        key: Key<'k>,
        generation: Generation,
        rules: AddRules,
        now: u64,
        report: &'k mut AddReport,
    ) -> Self {
        Self {
            key,
            generation,
            rules,
            options: AddOptions { now, only_new: rules.only_new },
            report,
            fruitless_moves_left: FRUITLESS_MOVES,
            has_just_grown: false,
            failed_growth: None,
        }
    }

    #[inline(always)]
    pub fn run(
        &mut self,
        txn: &mut Txn,
        items: impl Items,
        hasher: Hasher,
    ) -> Result<(), WriteError> {
        if txn.authority == Authority::Replay {
            // A Redis primary searched to the end, and we must have its bits.
            self.fruitless_moves_left = u64::MAX;
        }
        self.rules.most_tables.take_if(|_| hasher != Hasher::RedisCuckoo);
        let mut digests = Digests::new(items, hasher);
        loop {
            let stop = txn.insert_into(self.key, self.generation, |inserter| {
                self.add_until_stopped(inserter, &mut digests)
            })?;
            let Stop::Grow(growth) = stop else { return Ok(()) };
            match self.grow(txn, &growth) {
                Ok(()) => self.has_just_grown = true,
                Err(error) => self.failed_growth = Some((growth.bytes, error)),
            }
        }
    }

    #[inline]
    fn add_until_stopped(
        &mut self,
        inserter: &mut Inserter,
        digests: &mut Digests<impl Items>,
    ) -> Stop {
        loop {
            let is_slow = digests.left() > 2 && is_faulting_in()
                || self.report.refused > 0 && digests.left() > QUICKLY_REFUSED_ITEMS;
            if is_slow {
                return self.add_off_worker(inserter, digests);
            }
            if let Break(stop) = self.add_some(inserter, digests) {
                return stop;
            }
        }
    }

    #[cold]
    fn add_off_worker(
        &mut self,
        inserter: &mut Inserter,
        digests: &mut Digests<impl Items>,
    ) -> Stop {
        off_worker(|| {
            loop {
                if let Break(stop) = self.add_some(inserter, digests) {
                    return stop;
                }
            }
        })
    }

    #[inline(always)]
    fn add_some(
        &mut self,
        inserter: &mut Inserter,
        digests: &mut Digests<impl Items>,
    ) -> ControlFlow<Stop> {
        let Some(mut batch) = digests.peek() else { return Break(Stop::End) };
        let has_just_grown = std::mem::take(&mut self.has_just_grown);
        if self.rules.most_tables.is_some_and(|most| has_most_tables(inserter.filter(), most)) {
            if !has_just_grown {
                digests.advance(1);
                return self.refuse(Refusal::TooManyTables);
            }
            batch = &batch[..1];
        }
        let added = inserter.add(batch, self.options, Search::Brief);
        let stuck = batch.get(added.taken).copied();
        self.report.take(added.new, added.taken);
        digests.advance(added.taken);
        if let Some(stuck) = stuck {
            self.settle(inserter, stuck)?;
            digests.advance(1);
        }
        Continue(())
    }

    /// Adds or refuses an item that found no room, or else stops so that the filter can grow.
    #[cold]
    fn settle(&mut self, inserter: &mut Inserter, stuck: Digest) -> ControlFlow<Stop> {
        if let Some(moves) = inserter.filter().long_search_moves()
            && let Some(left) = self.fruitless_moves_left.checked_sub(moves.into())
        {
            let added = off_worker(|| inserter.add(&[stuck], self.options, Search::Full));
            if added.taken == 1 {
                self.report.take(added.new, 1);
                return Continue(());
            }
            self.fruitless_moves_left = left;
        }
        match (inserter.filter().plan_growth(stuck, self.options.now), self.failed_growth) {
            (Err(error), _) => self.refuse(WriteError::from(error).into()),
            (Ok(growth), Some((bytes, error))) if growth.bytes >= bytes => {
                self.refuse(error.into())
            }
            (Ok(growth), _) => Break(Stop::Grow(growth)),
        }
    }

    fn refuse(&mut self, refusal: Refusal) -> ControlFlow<Stop> {
        self.report.refuse(refusal);
        if self.rules.stops_at_refusal { Break(Stop::End) } else { Continue(()) }
    }

    fn filter<'t>(&self, txn: &'t Txn) -> Result<&'t Filter, WriteError> {
        let filter =
            txn.get(self.key).and_then(|entry| entry.as_filter()?.generation(self.generation));
        filter.ok_or(WriteError::Inapplicable)
    }

    #[cold]
    fn grow(&mut self, txn: &mut Txn, growth: &Growth) -> Result<(), WriteError> {
        let before = self.filter(txn)?.summary();
        txn.make_room(growth.bytes, &[self.key])?;
        txn.change_filter(self.key, FilterChange::Edit(self.generation, Edit::Grow(&growth.plan)))?;

        let filter = self.filter(txn)?;
        if filter.kind() != FilterKind::Window && before.layers == 1 && filter.summary().layers == 2
        {
            self.report.outgrown = Some(before.capacity);
        }
        Ok(())
    }
}

//! Adding items to a filter of any kind, which grows as far as it takes and may.

use smallvec::SmallVec;

use super::adder::Adder;
use super::{Family, GuardError, Items, Result, readiness};
use crate::filter::{Filter, FilterError, FilterKind, Hasher};
use crate::keyspace::{FilterChange, Generation, Key, Txn, WriteError, unix_millis};

#[derive(Clone, Copy, Debug)]
pub struct AddRules {
    pub family: Family,
    /// For a cuckoo filter: skip what it seems to hold.
    pub only_new: bool,
    /// Whether the items after a refused one are left untried.
    pub stops_at_refusal: bool,
    /// A filter in RedisBloom's cuckoo layout refuses every item once it has this many tables.
    pub most_tables: Option<u64>,
}

impl AddRules {
    pub const BLOOM: Self =
        Self { family: Family::Bloom, only_new: false, stops_at_refusal: true, most_tables: None };
}

/// Why an item was not added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The filter has no room and may not grow.
    Full,
    /// See [`AddRules::most_tables`].
    TooManyTables,
    /// It could not grow, most likely for want of memory.
    Failed(WriteError),
}

impl From<WriteError> for Refusal {
    fn from(error: WriteError) -> Self {
        if error == FilterError::Full.into() { Self::Full } else { Self::Failed(error) }
    }
}

/// What became of the next few items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// `len` items went in. Bit `i` of `new` says whether the `i`th was new.
    Taken { new: u64, len: usize },
    /// One item did not.
    Refused(Refusal),
}

#[derive(Debug, Default)]
pub struct AddReport {
    /// In the order of the items.
    pub outcomes: SmallVec<[Outcome; 2]>,
    /// How many items the outcomes cover.
    pub tried: usize,
    /// How many of those were refused.
    pub refused: usize,
    /// The capacity that the filter was made with, if it has now grown past it.
    pub outgrown: Option<u64>,
}

impl AddReport {
    pub fn new_items(&self) -> usize {
        let count = |outcome: &Outcome| match outcome {
            Outcome::Taken { new, .. } => new.count_ones() as usize,
            Outcome::Refused(_) => 0,
        };
        self.outcomes.iter().map(count).sum()
    }

    #[inline]
    pub(super) fn take(&mut self, new: u64, len: usize) {
        if len > 0 {
            self.outcomes.push(Outcome::Taken { new, len });
            self.tried += len;
        }
    }

    pub(super) fn refuse(&mut self, refusal: Refusal) {
        self.outcomes.push(Outcome::Refused(refusal));
        self.tried += 1;
        self.refused += 1;
    }
}

/// Adds the items to a filter, and to its next generation if it is being rebuilt.
/// A refused item ends the filter's readiness.
#[inline(always)]
pub fn add(txn: &mut Txn, key: Key, items: impl Items, rules: AddRules) -> Result<AddReport> {
    let stored = rules.family.whole(txn, key)?;
    let hasher = stored.filter().hasher();
    // The clock of a script stands still, but a window must count from the add itself.
    let now = if stored.filter().kind() == FilterKind::Window { unix_millis() } else { 0 };
    let mut report = AddReport::default();
    // If the next generation cannot take them, it is the commit that fails.
    if stored.rebuild().is_some()
        && let Ok(next) = add_to_next(txn, key, items)
    {
        report.outgrown = next.outgrown;
    }
    Adder::new(key, Generation::Current, rules, now, &mut report).run(txn, items, hasher)?;
    if report.refused > 0 {
        readiness::note_refusal(txn, key)?;
    }
    Ok(report)
}

/// Adds all the items to a rebuild's next generation, or spoils the rebuild.
#[inline(never)]
pub(super) fn add_to_next(txn: &mut Txn, key: Key, items: impl Items) -> Result<AddReport> {
    let rebuild = Family::Bloom.existing(txn, key)?.rebuild().ok_or(GuardError::NoRebuild)?;
    if rebuild.spoiled {
        return Err(GuardError::Spoiled);
    }
    let hasher = rebuild.next.hasher();
    let mut report = AddReport::default();
    Adder::new(key, Generation::Next, AddRules::BLOOM, 0, &mut report).run(txn, items, hasher)?;
    if let Some(&Outcome::Refused(refusal)) = report.outcomes.last() {
        txn.change_filter(key, FilterChange::SpoilRebuild)?;
        return Err(GuardError::Refused(refusal));
    }
    Ok(report)
}

/// Whether this is a filter in RedisBloom's cuckoo layout with at least `most` tables.
#[inline]
pub fn has_most_tables(filter: &Filter, most: u64) -> bool {
    filter.hasher() == Hasher::RedisCuckoo
        && filter.cuckoo_header().is_some_and(|header| header.tables >= most)
}

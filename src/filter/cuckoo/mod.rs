//! The native cuckoo filter: it deletes, and keeps its error rate however far it grows.
//!
//! Each table is twice the size of the one before and has half its error rate. A delete takes from
//! the newest table that matches. If that entry was another item's, the two collide in every older
//! table too, so the entry left behind stands for the other item and nothing is lost.
//!
//! A table holds an entry once. Further copies are counted on the side and used up first, so
//! repeats take no slots and never force growth.

mod table;

use bytes::{Buf, BufMut};
use hashbrown::HashMap;
use smallvec::SmallVec;

use super::array::Array;
use super::cpu::with_best_instructions;
use super::kind::{Kind, MAX_ARRAY_BYTES, MAX_COUNT, all, ensure, plus, positions};
use super::redis::CuckooHeader;
use super::{
    AddOptions, Added, BATCH, Digest, Edit, Estimate, FilterError, Forecast, Growth, Hasher,
    Summary,
};
use table::{Entry, Located, SLOTS, Table};

/// Tighter rates would leave a 64-bit fingerprint too little room to widen.
const MIN_RATE: f64 = 1e-12;
/// The load at capacity: well under the 97% at which inserts start to fail.
const LOAD: f64 = 0.92;
const MAX_TABLES: u32 = 32;

const NEW_TABLE: u8 = 0;
const MORE_REPEATS: u8 = 1;

/// An entry in the lower of its two buckets, with its table's level in the bucket's top bits.
type RepeatKey = Entry;
const LEVEL_SHIFT: u32 = 56;

pub(super) struct Cuckoo {
    seed: u64,
    error_rate: f64,
    /// Of the first table.
    capacity: u64,
    /// The bucket size, iterations and, unless it is 0, expansion are only reported.
    header: CuckooHeader,
    base_width: u32,
    tables: Vec<Table>,
    repeats: HashMap<RepeatKey, u64>,
}

fn repeat_key(level: u32, located: Located) -> RepeatKey {
    let entry = located.lower();
    Entry { bucket: u64::from(level) << LEVEL_SHIFT | entry.bucket, ..entry }
}

impl Cuckoo {
    pub fn planned(
        seed: u64,
        error_rate: f64,
        capacity: u64,
        header: CuckooHeader,
    ) -> Result<Self, FilterError> {
        if error_rate < MIN_RATE {
            return Err(FilterError::Invalid(
                "a cuckoo filter's error rate must be at least 1e-12",
            ));
        }
        // A lookup compares 8 slots in each table, and the tables' rates add up to twice the first.
        // Under 8 bits, too few pairs of buckets could be told apart to reach the load.
        let base_width = ((16.0 / error_rate + 1.0).log2().ceil() as u32).max(8);
        // Small tables jam earlier.
        let slots = capacity as f64 / LOAD + 2.0 * (capacity as f64).sqrt() + 8.0;
        let header = CuckooHeader { buckets: (slots / SLOTS as f64).ceil() as u64, ..header };
        let mut filter = Self {
            seed,
            error_rate,
            capacity,
            header,
            base_width,
            tables: Vec::new(),
            repeats: HashMap::default(),
        };
        filter.tables.push(filter.next_table()?);
        Ok(filter)
    }

    pub fn decode(input: &mut &[u8]) -> Result<Self, FilterError> {
        let mut filter = Self {
            seed: input.try_get_u64_le()?,
            error_rate: input.try_get_f64_le()?,
            capacity: input.try_get_u64_le()?,
            header: CuckooHeader::decode(input)?,
            base_width: input.try_get_u8()?.into(),
            tables: Vec::new(),
            repeats: HashMap::default(),
        };
        let CuckooHeader { buckets, tables, items, deletes, .. } = filter.header;
        ensure(
            (MIN_RATE..1.0).contains(&filter.error_rate) && (8..=48).contains(&filter.base_width),
        )?;
        ensure((1..=buckets.saturating_mul(SLOTS)).contains(&filter.capacity))?;
        ensure(tables > 0 && items.max(deletes) <= MAX_COUNT)?;
        for _ in 0..tables {
            let mut table = filter.next_table().map_err(|_| FilterError::Malformed)?;
            table.entries = input.try_get_u64_le()?;
            ensure(table.entries <= table.slots())?;
            filter.tables.push(table);
        }
        for _ in 0..input.try_get_u64_le()? {
            let entry =
                Entry { bucket: input.try_get_u64_le()?, fingerprint: input.try_get_u64_le()? };
            let copies = input.try_get_u64_le()?;
            ensure((1..=MAX_COUNT).contains(&copies))?;
            filter.repeats.insert(entry, copies);
        }
        Ok(filter)
    }

    fn header(&self) -> CuckooHeader {
        CuckooHeader { tables: self.tables.len() as u64, ..self.header }
    }

    pub fn forecast(&self, mut items: u64) -> Result<Forecast, FilterError> {
        let mut forecast = Forecast {
            bytes: 0,
            layers: 0,
            probes: 2 * SLOTS as u32,
            cache_lines: 2,
            error_rate: 0.0,
        };
        while items > 0 || forecast.layers == 0 {
            if forecast.layers > 0 && self.header.expansion == 0 {
                return Err(FilterError::Full);
            }
            let mut table = self.plan_table(forecast.layers as u32)?;
            table.entries = items.min(self.capacity << table.level);
            items -= table.entries;
            forecast.bytes += table.bytes();
            forecast.layers += 1;
            forecast.error_rate += table.error_rate();
        }
        Ok(forecast)
    }

    fn next_table(&self) -> Result<Table, FilterError> {
        self.plan_table(self.tables.len() as u32)
    }

    fn plan_table(&self, level: u32) -> Result<Table, FilterError> {
        if level >= MAX_TABLES || self.base_width + level > 64 {
            return Err(FilterError::Full);
        }
        let bytes =
            (u128::from(self.header.buckets) << level) * u128::from(self.base_width + level) / 2;
        if bytes > MAX_ARRAY_BYTES.into() {
            return Err(FilterError::NoMemory(bytes.try_into().unwrap_or(usize::MAX)));
        }
        Ok(Table::planned(self.header.buckets, self.base_width, level))
    }

    /// The level and entry of the newest match among the first `tables` tables.
    #[inline(always)]
    fn newest_match(
        &self,
        tables: usize,
        locate: impl Fn(&Table) -> Located,
    ) -> Option<(u32, Located)> {
        for table in self.tables[..tables].iter().rev() {
            let entry = locate(table);
            if table.holds(entry) {
                return Some((table.level, entry));
            }
        }
        None
    }

    /// Stores an entry in the oldest of the first `tables` tables that has room, and says where.
    #[inline(always)]
    fn store(
        &mut self,
        tables: usize,
        locate: impl Fn(&Table) -> Located,
    ) -> Option<(u32, Located)> {
        let capacity = self.capacity;
        let never_grows = self.header.expansion == 0;
        self.tables[..tables].iter_mut().find_map(|table| {
            let entry = locate(table);
            let has_room = never_grows || table.entries < capacity << table.level;
            (has_room && table.insert(entry)).then_some((table.level, entry))
        })
    }

    /// Adds a batch. Unless it `may_allocate`, it stops where the side counters need more memory.
    fn insert(&mut self, digests: &[Digest], only_new: bool, may_allocate: bool) -> Added {
        let tables = self.tables.len();
        let mut located = SmallVec::<[_; BATCH]>::new();
        for table in &self.tables {
            located.extend(digests.iter().map(|&digest| table.prefetch(digest)));
        }
        let mut added = Added::default();
        for at in 0..digests.len() {
            let locate = |table: &Table| located[table.level as usize * digests.len() + at];
            let held = self.newest_match(tables, locate);
            let stored = match held.map(|(level, entry)| repeat_key(level, entry)) {
                Some(_) if only_new => false,
                Some(key) if !may_allocate && self.lacks_counter_for(key) => break,
                Some(key) => {
                    self.count_repeats(key, 1);
                    true
                }
                None if self.store(tables, locate).is_some() => true,
                None => break,
            };
            self.header.items = plus(self.header.items, stored.into());
            added.new |= u64::from(stored) << added.taken;
            added.taken += 1;
        }
        Added { changed: added.new, ..added }
    }

    fn count_repeats(&mut self, key: RepeatKey, more: u64) {
        let copies = self.repeats.entry(key).or_default();
        *copies = plus(*copies, more);
    }

    fn lacks_counter_for(&self, key: RepeatKey) -> bool {
        self.repeats.len() == self.repeats.capacity() && !self.repeats.contains_key(&key)
    }

    fn compact(&mut self) {
        for level in (1..self.tables.len()).rev() {
            let mut left = 0;
            for slot in 0..self.tables[level].slots() {
                if let Some(entry) = self.tables[level].entry_in(slot) {
                    left += u64::from(!self.move_to_older(level, entry));
                }
            }
            if left > 0 {
                break;
            }
            self.tables.pop();
        }
        self.repeats.shrink_to_fit();
        self.header.deletes = 0;
    }

    fn move_to_older(&mut self, level: usize, entry: Entry) -> bool {
        let locate = |table: &Table| table.locate_entry(entry.older(level as u32 - table.level));
        let joined = self.newest_match(level, locate);
        let Some((older, moved)) = joined.or_else(|| self.store(level, locate)) else {
            return false;
        };
        let here = locate(&self.tables[level]);
        let repeats = self.repeats.remove(&repeat_key(level as u32, here)).unwrap_or(0);
        let repeats = repeats + u64::from(joined.is_some());
        if repeats > 0 {
            self.count_repeats(repeat_key(older, moved), repeats);
        }
        self.tables[level].remove(here);
        true
    }
}

fn check_tables(tables: &[Table], digests: &[Digest]) -> u64 {
    with_best_instructions(
        #[inline(always)]
        move || {
            let mut found = 0;
            let mut located = SmallVec::<[_; BATCH]>::new();
            for table in tables.iter().rev() {
                let unfound = positions(all(digests.len()) & !found);
                located.clear();
                located.extend(unfound.map(|at| (at, table.prefetch(digests[at]))));
                for &(at, place) in &located {
                    found |= u64::from(table.holds(place)) << at;
                }
            }
            found
        },
    )
}

impl Kind for Cuckoo {
    fn hasher(&self) -> Hasher {
        Hasher::Seeded(self.seed)
    }

    fn prefetch(&self, digest: Digest) {
        self.tables.iter().rev().take(4).for_each(|table| _ = table.prefetch(digest));
    }

    fn check(&self, digests: &[Digest], _now: u64) -> u64 {
        check_tables(&self.tables, digests)
    }

    fn add(&mut self, digests: &[Digest], options: AddOptions) -> Added {
        self.insert(digests, options.only_new, false)
    }

    fn plan_growth(&self, digest: Digest, _now: u64) -> Result<Growth, FilterError> {
        if self.newest_match(self.tables.len(), |table| table.locate(digest)).is_some() {
            return Ok(Growth {
                bytes: self.repeats.allocation_size() * 2,
                plan: vec![MORE_REPEATS],
            });
        }
        if self.header.expansion == 0 {
            return Err(FilterError::Full);
        }
        Ok(Growth { bytes: self.next_table()?.bytes(), plan: vec![NEW_TABLE] })
    }

    fn apply(&mut self, edit: Edit) -> Result<(), FilterError> {
        match edit {
            Edit::Insert(digests) => digests.chunks(BATCH).try_for_each(|batch| {
                ensure(self.insert(batch, false, true).taken == batch.len())
            })?,
            Edit::Grow([NEW_TABLE]) => {
                let mut table = self.next_table()?;
                table.array = Array::zeroed(table.bytes())?;
                self.tables.push(table);
            }
            Edit::Grow([MORE_REPEATS]) => {
                let bytes = self.repeats.allocation_size() * 2;
                self.repeats.try_reserve(1).map_err(|_| FilterError::NoMemory(bytes))?;
            }
            Edit::Grow(_) => return Err(FilterError::Malformed),
            Edit::Compact => self.compact(),
            Edit::Remove(_) | Edit::Forget(_) => return Err(FilterError::Unsupported),
        }
        Ok(())
    }

    fn remove(&mut self, digest: Digest) -> Result<bool, FilterError> {
        let held = self.newest_match(self.tables.len(), |table| table.locate(digest));
        let Some((level, entry)) = held else { return Ok(false) };
        let key = repeat_key(level, entry);
        match self.repeats.get_mut(&key) {
            Some(1) => drop(self.repeats.remove(&key)),
            Some(copies) => *copies -= 1,
            None => self.tables[level as usize].remove(entry),
        }
        self.header.items = self.header.items.saturating_sub(1);
        self.header.deletes = plus(self.header.deletes, 1);
        Ok(true)
    }

    fn count(&self, digest: Digest) -> Result<u64, FilterError> {
        let entries = self.tables.iter().map(|table| (table, table.locate(digest)));
        let held = entries.filter(|&(table, entry)| table.holds(entry));
        Ok(held
            .map(|(table, entry)| {
                1 + self.repeats.get(&repeat_key(table.level, entry)).unwrap_or(&0)
            })
            .sum())
    }

    fn reset(&mut self) {
        self.tables = vec![Table::planned(self.header.buckets, self.base_width, 0)];
        self.repeats = HashMap::default();
        self.header = CuckooHeader { items: 0, deletes: 0, ..self.header };
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.seed);
        out.put_f64_le(self.error_rate);
        out.put_u64_le(self.capacity);
        self.header().encode(out);
        out.put_u8(self.base_width as u8);
        self.tables.iter().for_each(|table| out.put_u64_le(table.entries));
        // Sorted, because the map's order differs between equal filters.
        let mut repeats: Vec<_> =
            self.repeats.iter().map(|(&key, &copies)| (key, copies)).collect();
        repeats.sort_unstable();
        out.put_u64_le(repeats.len() as u64);
        for (entry, copies) in repeats {
            [entry.bucket, entry.fingerprint, copies].into_iter().for_each(|n| out.put_u64_le(n));
        }
    }

    fn arrays<'a>(&'a self, visit: &mut dyn FnMut(&'a Array, usize)) {
        self.tables.iter().for_each(|table| visit(&table.array, table.bytes()));
    }

    fn arrays_mut(&mut self) -> Vec<(usize, &mut Array)> {
        self.tables.iter_mut().map(|table| (table.bytes(), &mut table.array)).collect()
    }

    fn overhead(&self) -> usize {
        size_of::<Self>()
            + self.tables.capacity() * size_of::<Table>()
            + self.repeats.allocation_size()
    }

    fn summary(&self) -> Summary {
        Summary {
            capacity: self.tables.iter().map(|table| self.capacity << table.level).sum(),
            items: self.header.items,
            layers: self.tables.len(),
            error_rate: self.error_rate,
            expansion: self.header.expansion,
        }
    }

    fn cuckoo_header(&self) -> Option<CuckooHeader> {
        Some(self.header())
    }

    fn estimate(&self) -> Estimate {
        Estimate::of_parts(self.tables.iter().map(|table| {
            let fill = table.entries as f64 / table.slots() as f64;
            (Estimate { error_rate: table.error_rate(), fill }, table.slots() as usize)
        }))
    }
}

//! RedisBloom's cuckoo layout: one-byte fingerprints in tables of a power of two of buckets.

use bytes::{Buf, BufMut};

use super::murmur::MULTIPLIER_32;
use crate::filter::array::Array;
use crate::filter::kind::{Kind, MAX_ARRAY_BYTES, MAX_COUNT, all, ensure, prefetched};
use crate::filter::{
    AddOptions, Added, Digest, Edit, Estimate, FilterError, Growth, Hasher, Search, Summary,
};

const SAMPLED_SLOTS: usize = 16_384;
const FREE: u8 = 0;
const BRIEF_MOVES: u16 = 32;

/// A cuckoo filter's header in RedisBloom's terms; also what `CF.INFO` reports of any layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CuckooHeader {
    /// Adds less deletes.
    pub items: u64,
    /// In the first table.
    pub buckets: u64,
    /// Since the last compaction.
    pub deletes: u64,
    /// How many tables there are.
    pub tables: u64,
    /// Slots in a bucket.
    pub bucket_size: u16,
    /// Evictions tried before the filter grows.
    pub max_iterations: u16,
    /// The ratio of each table's size to the one before, or 0 never to grow.
    pub expansion: u16,
}

impl CuckooHeader {
    /// The length of the encoded header.
    pub const LEN: usize = 38;

    /// The bytes of `CF.SCANDUMP`'s first chunk.
    pub fn encode(&self, out: &mut Vec<u8>) {
        [self.items, self.buckets, self.deletes, self.tables]
            .into_iter()
            .for_each(|n| out.put_u64_le(n));
        [self.bucket_size, self.max_iterations, self.expansion]
            .into_iter()
            .for_each(|n| out.put_u16_le(n));
    }

    /// Reads what [`encode`](Self::encode) writes.
    pub fn decode(input: &mut &[u8]) -> Result<Self, FilterError> {
        Ok(Self {
            items: input.try_get_u64_le()?,
            buckets: input.try_get_u64_le()?,
            deletes: input.try_get_u64_le()?,
            tables: input.try_get_u64_le()?,
            bucket_size: input.try_get_u16_le()?,
            max_iterations: input.try_get_u16_le()?,
            expansion: input.try_get_u16_le()?,
        })
    }
}

struct Table {
    buckets: u64,
    bucket_size: usize,
    array: Array,
}

#[derive(Clone, Copy)]
struct Item {
    hash: u64,
    fingerprint: u8,
}

impl Item {
    fn new(digest: Digest) -> Self {
        let hash = digest.halves().0;
        Self { hash, fingerprint: (hash % 255 + 1) as u8 }
    }

    fn other_hash(self) -> u64 {
        self.hash ^ (u64::from(self.fingerprint) * u64::from(MULTIPLIER_32))
    }
}

impl Table {
    fn bytes(&self) -> usize {
        self.buckets as usize * self.bucket_size
    }

    fn bucket_start(&self, hash: u64) -> usize {
        (hash & (self.buckets - 1)) as usize * self.bucket_size
    }

    fn bucket(&self, hash: u64) -> std::ops::Range<usize> {
        self.bucket_start(hash)..self.bucket_start(hash) + self.bucket_size
    }

    /// The slots of the item's two buckets that hold `wanted`.
    #[inline]
    fn slots_holding(&self, item: Item, wanted: u8) -> impl Iterator<Item = usize> {
        let words = self.array.words();
        self.bucket(item.hash)
            .chain(self.bucket(item.other_hash()))
            .filter(move |&slot| words.byte(slot) == wanted)
    }

    fn swap(&mut self, slot: usize, fingerprint: u8) -> u8 {
        let old = self.array.words().byte(slot);
        self.array.writer().set_field(slot as u64 * 8, 8, fingerprint.into());
        old
    }

    /// Replaces the first `old` in the item's buckets, if there is one.
    fn replace(&mut self, item: Item, old: u8, new: u8) -> bool {
        let slot = self.slots_holding(item, old).next();
        slot.map(|slot| self.swap(slot, new)).is_some()
    }

    fn insert_by_evicting(&mut self, mut held: Item, rounds: u16) -> bool {
        let mut swapped = Vec::new();
        for round in 0..usize::from(rounds) {
            let slot = self.bucket_start(held.hash) + round % self.bucket_size;
            swapped.push(slot);
            held.fingerprint = self.swap(slot, held.fingerprint);
            held.hash = held.other_hash();
            if let Some(free) =
                self.bucket(held.hash).find(|&slot| self.array.words().byte(slot) == FREE)
            {
                self.swap(free, held.fingerprint);
                return true;
            }
        }
        swapped.into_iter().rfold(held.fingerprint, |held, slot| self.swap(slot, held));
        false
    }
}

pub(in crate::filter) struct RedisCuckoo {
    /// Its `tables` is not kept up to date.
    header: CuckooHeader,
    tables: Vec<Table>,
}

impl RedisCuckoo {
    pub fn from_header(header: CuckooHeader) -> Result<Self, FilterError> {
        ensure(header.buckets.is_power_of_two() && (1..=255).contains(&header.bucket_size))?;
        ensure(header.max_iterations > 0 && (1..=u64::from(u16::MAX)).contains(&header.tables))?;
        ensure(header.expansion.is_power_of_two() || header.expansion == 0 && header.tables == 1)?;
        let mut filter = Self { header, tables: Vec::new() };
        for _ in 0..header.tables {
            filter.tables.push(filter.next_table()?);
        }
        Ok(filter)
    }

    fn header(&self) -> CuckooHeader {
        CuckooHeader { tables: self.tables.len() as u64, ..self.header }
    }

    fn next_table(&self) -> Result<Table, FilterError> {
        let grown = |newest: &Table| newest.buckets * u64::from(self.header.expansion);
        let buckets = self.tables.last().map_or(self.header.buckets, grown);
        let bytes = buckets.saturating_mul(self.header.bucket_size.into());
        if bytes > MAX_ARRAY_BYTES {
            return Err(FilterError::NoMemory(bytes as usize));
        }
        Ok(Table {
            buckets,
            bucket_size: self.header.bucket_size.into(),
            array: Array::unallocated(),
        })
    }

    fn contains(&self, item: Item) -> bool {
        self.tables.iter().any(|table| table.slots_holding(item, item.fingerprint).next().is_some())
    }

    pub fn moves(&self, search: Search) -> u16 {
        match search {
            Search::Brief => self.header.max_iterations.min(BRIEF_MOVES),
            Search::Full => self.header.max_iterations,
        }
    }

    pub fn add_searching(
        &mut self,
        digests: &[Digest],
        options: AddOptions,
        search: Search,
    ) -> Added {
        digests.iter().for_each(|&digest| self.prefetch(digest));
        let mut added = Added::default();
        for item in digests.iter().copied().map(Item::new) {
            if !(options.only_new && self.contains(item)) {
                if !self.insert(item, self.moves(search)) {
                    break;
                }
                added.new |= 1 << added.taken;
            }
            added.taken += 1;
        }
        Added { changed: added.new, ..added }
    }

    fn insert(&mut self, item: Item, rounds: u16) -> bool {
        let stored = self
            .tables
            .iter_mut()
            .rev()
            .any(|table| table.replace(item, FREE, item.fingerprint))
            || self.tables.last_mut().is_some_and(|newest| newest.insert_by_evicting(item, rounds));
        self.header.items = self.header.items.wrapping_add(stored.into());
        stored
    }

    fn compact(&mut self, past_a_table_that_stays: bool) {
        for index in (1..self.tables.len()).rev() {
            let (older, rest) = self.tables.split_at_mut(index);
            let table = &mut rest[0];
            let mut emptied = true;
            for slot in 0..table.bytes() {
                let fingerprint = table.array.words().byte(slot);
                if fingerprint == FREE {
                    continue;
                }
                let item = Item { hash: (slot / table.bucket_size) as u64, fingerprint };
                if older.iter_mut().any(|older| older.replace(item, FREE, fingerprint)) {
                    table.swap(slot, FREE);
                } else {
                    emptied = false;
                }
            }
            if emptied && index + 1 == self.tables.len() {
                self.tables.pop();
            } else if !emptied && !past_a_table_that_stays {
                break;
            }
        }
        self.header.deletes = 0;
    }

    fn rate_at_fill(&self, fill: f64) -> f64 {
        1.0 - (1.0 - fill / 255.0).powi(2 * i32::from(self.header.bucket_size))
    }
}

impl Kind for RedisCuckoo {
    fn hasher(&self) -> Hasher {
        Hasher::RedisCuckoo
    }

    fn prefetch(&self, digest: Digest) {
        let item = Item::new(digest);
        for table in self.tables.iter().rev().take(4) {
            for hash in [item.hash, item.other_hash()] {
                table.array.words().prefetch(table.bucket_start(hash) / 8);
            }
        }
    }

    fn check(&self, digests: &[Digest], _now: u64) -> u64 {
        prefetched(all(digests.len()), |at| self.prefetch(digests[at]))
            .fold(0, |found, at| found | u64::from(self.contains(Item::new(digests[at]))) << at)
    }

    fn add(&mut self, digests: &[Digest], options: AddOptions) -> Added {
        self.add_searching(digests, options, Search::Full)
    }

    fn plan_growth(&self, _: Digest, _now: u64) -> Result<Growth, FilterError> {
        if self.header.expansion == 0 || self.tables.len() >= u16::MAX.into() {
            return Err(FilterError::Full);
        }
        Ok(Growth { bytes: self.next_table()?.bytes(), plan: Vec::new() })
    }

    fn apply(&mut self, edit: Edit) -> Result<(), FilterError> {
        match edit {
            Edit::Insert(digests) => {
                digests.chunks(crate::filter::BATCH).try_for_each(|batch| {
                    ensure(self.add(batch, AddOptions::default()).changed == all(batch.len()))
                })?
            }
            Edit::Grow(_) => {
                ensure(self.header.expansion > 0)?;
                let table = self.next_table()?;
                self.tables.push(Table { array: Array::zeroed(table.bytes())?, ..table });
            }
            Edit::Compact => self.compact(true),
            Edit::Remove(_) | Edit::Forget(_) => return Err(FilterError::Unsupported),
        }
        Ok(())
    }

    fn remove(&mut self, digest: Digest) -> Result<bool, FilterError> {
        let item = Item::new(digest);
        if !self.tables.iter_mut().rev().any(|table| table.replace(item, item.fingerprint, FREE)) {
            return Ok(false);
        }
        self.header.items = self.header.items.wrapping_sub(1);
        self.header.deletes = self.header.deletes.wrapping_add(1);
        if self.tables.len() > 1 && self.header.deletes as f64 > self.header.items as f64 * 0.10 {
            self.compact(false);
        }
        Ok(true)
    }

    fn count(&self, digest: Digest) -> Result<u64, FilterError> {
        let item = Item::new(digest);
        Ok(self
            .tables
            .iter()
            .map(|table| table.slots_holding(item, item.fingerprint).count() as u64)
            .sum())
    }

    fn reset(&mut self) {
        self.tables.truncate(1);
        self.header = CuckooHeader { items: 0, deletes: 0, ..self.header };
    }

    fn encode(&self, out: &mut Vec<u8>) {
        self.header().encode(out);
    }

    fn arrays<'a>(&'a self, visit: &mut dyn FnMut(&'a Array, usize)) {
        self.tables.iter().for_each(|table| visit(&table.array, table.bytes()));
    }

    fn arrays_mut(&mut self) -> Vec<(usize, &mut Array)> {
        self.tables.iter_mut().map(|table| (table.bytes(), &mut table.array)).collect()
    }

    fn overhead(&self) -> usize {
        size_of::<Self>() + self.tables.capacity() * size_of::<Table>()
    }

    fn summary(&self) -> Summary {
        Summary {
            capacity: self.tables.iter().map(|table| table.bytes() as u64).sum(),
            items: self.header.items.min(MAX_COUNT),
            layers: self.tables.len(),
            error_rate: self.rate_at_fill(1.0),
            expansion: self.header.expansion,
        }
    }

    fn cuckoo_header(&self) -> Option<CuckooHeader> {
        Some(self.header())
    }

    fn estimate(&self) -> Estimate {
        Estimate::of_parts(self.tables.iter().map(|table| {
            let sampled = table.bytes().min(SAMPLED_SLOTS);
            let used = (0..sampled).filter(|&slot| table.array.words().byte(slot) != FREE).count();
            let fill = used as f64 / sampled as f64;
            (Estimate { error_rate: self.rate_at_fill(fill), fill }, table.bytes())
        }))
    }
}

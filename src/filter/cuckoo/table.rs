//! One table of a native cuckoo filter: buckets of four fingerprints, packed without padding.
//!
//! Table `level` has `base_buckets << level` buckets and fingerprints `level` bits wider than the
//! first table's. Dropping the low bits of an entry's bucket and fingerprint gives its entry in an
//! older table, so two items that collide in one table collide in all older ones.
//! All of this is part of the file format.

use crate::filter::Digest;
use crate::filter::array::{Array, Words};
use crate::filter::digest::reduce;

pub const SLOTS: u64 = 4;
const FREE: u64 = 0;
const MAX_KICKS: usize = 500;

/// A fingerprint and one of its two buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry {
    pub bucket: u64,
    pub fingerprint: u64,
}

impl Entry {
    /// The same item's entry `levels` tables back.
    pub fn older(self, levels: u32) -> Self {
        Self { bucket: self.bucket >> levels, fingerprint: self.fingerprint >> levels }
    }
}

/// A fingerprint and both of its buckets.
#[derive(Clone, Copy)]
pub struct Located {
    buckets: [u64; 2],
    fingerprint: u64,
}

impl Located {
    /// In the lower of its buckets, so that kicks do not change it.
    #[inline]
    pub fn lower(self) -> Entry {
        Entry { bucket: self.buckets[0].min(self.buckets[1]), fingerprint: self.fingerprint }
    }
}

pub struct Table {
    pub level: u32,
    base_buckets: u64,
    width: u32,
    /// How many slots fit one 64-bit read, and a word with the lowest bit of each.
    lanes: u64,
    lane_ones: u64,
    /// Divides a bit's number by `width`, as a fraction of 2 to the 16th.
    lanes_per_bit: u32,
    pub entries: u64,
    pub array: Array,
}

impl Table {
    pub fn planned(base_buckets: u64, base_width: u32, level: u32) -> Self {
        let width = base_width + level;
        let lanes = match width {
            ..=16 => 4,
            17..=32 => 2,
            _ => 1,
        };
        let lane_ones = (0..lanes).map(|lane| 1 << (lane * u64::from(width))).sum();
        Self {
            level,
            base_buckets,
            width,
            lanes,
            lane_ones,
            lanes_per_bit: (1u32 << 16).div_ceil(width),
            entries: 0,
            array: Array::unallocated(),
        }
    }

    pub fn slots(&self) -> u64 {
        (self.base_buckets << self.level) * SLOTS
    }

    pub fn bytes(&self) -> usize {
        (self.slots() * u64::from(self.width)).div_ceil(64) as usize * 8
    }

    /// The false-positive rate at the present load.
    pub fn error_rate(&self) -> f64 {
        let fingerprints = 2f64.powi(self.width as i32) - 2f64.powi(self.level as i32);
        (2 * SLOTS) as f64 * self.entries as f64 / self.slots() as f64 / fingerprints
    }

    /// The top `level` bits of `word`.
    #[inline]
    fn extension(&self, word: u64) -> u64 {
        (word >> 1) >> (63 - self.level)
    }

    #[inline(always)]
    pub fn locate(&self, digest: Digest) -> Located {
        let (place, print) = digest.halves();
        let base = reduce(print, (1 << (self.width - self.level)) - 1) + 1;
        let fresh = digest.stream(0);
        self.locate_entry(Entry {
            bucket: reduce(place, self.base_buckets) << self.level | self.extension(fresh),
            fingerprint: base << self.level | self.extension(fresh << 32),
        })
    }

    #[inline(always)]
    pub fn locate_entry(&self, entry: Entry) -> Located {
        Located {
            buckets: [entry.bucket, self.other(entry).bucket],
            fingerprint: entry.fingerprint,
        }
    }

    /// The same fingerprint in its other bucket.
    #[inline]
    fn other(&self, entry: Entry) -> Entry {
        let mixed = mix(entry.fingerprint >> self.level);
        let sum = reduce(mixed, self.base_buckets);
        let base = entry.bucket >> self.level;
        let other_base = if sum >= base { sum - base } else { sum + self.base_buckets - base };
        let low = (entry.bucket ^ self.extension(mixed << 32)) & ((1 << self.level) - 1);
        Entry { bucket: other_base << self.level | low, ..entry }
    }

    #[inline]
    fn bit(&self, slot: u64) -> u64 {
        slot * u64::from(self.width)
    }

    /// Locates the digest, and starts loading its buckets.
    #[inline(always)]
    pub fn prefetch(&self, digest: Digest) -> Located {
        let words = self.array.words();
        let located = self.locate(digest);
        for bucket in located.buckets {
            let word = (self.bit(bucket * SLOTS) / 64) as usize;
            words.prefetch(word);
            words.prefetch(word + 1);
        }
        located
    }

    /// A word whose lowest set bit, if any, lies in the first of the lanes from `slot` on that
    /// holds `wanted`.
    #[inline]
    fn matches(&self, words: Words, slot: u64, wanted: u64) -> u64 {
        let difference = words.window(self.bit(slot)) ^ (wanted * self.lane_ones);
        difference.wrapping_sub(self.lane_ones) & !difference & self.lane_ones << (self.width - 1)
    }

    /// The first of the bucket's slots that holds `wanted`, or [`SLOTS`] if none does.
    #[inline(always)]
    fn place_in(&self, bucket: u64, wanted: u64) -> u64 {
        let words = self.array.words();
        let mut place = 0;
        loop {
            let matches = self.matches(words, bucket * SLOTS + place, wanted);
            if place + self.lanes == SLOTS || matches != 0 {
                let lane = (matches.trailing_zeros() * self.lanes_per_bit) >> 16;
                return SLOTS.min(place + u64::from(lane));
            }
            place += self.lanes;
        }
    }

    /// Without a branch on the contents, which no predictor could guess.
    #[inline(always)]
    pub fn holds(&self, Located { buckets: [first, second], fingerprint }: Located) -> bool {
        let words = self.array.words();
        let mut found = 0;
        let mut slot = 0;
        while slot < SLOTS {
            found |= self.matches(words, first * SLOTS + slot, fingerprint)
                | self.matches(words, second * SLOTS + slot, fingerprint);
            slot += self.lanes;
        }
        found != 0
    }

    /// Of the slots in the entry's two buckets that hold `wanted`, the earliest in its bucket.
    /// A free one is then in the emptier bucket, which puts off the need to move entries.
    #[inline(always)]
    fn find(&self, Located { buckets: [first, second], .. }: Located, wanted: u64) -> Option<u64> {
        let first = (self.place_in(first, wanted), first);
        let second = (self.place_in(second, wanted), second);
        let (place, bucket) = std::hint::select_unpredictable(second.0 < first.0, second, first);
        (place < SLOTS).then_some(bucket * SLOTS + place)
    }

    #[inline]
    pub fn entry_in(&self, slot: u64) -> Option<Entry> {
        let fingerprint =
            self.array.words().window(self.bit(slot)) & (u64::MAX >> (64 - self.width));
        (fingerprint != FREE).then_some(Entry { bucket: slot / SLOTS, fingerprint })
    }

    #[inline]
    fn store(&mut self, slot: u64, fingerprint: u64) {
        let bit = self.bit(slot);
        let width = self.width;
        self.array.writer().set_field(bit, width, fingerprint);
    }

    fn swap(&mut self, slot: u64, fingerprint: u64) -> u64 {
        let old = self.entry_in(slot).map_or(FREE, |entry| entry.fingerprint);
        self.store(slot, fingerprint);
        old
    }

    pub fn remove(&mut self, entry: Located) {
        if let Some(slot) = self.find(entry, entry.fingerprint) {
            self.store(slot, FREE);
            self.entries = self.entries.saturating_sub(1);
        }
    }

    /// Stores the entry, moving others aside if need be. On failure the table is as it was.
    #[inline(always)]
    pub fn insert(&mut self, entry: Located) -> bool {
        let stored = match self.find(entry, FREE) {
            Some(slot) => {
                self.store(slot, entry.fingerprint);
                true
            }
            None => self.insert_by_kicking(Entry {
                bucket: entry.buckets[0],
                fingerprint: entry.fingerprint,
            }),
        };
        self.entries = (self.entries + u64::from(stored)).min(self.slots());
        stored
    }

    #[inline(never)]
    fn insert_by_kicking(&mut self, mut held: Entry) -> bool {
        // Seeded by the entry, so that replay makes the same moves.
        let mut choice = held.bucket ^ held.fingerprint << 32;
        let mut kicked = smallvec::SmallVec::<[u64; 16]>::new();
        for _ in 0..MAX_KICKS {
            // Looking at all four ways out first overlaps their cache misses and shortens the walk.
            let first = held.bucket * SLOTS;
            let ways =
                [0, 1, 2, 3].map(|lane| self.entry_in(first + lane).map(|entry| self.other(entry)));
            for way in ways.iter().flatten() {
                self.array.words().prefetch((self.bit(way.bucket * SLOTS) / 64) as usize);
            }
            for (slot, way) in (first..).zip(ways) {
                if let Some(way) = way
                    && let free @ ..SLOTS = self.place_in(way.bucket, FREE)
                {
                    self.store(way.bucket * SLOTS + free, way.fingerprint);
                    self.store(slot, held.fingerprint);
                    return true;
                }
            }
            choice = mix(choice.wrapping_add(1));
            let slot = first + choice % SLOTS;
            kicked.push(slot);
            held.fingerprint = self.swap(slot, held.fingerprint);
            held = self.other(held);
        }
        kicked.into_iter().rfold(held.fingerprint, |held, slot| self.swap(slot, held));
        false
    }
}

#[inline]
fn mix(value: u64) -> u64 {
    let value = value.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (value ^ value >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

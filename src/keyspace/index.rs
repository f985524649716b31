//! Finds a key's position among its table's entries.
//!
//! A general hash table keeps its tags apart from its values, so a lookup waits for two cache misses
//! in turn and neither can be prefetched. Here a key is in one of two cache lines that its hash
//! names. Taking the emptier keeps them even, so they get about 85% full before the index grows.

use bytemuck::{Pod, Zeroable};
use wide::u8x16;

use super::compaction::LARGEST_MOVED;
use crate::filter::{positions, prefetch};

const SLOTS: usize = 12;

/// As much of a name's hash as an entry has room for, so that the index never has to read names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ShortHash([u8; 3]);

impl ShortHash {
    #[inline]
    pub fn of(hash: u64) -> Self {
        let [low, middle, high, ..] = hash.to_le_bytes();
        Self([low, middle, high])
    }

    #[inline]
    fn tag(self) -> u8 {
        self.0[0]
    }
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, align(64))]
struct Bucket {
    positions: [u32; SLOTS],
    tags: [u8; SLOTS],
    len: u32,
}

impl Bucket {
    /// The mask of the slots that have this tag.
    #[inline]
    fn matching(&self, tag: u8) -> u64 {
        let [.., tags_and_len]: &[u8x16; 4] = bytemuck::cast_ref(self);
        (tags_and_len.simd_eq(u8x16::splat(tag)).to_bitmask() & ((1 << self.len) - 1)).into()
    }
}

#[derive(Default)]
pub(super) struct Index(Box<[Bucket]>);

impl Index {
    /// With room for about a quarter more than it is given.
    pub fn of(len: usize, hashes: impl Iterator<Item = ShortHash> + Clone) -> Self {
        let fits = |buckets| {
            let mut index = Self(vec![Bucket::default(); buckets].into());
            hashes.clone().enumerate().all(|(at, hash)| index.insert(hash, at)).then_some(index)
        };
        (len.div_ceil(SLOTS * 2 / 3)..).find_map(fits).expect("some size is large enough")
    }

    pub fn relocate(&mut self) {
        if size_of_val(&*self.0) <= LARGEST_MOVED {
            self.0 = self.0.clone();
        }
    }

    pub fn slots(&self) -> usize {
        self.0.len() * SLOTS
    }

    #[inline]
    fn homes(&self, ShortHash([low, middle, high]): ShortHash) -> [usize; 2] {
        let hash = u32::from_le_bytes([0, low, middle, high]);
        [hash, (hash >> 8).wrapping_mul(0x9e37_79b1)]
            .map(|word| ((u64::from(word) * self.0.len() as u64) >> 32) as usize)
    }

    #[inline]
    pub fn prefetch(&self, hash: ShortHash) {
        self.homes(hash).into_iter().for_each(|home| prefetch(self.0.as_ptr().wrapping_add(home)));
    }

    /// The bucket and slot of the first position that may be this hash's and is `wanted`.
    #[inline]
    fn locate(
        &self,
        hash: ShortHash,
        mut wanted: impl FnMut(usize) -> bool,
    ) -> Option<(usize, usize)> {
        let homes = self.homes(hash);
        let first = self.0.get(homes[0])?;
        let second = &self.0[homes[1]];
        // One mask for both, since no predictor could guess which bucket has the key.
        positions(first.matching(hash.tag()) | second.matching(hash.tag()) << 16)
            .map(|bit| (homes[bit / 16], bit % 16))
            .find(|&(home, slot)| wanted(self.0[home].positions[slot] as usize))
    }

    #[inline]
    pub fn find(&self, hash: ShortHash, wanted: impl FnMut(usize) -> bool) -> Option<usize> {
        self.locate(hash, wanted).map(|(home, slot)| self.0[home].positions[slot] as usize)
    }

    /// Returns false if there is no room.
    #[inline]
    pub fn insert(&mut self, hash: ShortHash, position: usize) -> bool {
        let homes = self.homes(hash);
        let Some(first) = self.0.get(homes[0]) else { return false };
        let bucket = &mut self.0[homes[usize::from(self.0[homes[1]].len < first.len)]];
        let slot = bucket.len as usize;
        if slot < SLOTS {
            bucket.positions[slot] = position as u32;
            bucket.tags[slot] = hash.tag();
            bucket.len += 1;
        }
        slot < SLOTS
    }

    pub fn remove(&mut self, hash: ShortHash, wanted: impl FnMut(usize) -> bool) -> Option<usize> {
        let (home, slot) = self.locate(hash, wanted)?;
        let bucket = &mut self.0[home];
        bucket.len -= 1;
        let position = bucket.positions[slot];
        let last = bucket.len as usize;
        bucket.positions[slot] = bucket.positions[last];
        bucket.tags[slot] = bucket.tags[last];
        Some(position as usize)
    }

    pub fn repoint(&mut self, hash: ShortHash, from: usize, to: usize) {
        if let Some((home, slot)) = self.locate(hash, |position| position == from) {
            self.0[home].positions[slot] = to as u32;
        }
    }
}

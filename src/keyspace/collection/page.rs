//! Up to 64 packed records whose hashes end alike, with a byte of each hash to find them by.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use wide::u8x16;

use super::flat::resize_range;
use super::item::{Item, Record};
use crate::filter::{positions, prefetch};
use crate::keyspace::value::allocated;

pub const SLOTS: usize = 64;
/// Longer text has an allocation of its own, so that a page is quick to copy and its offsets fit 16 bits.
const LONGEST_INSIDE: usize = 384;
/// In place of a packed item: the next byte is its place among the page's long texts.
const LONG: u8 = 255;
/// An `Arc`'s counts.
const COUNTS_BYTES: usize = 16;

#[derive(Clone)]
#[repr(C)]
pub struct Page {
    records: Vec<u8>,
    /// The low `depth` bits of all its records' hashes.
    pub suffix: u32,
    pub depth: u8,
    len: u8,
    has_values: bool,
    tags: [u8; SLOTS],
    /// Where each record ends.
    ends: [u16; SLOTS],
    long: Vec<Option<Arc<[u8]>>>,
}

/// An item on its way into a page.
enum Part<'a> {
    Inside(Item<'a>),
    Long(Arc<[u8]>),
}

impl<'a> Part<'a> {
    #[inline]
    fn of(item: Item<'a>) -> Self {
        match item {
            Item::Text(text) if text.len() > LONGEST_INSIDE => Self::Long(text.into()),
            _ => Self::Inside(item),
        }
    }
}

#[inline]
fn len_inside(item: Item) -> usize {
    match item {
        Item::Text(text) if text.len() > LONGEST_INSIDE => 2,
        _ => item.packed_len(),
    }
}

/// About the memory that an item takes in a table, with its share of its page's spare capacity.
#[inline]
pub fn weight(item: Item) -> usize {
    match item {
        Item::Text(text) if text.len() > LONGEST_INSIDE => {
            size_of::<Arc<[u8]>>() + allocated(COUNTS_BYTES + text.len())
        }
        _ => item.packed_len() + item.packed_len() / 8,
    }
}

impl Page {
    pub fn new(has_values: bool, suffix: u32, depth: u8) -> Self {
        Self {
            records: Vec::new(),
            suffix,
            depth,
            len: 0,
            has_values,
            tags: [0; SLOTS],
            ends: [0; SLOTS],
            long: Vec::new(),
        }
    }

    /// Leaves an empty page in its place.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.has_values, self.suffix, self.depth))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len.into()
    }

    #[inline]
    fn start(&self, slot: usize) -> usize {
        slot.checked_sub(1).map_or(0, |before| self.ends[before].into())
    }

    #[inline]
    fn range(&self, slot: usize) -> Range<usize> {
        self.start(slot)..self.ends[slot].into()
    }

    #[inline]
    fn unpack<'a>(&'a self, input: &mut &'a [u8]) -> Item<'a> {
        let item = match *input {
            [LONG, at, rest @ ..] => {
                *input = rest;
                self.long[usize::from(*at)].as_deref().map(Item::Text)
            }
            _ => Item::unpack(input),
        };
        item.expect("a page holds whole records")
    }

    #[inline]
    pub fn record(&self, slot: usize) -> Record<'_> {
        let mut packed = &self.records[self.start(slot)..];
        let field = self.unpack(&mut packed);
        let value = if self.has_values { self.unpack(&mut packed) } else { Item::EMPTY };
        Record { field, value }
    }

    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> + Clone {
        (0..self.len()).map(|slot| self.record(slot))
    }

    #[inline]
    fn slots_with(&self, tag: u8) -> impl Iterator<Item = usize> {
        let mask = self.tags.as_chunks::<16>().0.iter().rev().fold(0, |mask, tags| {
            mask << 16 | u64::from(u8x16::from_array(*tags).simd_eq(u8x16::splat(tag)).to_bitmask())
        });
        positions(mask).take_while(|&slot| slot < self.len())
    }

    #[inline]
    pub fn find(&self, tag: u8, field: Item) -> Option<usize> {
        self.slots_with(tag)
            .find(|&slot| self.unpack(&mut &self.records[self.start(slot)..]) == field)
    }

    #[inline]
    pub fn prefetch_slots(&self) {
        let start = std::ptr::from_ref(self).cast::<u8>();
        [0, 64, 128, 192, 223].into_iter().for_each(|at| prefetch(start.wrapping_add(at)));
    }

    /// Starts loading the record that probably has this tag or, failing that, where it would go.
    #[inline]
    pub fn prefetch_record(&self, tag: u8) {
        let start = self.start(self.slots_with(tag).next().unwrap_or(self.len()));
        prefetch(self.records.as_ptr().wrapping_add(start));
        prefetch(self.records.as_ptr().wrapping_add(start + 32));
    }

    /// The page must have a free slot.
    #[inline]
    pub fn push(&mut self, tag: u8, record: Record) {
        let value_len = if self.has_values { len_inside(record.value) } else { 0 };
        self.reserve(len_inside(record.field) + value_len);
        self.append(Part::of(record.field));
        if self.has_values {
            self.append(Part::of(record.value));
        }
        self.end_record(tag);
    }

    /// Gives a field another value, where it lies if that is as long.
    #[inline]
    pub fn replace(&mut self, slot: usize, record: Record) {
        let range = self.range(slot);
        let value = range.start + len_inside(record.field)..range.end;
        if self.records[value.start] != LONG && value.len() == record.value.packed_len() {
            record.value.pack(&mut &mut self.records[value]);
        } else {
            let tag = self.tags[slot];
            self.remove(slot);
            self.push(tag, record);
        }
    }

    pub fn remove(&mut self, slot: usize) {
        let range = self.range(slot);
        let mut packed = &self.records[range.clone()];
        while !self.long.is_empty() && !packed.is_empty() {
            if let [LONG, at, rest @ ..] = packed {
                self.long[usize::from(*at)] = None;
                packed = rest;
            } else {
                Item::unpack(&mut packed);
            }
        }
        self.tags.copy_within(slot + 1.., slot);
        self.ends.copy_within(slot + 1.., slot);
        self.len -= 1;
        self.ends[slot..self.len.into()].iter_mut().for_each(|end| *end -= range.len() as u16);
        resize_range(&mut self.records, range, 0);
        if self.records.len() < self.records.capacity() / 3 * 2 {
            self.records = self.records.clone();
        }
    }

    /// Adds the records of another page that `mask` picks. Long texts are shared, not copied.
    pub fn adopt(&mut self, other: &Self, mask: u64) {
        let slots: SmallVec<[usize; SLOTS]> =
            positions(mask).take_while(|&slot| slot < other.len()).collect();
        self.reserve(slots.iter().map(|&slot| other.range(slot).len()).sum());
        for slot in slots {
            let mut packed = &other.records[other.range(slot)];
            if other.long.is_empty() {
                self.records.extend_from_slice(std::mem::take(&mut packed));
            }
            while !packed.is_empty() {
                let long = match packed {
                    [LONG, at, ..] => other.long[usize::from(*at)].clone(),
                    _ => None,
                };
                let item = other.unpack(&mut packed);
                self.append(long.map_or(Part::Inside(item), Part::Long));
            }
            self.end_record(other.tags[slot]);
        }
    }

    /// Grows to the allocator's next size and no further, since doubling would waste a quarter.
    #[inline]
    fn reserve(&mut self, bytes: usize) {
        let len = self.records.len();
        if len + bytes > self.records.capacity() {
            self.records.reserve_exact(allocated(len + bytes) - len);
        }
    }

    #[inline]
    fn append(&mut self, part: Part) {
        match part {
            Part::Inside(item) => item.pack(&mut self.records),
            Part::Long(text) => {
                let at = self.long.iter().position(Option::is_none).unwrap_or_else(|| {
                    self.long.reserve_exact(1);
                    self.long.push(None);
                    self.long.len() - 1
                });
                self.long[at] = Some(text);
                self.records.extend([LONG, at as u8]);
            }
        }
    }

    #[inline]
    fn end_record(&mut self, tag: u8) {
        let slot = self.len();
        self.tags[slot] = tag;
        self.ends[slot] = self.records.len() as u16;
        self.len += 1;
    }
}

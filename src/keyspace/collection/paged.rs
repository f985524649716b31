//! A large collection: extendible hashing over packed pages.
//!
//! The low bits of a field's hash pick its page in a directory. A full page splits on one more bit,
//! and two halves join again when they are nearly empty, so no write moves more than a page or two.
//! Pages lie in chunks, which an image or a copy shares until one of them is written.

use std::hash::{BuildHasher, Hasher};
use std::sync::{Arc, LazyLock};

use smallvec::SmallVec;

use super::item::{Item, Record};
use super::page::{Page, SLOTS, weight};
use super::{BATCH, Kind};
use crate::filter::prefetch;
use crate::keyspace::compaction::LARGEST_MOVED;
use crate::keyspace::memory::free_in_background;

const CHUNK_PAGES: usize = 16;
/// Freeing a larger table is left to a thread.
const QUICKLY_FREED_BYTES: usize = 4 << 20;

/// Some pages of a table, as they were at one moment.
#[derive(Clone)]
pub struct Chunk(Arc<[Page]>);

impl Chunk {
    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> + Clone {
        self.0.iter().flat_map(Page::iter)
    }
}

#[derive(Clone)]
pub struct Paged {
    /// The number of the page for each value of a hash's low bits. Its length is a power of two.
    directory: Box<[u32]>,
    /// None is empty, and all but the last are full.
    chunks: Vec<Chunk>,
    /// Each table has its own order, so that filling one from a scan of another spreads evenly.
    seed: u64,
    len: usize,
    item_bytes: usize,
    pub kind: Kind,
}

#[inline]
fn tag(hash: u64) -> u8 {
    (hash >> 56) as u8
}

/// Makes some pages fill up to twice as fast as others.
///
/// With an even hash all pages would outgrow their allocations at about the same time, and leave a
/// fifth as much again in holes. This way there are always pages of every size to fill those.
#[inline]
fn skewed(hash: u64) -> u64 {
    // As fractions of 1, `even` becomes (2 even + even²) / 3, whose slope doubles from 0 to 1.
    let even = u64::from(hash as u32);
    let position = (2 * even + ((even * even) >> 32)) / 3;
    hash >> 32 << 32 | u64::from((position as u32).reverse_bits())
}

impl Paged {
    pub fn new(kind: Kind) -> Self {
        Self {
            directory: [0].into(),
            chunks: vec![Chunk([Page::new(kind.has_values(), 0, 0)].into())],
            seed: fastrand::u64(..),
            len: 0,
            item_bytes: 0,
            kind,
        }
    }

    /// Keyed at random for each process, so that clients cannot aim fields at one page.
    #[inline]
    fn hash(&self, field: Item) -> u64 {
        static STATE: LazyLock<ahash::RandomState> = LazyLock::new(ahash::RandomState::new);
        let mut hasher = STATE.build_hasher();
        hasher.write_u64(self.seed);
        match field {
            Item::Integer(number) => hasher.write_i64(number),
            Item::Text(text) => hasher.write(text),
        }
        skewed(hasher.finish())
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn page_count(&self) -> usize {
        self.chunks.last().map_or(0, |last| (self.chunks.len() - 1) * CHUNK_PAGES + last.0.len())
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.directory)
            + self.chunks.len() * 2 * size_of::<Chunk>()
            + self.page_count() * size_of::<Page>()
            + self.item_bytes
    }

    #[inline]
    fn weight(&self, record: Record) -> usize {
        weight(record.field) + if self.kind.has_values() { weight(record.value) } else { 0 }
    }

    #[inline]
    fn place_of(&self, hash: u64) -> &u32 {
        &self.directory[hash as usize & (self.directory.len() - 1)]
    }

    #[inline]
    fn page(&self, number: u32) -> &Page {
        &self.chunks[number as usize / CHUNK_PAGES].0[number as usize % CHUNK_PAGES]
    }

    #[inline]
    fn page_mut(&mut self, number: u32) -> &mut Page {
        let chunk = &mut self.chunks[number as usize / CHUNK_PAGES];
        &mut Arc::make_mut(&mut chunk.0)[number as usize % CHUNK_PAGES]
    }

    #[inline]
    pub fn get(&self, field: Item) -> Option<Item<'_>> {
        let hash = self.hash(field);
        let page = self.page(*self.place_of(hash));
        page.find(tag(hash), field).map(|slot| page.record(slot).value)
    }

    /// Overlaps the cache misses of lookups, by following each link for all of them in turn.
    #[inline]
    pub fn prefetch<'a>(lookups: impl Iterator<Item = (&'a Self, Item<'a>)>) {
        let hashes: SmallVec<[_; BATCH]> =
            lookups.map(|(table, field)| (table, table.hash(field))).collect();
        let pages =
            || hashes.iter().map(|&(table, hash)| (table.page(*table.place_of(hash)), hash));
        hashes.iter().for_each(|&(table, hash)| prefetch(table.place_of(hash)));
        pages().for_each(|(page, _)| page.prefetch_slots());
        pages().for_each(|(page, hash)| page.prefetch_record(tag(hash)));
    }

    /// Returns whether the field is new.
    #[inline]
    pub fn put(&mut self, record: Record) -> bool {
        let hash = self.hash(record.field);
        let number = *self.place_of(hash);
        if let Some(slot) = self.page(number).find(tag(hash), record.field) {
            let old = self.page(number).record(slot);
            if old.value != record.value {
                self.item_bytes = self.item_bytes - weight(old.value) + weight(record.value);
                self.page_mut(number).replace(slot, record);
            }
            return false;
        }
        while self.page(*self.place_of(hash)).len() == SLOTS {
            self.split(*self.place_of(hash));
        }
        self.page_mut(*self.place_of(hash)).push(tag(hash), record);
        self.item_bytes += self.weight(record);
        self.len += 1;
        true
    }

    pub fn remove(&mut self, field: Item) -> bool {
        let hash = self.hash(field);
        let number = *self.place_of(hash);
        let Some(slot) = self.page(number).find(tag(hash), field) else { return false };
        self.item_bytes -= self.weight(self.page(number).record(slot));
        self.len -= 1;
        self.page_mut(number).remove(slot);
        while self.join(*self.place_of(hash)) {}
        true
    }

    #[cold]
    fn split(&mut self, number: u32) {
        let old = self.page_mut(number).take();
        let bit = 1 << old.depth;
        if bit as usize == self.directory.len() {
            self.directory = self.directory.repeat(2).into();
        }
        let moving = old.iter().enumerate().fold(0, |mask, (slot, record)| {
            mask | u64::from(self.hash(record.field) as u32 & bit != 0) << slot
        });
        let has_values = self.kind.has_values();
        let half = |suffix, mask| {
            let mut page = Page::new(has_values, suffix, old.depth + 1);
            page.adopt(&old, mask);
            page
        };
        *self.page_mut(number) = half(old.suffix, !moving);
        self.push_page(half(old.suffix | bit, moving));
    }

    /// Joins a page with its other half if together they fill half a page at most.
    fn join(&mut self, number: u32) -> bool {
        let page = self.page(number);
        let Some(depth) = page.depth.checked_sub(1) else { return false };
        let other_number = self.directory[(page.suffix ^ 1 << depth) as usize];
        let other = self.page(other_number);
        if other.depth != page.depth || page.len() + other.len() > SLOTS / 2 {
            return false;
        }
        let mut joined = Page::new(self.kind.has_values(), page.suffix & other.suffix, depth);
        joined.adopt(page, u64::MAX);
        joined.adopt(other, u64::MAX);
        self.set_page(number.min(other_number), joined);
        let last = self.pop_page();
        let gap = number.max(other_number);
        if (gap as usize) < self.page_count() {
            self.set_page(gap, last);
        }
        let (low, high) = self.directory.split_at(self.directory.len() / 2);
        if low.len() == 1 << depth && low == high {
            self.directory = low.into();
        }
        true
    }

    fn set_page(&mut self, number: u32, page: Page) {
        self.point_to(number, &page);
        *self.page_mut(number) = page;
    }

    fn point_to(&mut self, number: u32, page: &Page) {
        let places = self.directory[page.suffix as usize..].iter_mut().step_by(1 << page.depth);
        places.for_each(|place| *place = number);
    }

    fn push_page(&mut self, page: Page) {
        self.point_to(self.page_count() as u32, &page);
        let mut pages = self.take_chunk_if(|last| last.0.len() < CHUNK_PAGES);
        pages.push(page);
        self.chunks.push(Chunk(pages.into()));
    }

    fn pop_page(&mut self) -> Page {
        let mut pages = self.take_chunk_if(|_| true);
        let page = pages.pop().expect("no chunk is empty");
        if !pages.is_empty() {
            self.chunks.push(Chunk(pages.into()));
        }
        page
    }

    /// Takes the last chunk off, and returns its pages.
    fn take_chunk_if(&mut self, is_wanted: impl FnOnce(&mut Chunk) -> bool) -> Vec<Page> {
        let mut pages = Vec::with_capacity(CHUNK_PAGES);
        if let Some(mut last) = self.chunks.pop_if(is_wanted) {
            pages.extend(Arc::make_mut(&mut last.0).iter_mut().map(Page::take));
        }
        pages
    }

    pub fn chunks(&self) -> &[Chunk] {
        &self.chunks
    }

    /// Visits one page, and returns the cursor of the next, or 0 after the last.
    ///
    /// Read backwards, the bits of a hash are a position on a line, of which each page holds one
    /// stretch. The cursor moves along that line, so a split or a join cannot put a record behind it.
    pub fn scan<'a>(&'a self, cursor: u64, visit: impl FnMut(Record<'a>)) -> u64 {
        let page = self.page(*self.place_of(cursor));
        page.iter().for_each(visit);
        let end_of_stretch = (cursor | u64::MAX << page.depth).reverse_bits();
        end_of_stretch.wrapping_add(1).reverse_bits()
    }

    /// Each record is as likely as any other. There must be one.
    pub fn random(&self) -> (usize, Record<'_>) {
        loop {
            let place = fastrand::usize(..self.page_count() * SLOTS);
            let page = self.page((place / SLOTS) as u32);
            if place % SLOTS < page.len() {
                return (place, page.record(place % SLOTS));
            }
        }
    }

    /// Allocates a small table's pages anew. Returns about how many bytes it copied.
    pub fn relocate(&mut self) -> usize {
        if self.heap_bytes() > LARGEST_MOVED {
            return 0;
        }
        self.directory = self.directory.clone();
        for chunk in self.chunks.iter_mut().filter(|chunk| Arc::strong_count(&chunk.0) == 1) {
            chunk.0 = chunk.0.iter().cloned().collect();
        }
        self.heap_bytes()
    }
}

impl Drop for Paged {
    fn drop(&mut self) {
        if self.heap_bytes() > QUICKLY_FREED_BYTES {
            free_in_background(std::mem::take(&mut self.chunks));
        }
    }
}

//! Bitmaps: strings that a bit command has used, and so probably someone's Bloom filter.
//!
//! One is kept in pages, so growing it moves nothing, and a snapshot or a copy shares its memory.
//! A page is allocated when it is first written, but counts against `maxmemory` from the start.
//! That way a full cache never refuses a bit that lies within the bitmap's length.

mod combine;
mod page;

use std::borrow::Cow;
use std::ops::Range;

pub use combine::BitOperator;
pub(in crate::keyspace) use page::PAGE_BYTES;
use page::{Page, capacity_for};

use super::{Retention, Stored, Value, WrongType};
use crate::filter::{FilterError, is_all_zero};
use crate::keyspace::WriteError;
use crate::keyspace::memory::free_in_background;

/// A page's place in the list, and its count of references.
const PAGE_OVERHEAD_BYTES: usize = size_of::<Page>() + 32;
const QUICKLY_FREED_PAGES: usize = 128;

#[derive(Clone, Default)]
pub struct Bitmap {
    pages: Vec<Page>,
    len: usize,
}

/// The pages that a range of bytes touches, each with its part of the range.
fn pages_of(range: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> + Clone {
    let end = if range.is_empty() { 0 } else { range.end.div_ceil(PAGE_BYTES) };
    (range.start / PAGE_BYTES..end).map(move |index| {
        let start = index * PAGE_BYTES;
        (index, range.start.saturating_sub(start)..(range.end - start).min(PAGE_BYTES))
    })
}

#[inline]
fn page_len(bitmap_len: usize, index: usize) -> usize {
    (bitmap_len - index * PAGE_BYTES).min(PAGE_BYTES)
}

impl Bitmap {
    pub fn of(bytes: &[u8]) -> Result<Self, FilterError> {
        let mut bitmap = Self::default();
        bitmap.append(bytes)?;
        Ok(bitmap)
    }

    /// The memory that counts for one of this length.
    pub fn bytes_for(len: usize) -> usize {
        let rest = len % PAGE_BYTES;
        len.div_ceil(PAGE_BYTES) * PAGE_OVERHEAD_BYTES + (len - rest) + capacity_for(rest)
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// Zero past the end.
    #[inline]
    pub fn byte(&self, at: usize) -> u8 {
        self.pages.get(at / PAGE_BYTES).map_or(0, |page| page.byte(at % PAGE_BYTES))
    }

    #[inline]
    pub fn prefetch(&self, at: usize) {
        if let Some(page) = self.pages.get(at / PAGE_BYTES) {
            page.prefetch(at % PAGE_BYTES);
        }
    }

    pub(in crate::keyspace) fn may_allocate_for(&self, at: usize) -> bool {
        self.pages.get(at / PAGE_BYTES).is_none_or(|page| page.may_allocate_for(at % PAGE_BYTES))
    }

    fn page(&self, index: usize) -> Cow<'_, [u8]> {
        self.pages[index].contents(page_len(self.len, index))
    }

    /// The pages that have been written, each with its offset.
    pub(in crate::keyspace) fn written_pages(
        &self,
    ) -> impl Iterator<Item = (usize, Cow<'_, [u8]>)> {
        (0..self.pages.len())
            .filter(|&index| !self.pages[index].is_blank())
            .map(|index| (index * PAGE_BYTES, self.page(index)))
    }

    /// Visits the pages in order, and stops sharing each as soon as it has been visited.
    pub fn drain<E>(mut self, mut visit: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let mut pages = std::mem::take(&mut self.pages).into_iter().enumerate();
        pages.try_for_each(|(index, page)| visit(&page.contents(page_len(self.len, index))))
    }

    /// Pads it with zeros, if it is shorter.
    pub(in crate::keyspace) fn grow(&mut self, len: usize) {
        self.len = self.len.max(len);
        let pages = self.len.div_ceil(PAGE_BYTES);
        // Most bitmaps have one page, and a list would begin with room for four.
        if self.pages.is_empty() {
            self.pages.reserve_exact(pages);
        }
        self.pages.resize_with(pages, Page::default);
    }

    /// The byte must lie within its length.
    #[inline]
    pub(in crate::keyspace) fn set_byte(&mut self, at: usize, byte: u8) {
        let index = at / PAGE_BYTES;
        self.pages[index].set_byte(at % PAGE_BYTES, byte, page_len(self.len, index));
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<(), FilterError> {
        for part in bytes.chunks(PAGE_BYTES) {
            if is_all_zero(part) {
                self.grow(self.len + part.len());
            } else {
                self.splice(self.len, part).ok_or(FilterError::NoMemory(bytes.len()))?;
            }
        }
        Ok(())
    }

    /// Overwrites it from `offset` on, padding it with zeros. `None`, and no change, without memory.
    pub(in crate::keyspace) fn splice(&mut self, offset: usize, mut part: &[u8]) -> Option<()> {
        let old_len = self.len;
        let end = offset.checked_add(part.len())?;
        self.grow(end);
        let len = self.len;
        let touched = pages_of(offset..end);
        let has_memory = touched
            .clone()
            .all(|(index, _)| self.pages[index].make_writable(page_len(len, index)).is_some());
        if !has_memory {
            self.len = old_len;
            self.pages.truncate(old_len.div_ceil(PAGE_BYTES));
            return None;
        }
        for (index, within) in touched {
            let piece = part.split_off(..within.len())?;
            self.pages[index].make_writable(page_len(len, index))?[within].copy_from_slice(piece);
        }
        Some(())
    }
}

impl Drop for Bitmap {
    fn drop(&mut self) {
        if self.pages.len() > QUICKLY_FREED_PAGES {
            free_in_background(std::mem::take(&mut self.pages));
        }
    }
}

impl Stored for Bitmap {
    type View = Self;
    type Image = Self;

    const PLURAL: &'static str = "bitmaps";
    const RETENTION: Retention = Retention::Protected;

    fn type_name(_: &Self) -> &'static str {
        "string"
    }

    fn heap_bytes(&self) -> usize {
        Self::bytes_for(self.len)
    }

    fn copy(&self) -> Result<Self, WriteError> {
        Ok(self.clone())
    }

    fn image(&self) -> Self {
        self.clone()
    }
}

/// What clients know as a string, however it is stored.
#[derive(Clone, Copy)]
pub enum AnyString<'a> {
    Text(&'a [u8]),
    Bitmap(&'a Bitmap),
}

impl Default for AnyString<'_> {
    fn default() -> Self {
        Self::Text(&[])
    }
}

impl<'a> AnyString<'a> {
    #[inline]
    pub fn of(value: Value<'a>) -> Result<Self, WrongType> {
        match value {
            Value::Text(text) => Ok(Self::Text(text)),
            Value::Bitmap(bitmap) => Ok(Self::Bitmap(bitmap)),
            _ => Err(WrongType),
        }
    }

    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Bitmap(bitmap) => bitmap.len,
        }
    }

    /// Zero past the end.
    #[inline]
    pub fn byte(self, at: usize) -> u8 {
        match self {
            Self::Text(text) => text.get(at).copied().unwrap_or(0),
            Self::Bitmap(bitmap) => bitmap.byte(at),
        }
    }

    #[inline]
    pub fn prefetch(self, at: usize) {
        if let Self::Bitmap(bitmap) = self {
            bitmap.prefetch(at);
        }
    }

    /// The bytes of a range within it, in order.
    pub fn pieces(self, range: Range<usize>) -> impl Iterator<Item = Cow<'a, [u8]>> {
        pages_of(range).map(move |(index, within)| match self {
            Self::Text(text) => text[index * PAGE_BYTES..][within].into(),
            Self::Bitmap(bitmap) => match bitmap.page(index) {
                Cow::Borrowed(page) => page[within].into(),
                Cow::Owned(page) => page[within].to_vec().into(),
            },
        })
    }

    /// This copies a bitmap.
    #[inline]
    pub fn contiguous(self) -> Result<Cow<'a, [u8]>, FilterError> {
        if let Self::Text(text) = self {
            return Ok(text.into());
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(self.size()).map_err(|_| FilterError::NoMemory(self.size()))?;
        self.pieces(0..self.size()).for_each(|piece| bytes.extend_from_slice(&piece));
        Ok(bytes.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contents(bitmap: &Bitmap) -> Vec<u8> {
        AnyString::Bitmap(bitmap).contiguous().unwrap().into()
    }

    #[test]
    fn a_bitmap_and_its_images_hold_what_plain_strings_would() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut bitmap = Bitmap::default();
        let mut model = Vec::new();
        let mut images = Vec::new();
        for round in 1..200 {
            let offset = rng.usize(..round * round * 6);
            let part = vec![rng.u8(..); rng.usize(1..round * 400)];
            model.resize(model.len().max(offset + part.len()), 0);
            if rng.bool() {
                bitmap.grow(model.len());
            } else {
                bitmap.splice(offset, &part).unwrap();
                model[offset..][..part.len()].copy_from_slice(&part);
            }
            for _ in 0..rng.choice([3, 100, 5000]).unwrap() {
                let at = rng.usize(..model.len());
                assert_eq!(bitmap.byte(at), model[at], "round {round}");
                model[at] = rng.u8(..);
                bitmap.set_byte(at, model[at]);
            }
            assert!(contents(&bitmap) == model, "round {round}");
            if rng.bool() {
                images.push((bitmap.image(), model.clone()));
            } else {
                assert!(images.drain(..).all(|(image, then)| contents(&image) == then));
            }
        }
    }

    #[test]
    fn scattered_writes_copy_no_page_that_an_image_shares() {
        let mut bitmap = Bitmap::of(&vec![1; 8 * PAGE_BYTES]).unwrap();
        let image = bitmap.image();
        (0..bitmap.len).step_by(100).for_each(|at| bitmap.set_byte(at, 0));
        let is_shared = |index| bitmap.may_allocate_for(index * PAGE_BYTES);
        assert!((0..8).all(is_shared));
        assert!(contents(&image) == vec![1; 8 * PAGE_BYTES]);
    }
}

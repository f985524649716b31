//! One page of a bitmap, which snapshots and copies share with it.
//!
//! A Bloom filter's writes are scattered, so copying a shared page at its first write would soon
//! copy them all. Instead a write to a shared page is noted beside it. The notes go into the page
//! at the first write after the sharing has ended, or into a copy once there are too many.

use std::borrow::Cow;
use std::sync::Arc;

use crate::filter::prefetch;

pub const PAGE_BYTES: usize = 64 << 10;
/// These take a sixteenth of what a copy would.
const MOST_EDITS: usize = 1024;

static ZEROS: [u8; PAGE_BYTES] = [0; PAGE_BYTES];

#[derive(Clone, Default)]
pub(super) struct Page {
    /// Whatever lies past their end is zero. The count of references has its own allocation, so
    /// that those of all pages stay in the cache.
    #[allow(clippy::redundant_allocation)]
    bytes: Option<Arc<Box<[u8]>>>,
    /// Offsets, in order, with the bytes that replace those of `bytes`.
    edits: Vec<(u16, u8)>,
}

/// What a page of this length allocates. The steps make growing it linear.
pub(super) fn capacity_for(len: usize) -> usize {
    len.next_multiple_of((len.next_power_of_two() / 16).max(16))
}

impl Page {
    #[inline]
    fn stored(&self) -> &[u8] {
        self.bytes.as_ref().map_or(&[], |bytes| bytes)
    }

    fn find_edit(&self, at: usize) -> Result<usize, usize> {
        self.edits.binary_search_by_key(&at, |&(offset, _)| offset.into())
    }

    fn is_shared(&self) -> bool {
        self.bytes.as_ref().is_some_and(|bytes| Arc::strong_count(bytes) > 1)
    }

    /// Whether nothing was ever written to it.
    pub fn is_blank(&self) -> bool {
        self.bytes.is_none() && self.edits.is_empty()
    }

    pub fn may_allocate_for(&self, at: usize) -> bool {
        at >= self.stored().len() || self.is_shared()
    }

    #[inline]
    pub fn prefetch(&self, at: usize) {
        prefetch(self.stored().as_ptr().wrapping_add(at));
    }

    #[inline]
    pub fn byte(&self, at: usize) -> u8 {
        if !self.edits.is_empty()
            && let Ok(index) = self.find_edit(at)
        {
            return self.edits[index].1;
        }
        self.stored().get(at).copied().unwrap_or(0)
    }

    /// All of a page that is `len` bytes long.
    pub fn contents(&self, len: usize) -> Cow<'_, [u8]> {
        if self.is_blank() {
            return ZEROS[..len].into();
        }
        if self.edits.is_empty()
            && let Some(bytes) = self.stored().get(..len)
        {
            return bytes.into();
        }
        let mut bytes = self.stored().to_vec();
        bytes.resize(len, 0);
        self.edits.iter().for_each(|&(at, byte)| bytes[usize::from(at)] = byte);
        bytes.into()
    }

    #[inline]
    pub fn set_byte(&mut self, at: usize, byte: u8, len: usize) {
        if self.edits.is_empty()
            && let Some(old) =
                self.bytes.as_mut().and_then(Arc::get_mut).and_then(|bytes| bytes.get_mut(at))
        {
            *old = byte;
        } else {
            self.set_byte_slowly(at, byte, len);
        }
    }

    #[cold]
    fn set_byte_slowly(&mut self, at: usize, byte: u8, len: usize) {
        let stays_shared = self.is_shared() && self.edits.len() < MOST_EDITS.min(len / 64);
        if !stays_shared && let Some(bytes) = self.make_writable(len) {
            bytes[at] = byte;
            return;
        }
        match self.find_edit(at) {
            Ok(index) => self.edits[index].1 = byte,
            Err(index) => self.edits.insert(index, (at as u16, byte)),
        }
    }

    /// At least `len` bytes, which are this page's alone. `None` if there is no memory.
    pub fn make_writable(&mut self, len: usize) -> Option<&mut [u8]> {
        if self.stored().len() < len || self.bytes.as_mut().and_then(Arc::get_mut).is_none() {
            let stored = self.stored();
            let capacity = capacity_for(len).max(stored.len());
            let mut own: Box<[u8]> = bytemuck::try_zeroed_slice_box(capacity).ok()?;
            own[..stored.len()].copy_from_slice(stored);
            self.bytes = Some(Arc::new(own));
        }
        let bytes = self.bytes.as_mut().and_then(Arc::get_mut)?;
        for (at, byte) in std::mem::take(&mut self.edits) {
            bytes[usize::from(at)] = byte;
        }
        Some(bytes)
    }
}

//! The storage of every filter: zeroed words with one writer, which a snapshot can read meanwhile.
//!
//! The words are atomics only so that the snapshot's reads are defined. The writer has exclusive
//! access to its filter, so it uses plain loads and stores.

mod memory;
mod view;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::FilterError;
use memory::Mapping;
#[cfg(feature = "server")]
pub(crate) use memory::is_faulting_in;
pub(crate) use memory::prefetch;
use view::Preserved;
pub use view::View;

/// Up to this size a snapshot copies the array, which then needs no reference count.
const COPIED_BYTES: usize = 32 << 10;
const MAPPED_BYTES: usize = 2 << 20;

/// A run of zero-initialised little-endian words.
pub struct Array(Storage);

enum Storage {
    Owned(Box<[AtomicU64]>),
    Shared(Arc<Shared>),
}

struct Shared {
    memory: Memory,
    preserved: Preserved,
}

enum Memory {
    Heap(Box<[AtomicU64]>),
    Mapped(Mapping),
}

impl Shared {
    #[inline]
    fn words(&self) -> &[AtomicU64] {
        match &self.memory {
            Memory::Heap(words) => words,
            Memory::Mapped(mapping) => mapping.words(),
        }
    }
}

impl Array {
    /// Stands in for an array that is planned but not allocated yet.
    pub(super) fn unallocated() -> Self {
        Self(Storage::Owned(Box::default()))
    }

    /// Allocates at least `bytes` zero bytes.
    pub fn zeroed(bytes: usize) -> Result<Self, FilterError> {
        let words = bytes.div_ceil(8);
        let heap = || bytemuck::try_zeroed_slice_box(words).ok();
        let shared =
            |memory| Storage::Shared(Arc::new(Shared { memory, preserved: Preserved::default() }));
        let storage = match bytes {
            ..=COPIED_BYTES => heap().map(Storage::Owned),
            MAPPED_BYTES.. => Mapping::zeroed(words).map(Memory::Mapped).map(shared),
            _ => heap().map(Memory::Heap).map(shared),
        };
        storage.map(Self).ok_or(FilterError::NoMemory(bytes))
    }

    #[inline]
    pub(crate) fn words(&self) -> Words<'_> {
        Words(match &self.0 {
            Storage::Owned(words) => words,
            Storage::Shared(shared) => shared.words(),
        })
    }

    #[inline]
    pub(crate) fn writer(&mut self) -> Writer<'_> {
        let preserved = match &self.0 {
            Storage::Shared(shared) if shared.preserved.is_active() => Some(&shared.preserved),
            _ => None,
        };
        Writer { words: self.words(), preserved }
    }

    /// Whether a [`View`] still follows this array's memory.
    pub(super) fn is_viewed(&self) -> bool {
        matches!(&self.0, Storage::Shared(shared) if Arc::strong_count(shared) > 1)
    }

    pub(crate) fn duplicate(&self) -> Result<Self, FilterError> {
        let mut copy = Self::zeroed(self.words().len() * 8)?;
        copy.unite(self);
        Ok(copy)
    }

    /// Turns on every bit that is on in `other`. Exact views are not preserved.
    pub(super) fn unite(&mut self, other: &Self) {
        for (to, from) in self.words().0.iter().zip(other.words().0) {
            to.store(to.load(Relaxed) | from.load(Relaxed), Relaxed);
        }
    }

    /// Overwrites bytes from `offset` on. Panics if they do not fit.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let mut writer = self.writer();
        let (head, rest) = bytes.split_at((offset.wrapping_neg() % 8).min(bytes.len()));
        let (whole, tail) = rest.as_chunks::<8>();
        for (index, word) in (offset.div_ceil(8)..).zip(whole) {
            writer.set(index, u64::from_le_bytes(*word));
        }
        let tail_offset = offset + bytes.len() - tail.len();
        for (at, &byte) in (offset..).zip(head).chain((tail_offset..).zip(tail)) {
            writer.set_field(at as u64 * 8, 8, byte.into());
        }
    }
}

#[cfg(feature = "server")]
pub(crate) fn is_all_zero(bytes: &[u8]) -> bool {
    bytes.chunks(256).all(|part| part == &[0; 256][..part.len()])
}

/// Read access to an array's words.
#[derive(Clone, Copy)]
pub(crate) struct Words<'a>(&'a [AtomicU64]);

impl<'a> Words<'a> {
    pub fn len(self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn get(self, index: usize) -> u64 {
        self.0[index].load(Relaxed)
    }

    pub fn range(self, start: usize, len: usize) -> impl Iterator<Item = u64> + 'a {
        self.0[start..start + len].iter().map(|word| word.load(Relaxed))
    }

    /// The `index`th run of eight words, within which no access needs a bounds check.
    #[inline(always)]
    pub fn line(self, index: usize) -> Line<'a> {
        Line(&self.0.as_chunks().0[index])
    }

    /// The words of `count` such runs, from the `first` on.
    #[inline(always)]
    pub fn lines(self, first: usize, count: usize) -> Self {
        Self(&self.0[first * 8..][..count * 8])
    }

    /// The 64 bits from `bit` on; past the array's end they are arbitrary.
    #[inline]
    pub fn window(self, bit: u64) -> u64 {
        let index = (bit / 64) as usize;
        let next = self.get((index + 1).min(self.len() - 1));
        ((u128::from(next) << 64 | u128::from(self.get(index))) >> (bit % 64)) as u64
    }

    #[inline]
    pub fn byte(self, at: usize) -> u8 {
        (self.get(at / 8) >> (at % 8 * 8)) as u8
    }

    #[inline]
    pub fn prefetch(self, index: usize) {
        prefetch(self.0.as_ptr().wrapping_add(index));
    }

    /// Appends `len` bytes from `offset` on to `out`.
    pub fn read(self, offset: usize, len: usize, out: &mut Vec<u8>) {
        let head = (offset.wrapping_neg() % 8).min(len);
        out.extend((offset..offset + head).map(|at| self.byte(at)));
        let start = out.len();
        let rest = len - head;
        out.resize(start + rest.next_multiple_of(8), 0);
        let words = self.range(offset.div_ceil(8), rest.div_ceil(8));
        for (bytes, word) in out[start..].as_chunks_mut().0.iter_mut().zip(words) {
            *bytes = word.to_le_bytes();
        }
        out.truncate(start + rest);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Line<'a>(&'a [AtomicU64; 8]);

impl Line<'_> {
    /// A word whose lowest bit is that one.
    #[inline(always)]
    pub fn bit(self, bit: u64) -> u64 {
        self.0[(bit / 64 % 8) as usize].load(Relaxed) >> (bit % 64)
    }
}

pub(crate) struct LineWriter<'a>(Line<'a>);

impl LineWriter<'_> {
    /// Returns what [`Line::bit`] would have. Exact views are not preserved.
    #[inline(always)]
    pub fn turn_on(&mut self, bit: u64) -> u64 {
        let word = &self.0.0[(bit / 64 % 8) as usize];
        let old = word.load(Relaxed);
        word.store(old | 1 << (bit % 64), Relaxed);
        old >> (bit % 64)
    }
}

/// Write access to an array's words.
pub(crate) struct Writer<'a> {
    pub words: Words<'a>,
    preserved: Option<&'a Preserved>,
}

impl Writer<'_> {
    #[inline]
    pub fn set(&mut self, index: usize, word: u64) {
        if let Some(preserved) = self.preserved {
            preserved.keep(self.words, index);
        }
        self.words.0[index].store(word, Relaxed);
    }

    #[inline(always)]
    pub fn line(&mut self, index: usize) -> LineWriter<'_> {
        LineWriter(self.words.line(index))
    }

    /// Turns a bit on and returns whether it was off. Exact views are not preserved.
    #[inline]
    pub fn turn_on(&mut self, bit: u64) -> bool {
        let word = &self.words.0[(bit / 64) as usize];
        let mask = 1 << (bit % 64);
        let old = word.load(Relaxed);
        word.store(old | mask, Relaxed);
        old & mask == 0
    }

    /// Replaces the `width` bits (1 to 64) from `bit` on.
    #[inline]
    pub fn set_field(&mut self, bit: u64, width: u32, value: u64) {
        let index = (bit / 64) as usize;
        let mask = u128::from(u64::MAX >> (64 - width)) << (bit % 64);
        let value = u128::from(value) << (bit % 64);
        self.set(index, self.words.get(index) & !(mask as u64) | value as u64);
        if mask >> 64 != 0 {
            let kept = self.words.get(index + 1) & !((mask >> 64) as u64);
            self.set(index + 1, kept | (value >> 64) as u64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_written_at_any_offset_read_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut array = Array::zeroed(61).unwrap();
        let mut model = [0u8; 61];
        for _ in 0..2_000 {
            let offset = rng.usize(..=61);
            let end = rng.usize(offset..=61);
            rng.fill(&mut model[offset..end]);
            array.write(offset, &model[offset..end]);
            let from = rng.usize(..=61);
            let mut read = Vec::new();
            let to = rng.usize(from..=61);
            array.words().read(from, to - from, &mut read);
            assert_eq!(read, model[from..to]);
        }
    }

    #[test]
    fn an_exact_view_keeps_the_contents_it_began_with() {
        let len = 100_000;
        let mut array = Array::zeroed(len).unwrap();
        array.write(0, &vec![1; len]);
        let mut view = array.view(len, true);
        let mut seen = Vec::new();
        for round in 2.. {
            array.write(0, &vec![round; len]);
            if view.read_next(16_384, &mut seen) == 0 {
                break;
            }
        }
        assert_eq!(seen, vec![1; len]);
    }
}

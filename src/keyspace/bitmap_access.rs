//! How the bit commands read and write strings, which makes bitmaps of them.

use smallvec::SmallVec;

use super::bitmap_change::{BitmapChange, ByteEdit, put_source};
use super::change::KeyChange;
use super::entry::Entry;
use super::txn::{Access, Authority, Guard, Txn};
use super::value::{AnyString, BitOperator, Bitmap, PAGE_BYTES, Value, WrongType};
use super::{Key, WriteError, off_worker};
use crate::filter::FilterError;

/// Making a bitmap of a longer string takes over a millisecond.
const QUICKLY_MARKED_BYTES: usize = 2 << 20;

impl Txn<'_> {
    /// The string that a bit command reads. If it is no bitmap yet, call [`Txn::protect`].
    #[inline]
    pub fn read_bits(&self, key: Key) -> Result<Option<AnyString<'_>>, WrongType> {
        let Some(entry) = self.stripe(key).get(key) else { return Ok(None) };
        let string = AnyString::of(entry.value());
        // A replica cannot mark a string, but its own clock must not turn the bits to 0 either.
        if !(self.can_see(entry) || self.authority == Authority::Replica && string.is_ok()) {
            return Ok(None);
        }
        self.budget.note_use(entry, self.now);
        string.map(Some)
    }

    /// Makes a bitmap of a string that a bit command reads. If its stripe is held only for
    /// reading, that happens at the commit. Without memory for it, the next read tries again.
    #[cold]
    pub fn protect(&mut self, key: Key) {
        let guard = self.place_of(key.stripe()).map(|at| &self.held[at].1);
        if matches!(guard, Ok(Guard::Write(_))) {
            let _ = self.mark(key);
        } else if self.unmarked.last().is_none_or(|(db, name)| (*db, &**name) != (key.db, key.name))
        {
            self.unmarked.push((key.db, key.name.into()));
        }
    }

    /// Nothing may be held.
    #[cold]
    pub(super) fn mark_what_was_read(&mut self) {
        for (db, name) in std::mem::take(&mut self.unmarked) {
            let key = Key::new(db, &name);
            self.lock_one(key, Access::Write);
            self.protect(key);
            self.commit();
        }
    }

    /// Does nothing unless the key holds a string that is no bitmap.
    fn mark(&mut self, key: Key) -> Result<(), WriteError> {
        let Some(Value::Text(text)) = self.get(key).map(Entry::value) else { return Ok(()) };
        let len = text.len();
        self.check_address_space(len)?;
        let mut mark = || self.change_bitmap(key, BitmapChange::Mark);
        if len > QUICKLY_MARKED_BYTES { off_worker(mark) } else { mark() }
    }

    fn change_bitmap(&mut self, key: Key, change: BitmapChange) -> Result<(), WriteError> {
        self.apply(key, KeyChange::Bitmap(change))
    }

    /// Pages are small allocations, which would otherwise take the last of what `ulimit` allows.
    fn check_address_space(&self, bytes: usize) -> Result<(), WriteError> {
        let headroom = &self.keyspace.headroom;
        if self.authority == Authority::Replay || headroom.admits(bytes) && headroom.fits(bytes) {
            Ok(())
        } else {
            Err(FilterError::NoMemory(bytes).into())
        }
    }

    /// Lets `work` change the bytes at these offsets, of a key that holds a string or nothing.
    /// First the key becomes a bitmap that is long enough. Only the bytes that change are recorded.
    #[inline]
    pub fn edit_bitmap<T>(
        &mut self,
        key: Key,
        offsets: impl Iterator<Item = usize> + Clone,
        work: impl FnOnce(&mut BitmapEditor) -> T,
    ) -> Result<T, WriteError> {
        let bitmap = self.read_as::<Bitmap>(key).unwrap_or(None);
        let mut len = 0;
        for at in offsets.clone() {
            len = len.max(at + 1);
            bitmap.inspect(|bitmap| bitmap.prefetch(at));
        }
        if self.keyspace.headroom.is_limited() {
            let allocating =
                offsets.filter(|&at| bitmap.is_none_or(|bitmap| bitmap.may_allocate_for(at)));
            self.check_address_space(len.min(allocating.count() * PAGE_BYTES))?;
        }
        if bitmap.is_none_or(|bitmap| bitmap.size() < len) {
            self.grow_bitmap(key, len)?;
        }
        let stripe = self.stripe_mut(key);
        let bitmap = stripe.get_mut(key).and_then(Entry::value_mut::<Bitmap>);
        let mut editor = BitmapEditor {
            bitmap: bitmap.ok_or(WriteError::Inapplicable)?,
            edits: SmallVec::new(),
        };
        let outcome = work(&mut editor);
        let edits = editor.edits;
        if !edits.is_empty() {
            stripe.touch(key);
            self.record(key, KeyChange::Bitmap(BitmapChange::SetBytes(&edits)));
        }
        Ok(outcome)
    }

    fn grow_bitmap(&mut self, key: Key, len: usize) -> Result<(), WriteError> {
        let growth = BitmapChange::Grow { len: len.try_into().or(Err(WriteError::Inapplicable))? };
        self.mark(key)?;
        match self.get(key).map(Entry::value) {
            Some(Value::Bitmap(bitmap)) if bitmap.size() >= len => return Ok(()),
            Some(Value::Bitmap(bitmap)) => {
                self.make_room(Bitmap::bytes_for(len) - Bitmap::bytes_for(bitmap.size()), &[key])?
            }
            Some(_) => return Err(WriteError::Inapplicable),
            None => {
                self.make_room(Entry::boxed_bytes_for(key.name, Bitmap::bytes_for(len)), &[])?;
                self.change_bitmap(key, BitmapChange::Create)?;
            }
        }
        self.change_bitmap(key, growth)
    }

    /// Replaces the key with a combination of strings in its database, the longest of which has
    /// `len` bytes. The log takes only their names.
    pub fn combine_bitmaps(
        &mut self,
        key: Key,
        operator: BitOperator,
        sources: &[Key],
        len: usize,
    ) -> Result<(), WriteError> {
        let mut names = Vec::new();
        for &source in sources {
            self.mark(source)?;
            put_source(&mut names, self.get(source).map(|_| source.name));
        }
        if len == 0 {
            self.delete(key);
            return Ok(());
        }
        self.check_address_space(len)?;
        self.make_room(Entry::boxed_bytes_for(key.name, Bitmap::bytes_for(len)), sources)?;
        self.change_bitmap(key, BitmapChange::Combine { operator, sources: &names })
    }

    pub(super) fn restore_bitmap(&mut self, key: Key, bitmap: Bitmap) -> Result<(), WriteError> {
        let len = bitmap.size().try_into().or(Err(WriteError::Inapplicable))?;
        self.check_text_fits(bitmap.written_pages().map(|(_, page)| page.len()).sum())?;
        self.record(key, KeyChange::Bitmap(BitmapChange::Create));
        self.record(key, KeyChange::Bitmap(BitmapChange::Grow { len }));
        for (offset, page) in bitmap.written_pages() {
            self.record(key, KeyChange::Splice { offset: offset as u64, text: &page });
        }
        self.put_bitmap(key, bitmap);
        Ok(())
    }
}

/// A bitmap that is open for writes, which are recorded as they are made.
pub struct BitmapEditor<'t> {
    bitmap: &'t mut Bitmap,
    edits: SmallVec<[ByteEdit; 64]>,
}

impl BitmapEditor<'_> {
    #[inline]
    pub fn bits(&self) -> AnyString<'_> {
        AnyString::Bitmap(self.bitmap)
    }

    /// Gives the bits of `mask` in one byte the values that they have in `bits`.
    /// Returns the old byte.
    #[inline]
    pub fn set_bits(&mut self, at: usize, mask: u8, bits: u8) -> u8 {
        let old = self.bitmap.byte(at);
        let new = old & !mask | bits & mask;
        if new != old {
            self.bitmap.set_byte(at, new);
            let mut edit = [new; 5];
            edit[..4].copy_from_slice(&(at as u32).to_le_bytes());
            self.edits.push(edit);
        }
        old
    }
}

//! One key with its value and expiry, laid out so that millions of small ones stay small.

use super::collection::{Collection, Holder, Kind, name_in};
use super::expiry::Expiry;
use super::index::ShortHash;
use super::stamp::Stamp;
use super::stored_filter::StoredFilter;
use super::usage::{Counter, Usage};
use super::value::{
    Bitmap, OwnedValue, Retention, Text, TextImage, Value, ValueImage, ValueType, Variant,
    allocated,
};
use super::{Generation, WriteError};
use crate::filter::{Filter, prefetch};

/// A longer string gets an allocation of its own, which can grow and be shared with a snapshot.
const SHORT_TEXT: usize = 4096;
/// An entry and its share of the table's index and spare capacity.
const TABLE_BYTES: usize = size_of::<Entry>() + 9;
/// In place of the length of a name: the short body is a hash or a set, which knows that length.
const PACKED: u8 = u8::MAX;

pub struct Entry {
    pub(super) expiry: Expiry,
    pub(super) stamp: Stamp,
    /// Set when the entry is put into a stripe.
    pub(super) hash: ShortHash,
    /// Unless the name has an allocation of its own.
    name_len: u8,
    body: Body,
}

enum Body {
    /// The name, then a string or a small collection.
    Short(Box<[u8]>),
    Boxed(Box<Boxed>),
}

struct Boxed {
    name: Name,
    value: OwnedValue,
}

/// Sixteen bytes, which is what keeps a small filter's box in the allocator's 112-byte class.
enum Name {
    Inline([u8; Name::INLINE]),
    #[allow(clippy::redundant_allocation)]
    Heap(Box<Box<[u8]>>),
}

impl Name {
    const INLINE: usize = 15;

    fn new(name: &[u8]) -> Self {
        let mut inline = [0; Self::INLINE];
        match inline.get_mut(..name.len()) {
            Some(start) => {
                start.copy_from_slice(name);
                Self::Inline(inline)
            }
            None => Self::Heap(Box::new(name.into())),
        }
    }

    fn heap_bytes(&self) -> usize {
        match self {
            Self::Inline(_) => 0,
            Self::Heap(name) => size_of::<Box<[u8]>>() + allocated(name.len()),
        }
    }
}

impl Body {
    #[inline]
    fn is_short(name: &[u8], text: &[u8]) -> bool {
        text.len() <= SHORT_TEXT && name.len() < PACKED.into()
    }

    #[inline]
    fn short(name: &[u8], text: &[u8]) -> Self {
        Self::Short([name, text].concat().into())
    }

    fn of(name: &[u8], value: OwnedValue) -> Self {
        match value {
            OwnedValue::Text(text) if Self::is_short(name, &text) => Self::short(name, &text),
            value => Self::Boxed(Box::new(Boxed { name: Name::new(name), value })),
        }
    }
}

/// Redisson keeps the size of its filter `name` in the hash `{name}:config`, and cannot read the
/// bitmap without it.
fn names_redisson_settings(name: &[u8]) -> bool {
    name.ends_with(b":config") && name.contains(&b'{')
}

impl Entry {
    pub fn new(name: &[u8], value: impl Into<OwnedValue>, expiry: Expiry) -> Self {
        let mut value = value.into();
        match value.collection_mut().and_then(|collection| collection.packed_with(name)) {
            Some(packed) => {
                Self { name_len: PACKED, ..Self::with_body(name, Body::Short(packed), expiry) }
            }
            None => Self::with_body(name, Body::of(name, value), expiry),
        }
    }

    pub fn text(name: &[u8], text: &[u8], expiry: Expiry) -> Self {
        if Body::is_short(name, text) {
            Self::with_body(name, Body::short(name, text), expiry)
        } else {
            Self::new(name, Text::from(text.to_vec()), expiry)
        }
    }

    fn with_body(name: &[u8], body: Body, expiry: Expiry) -> Self {
        Self {
            expiry,
            stamp: Stamp::default(),
            hash: ShortHash::default(),
            name_len: name.len() as u8,
            body,
        }
    }

    #[inline]
    pub fn name(&self) -> &[u8] {
        match &self.body {
            Body::Short(bytes) if self.name_len == PACKED => name_in(bytes),
            Body::Short(bytes) => &bytes[..self.name_len as usize],
            Body::Boxed(boxed) => match &boxed.name {
                Name::Inline(bytes) => &bytes[..self.name_len as usize],
                Name::Heap(name) => name,
            },
        }
    }

    #[inline]
    pub fn value(&self) -> Value<'_> {
        match &self.body {
            Body::Short(bytes) if self.name_len == PACKED => Value::held_by(bytes),
            Body::Short(bytes) => Value::Text(&bytes[self.name_len as usize..]),
            Body::Boxed(boxed) => boxed.value.view(),
        }
    }

    /// `None` if it is of another type, or short.
    #[inline]
    pub(super) fn value_mut<T: Variant>(&mut self) -> Option<&mut T> {
        match &mut self.body {
            Body::Short(_) => None,
            Body::Boxed(boxed) => T::within(&mut boxed.value),
        }
    }

    /// `None` if it is of another type. `name` is its own.
    #[inline]
    pub(super) fn change_collection<T>(
        &mut self,
        name: &[u8],
        kind: Kind,
        change: impl FnOnce(&mut Collection) -> T,
    ) -> Option<T> {
        self.value().contents().filter(|contents| contents.kind() == kind)?;
        let bytes = match &mut self.body {
            Body::Short(bytes) => bytes,
            Body::Boxed(boxed) => return boxed.value.collection_mut().map(change),
        };
        let mut collection = Collection::Flat(std::mem::take(bytes));
        let outcome = change(&mut collection);
        match collection {
            Collection::Flat(changed) => *bytes = changed,
            paged => {
                self.body = Body::of(name, paged.into());
                self.name_len = name.len() as u8;
            }
        }
        Some(outcome)
    }

    #[inline]
    pub fn retention(&self) -> Retention {
        match self.value().value_type() {
            ValueType::Hash if names_redisson_settings(self.name()) => Retention::Protected,
            value_type => value_type.retention(),
        }
    }

    #[inline]
    pub fn is_protected(&self) -> bool {
        self.retention() == Retention::Protected
    }

    #[inline]
    pub fn as_filter(&self) -> Option<&StoredFilter> {
        StoredFilter::view_of(self.value())
    }

    #[inline]
    pub(super) fn as_filter_mut(&mut self) -> Option<&mut StoredFilter> {
        self.value_mut()
    }

    pub(super) fn current_filter_mut(&mut self) -> Result<&mut Filter, WriteError> {
        let stored = self.as_filter_mut().ok_or(WriteError::Inapplicable)?;
        Ok(stored.generation_mut(Generation::Current)?)
    }

    pub fn expiry(&self) -> Expiry {
        self.expiry
    }

    /// When the clock next changes this entry.
    #[inline]
    pub(super) fn next_deadline(&self) -> u64 {
        let of_key = self.expiry.unix_millis().unwrap_or(u64::MAX);
        match &self.body {
            Body::Short(_) => of_key,
            Body::Boxed(boxed) => boxed.value.next_deadline().unwrap_or(u64::MAX).min(of_key),
        }
    }

    pub(super) fn copy(&self, name: &[u8]) -> Result<Self, WriteError> {
        Ok(match &self.body {
            Body::Short(bytes) if self.name_len == PACKED => {
                Self::new(name, Collection::Flat(bytes.clone()), self.expiry)
            }
            Body::Short(bytes) => Self::text(name, &bytes[self.name_len as usize..], self.expiry),
            Body::Boxed(boxed) => Self::new(name, boxed.value.copy()?, self.expiry),
        })
    }

    pub(super) fn renamed(self, name: &[u8]) -> Self {
        match self.body {
            Body::Short(bytes) if self.name_len == PACKED => {
                Self::new(name, Collection::Flat(bytes), self.expiry)
            }
            Body::Short(bytes) => Self::text(name, &bytes[self.name_len as usize..], self.expiry),
            Body::Boxed(boxed) => Self::new(name, boxed.value, self.expiry),
        }
    }

    pub(super) fn image(&self) -> ValueImage {
        match &self.body {
            Body::Short(bytes) if self.name_len == PACKED => bytes.contents().image().into(),
            Body::Short(bytes) => {
                ValueImage::Text(TextImage::Copied(bytes[self.name_len as usize..].into()))
            }
            Body::Boxed(boxed) => boxed.value.image(),
        }
    }

    /// Allocates it anew, at the same size. Returns about how many bytes it copied.
    pub(super) fn relocate(&mut self) -> usize {
        let old = std::mem::replace(&mut self.body, Body::Short(Box::default()));
        let copied;
        self.body = match old {
            Body::Short(bytes) => {
                copied = bytes.len();
                Body::Short(bytes.clone())
            }
            Body::Boxed(mut boxed) => {
                copied = size_of::<Boxed>() + boxed.value.relocate();
                if let Name::Heap(name) = &mut boxed.name {
                    *name = name.clone();
                }
                Body::Boxed(Box::new(*boxed))
            }
        };
        TABLE_BYTES + copied
    }

    /// Replaces a short string with one of its length, without the allocator. Returns whether it could.
    #[inline]
    pub(super) fn overwrite(&mut self, text: &[u8]) -> bool {
        if self.name_len == PACKED {
            return false;
        }
        let Body::Short(bytes) = &mut self.body else { return false };
        let old = Some(&mut bytes[self.name_len as usize..]).filter(|old| old.len() == text.len());
        old.map(|old| old.copy_from_slice(text)).is_some()
    }

    /// Overwrites a string from `offset` on, padding it with zeros. `None` if there is no memory.
    pub(super) fn splice(&mut self, offset: usize, part: &[u8]) -> Option<()> {
        if let Some(bitmap) = self.value_mut::<Bitmap>() {
            return bitmap.splice(offset, part);
        }
        Text::view_of(self.value())?;
        let Body::Short(bytes) = &self.body else {
            return self.value_mut::<Text>()?.splice(offset, part);
        };
        let (name, text) = bytes.split_at(self.name_len as usize);
        let mut text = Text::from(text.to_vec());
        text.splice(offset, part)?;
        self.body = Body::of(name, text.into());
        Some(())
    }

    /// Its value must be a string that is no bitmap yet.
    pub(super) fn make_bitmap(&mut self) -> Result<(), WriteError> {
        let text = Text::view_of(self.value()).ok_or(WriteError::Inapplicable)?;
        self.body = Body::of(self.name(), Bitmap::of(text)?.into());
        Ok(())
    }

    /// As [`bytes_for`](Self::bytes_for), for any value but a short string.
    pub(super) fn boxed_bytes_for(name: &[u8], value_bytes: usize) -> usize {
        Self::bytes_for(name, value_bytes + size_of::<Boxed>())
    }

    /// About what an entry takes whose name and value are this long.
    pub fn bytes_for(name: &[u8], value_bytes: usize) -> usize {
        (TABLE_BYTES + name.len()).saturating_add(value_bytes)
    }

    /// The memory that this entry takes, as the allocator rounds it.
    pub fn bytes(&self) -> usize {
        match &self.body {
            Body::Short(bytes) => TABLE_BYTES + allocated(bytes.len()),
            Body::Boxed(boxed) => {
                TABLE_BYTES
                    + size_of::<Boxed>()
                    + boxed.name.heap_bytes()
                    + boxed.value.heap_bytes()
            }
        }
    }

    #[inline]
    pub(super) fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        let bytes = self.bytes();
        usage.set(Counter::Keys, 1);
        usage.set(Counter::Expiring, self.expiry.is_set().into());
        usage.set(Counter::Bytes, bytes);
        match self.retention() {
            Retention::Cache if self.expiry.is_set() => {
                usage.set(Counter::ExpiringCacheBytes, bytes)
            }
            Retention::Cache => {}
            Retention::Protected => {
                usage.set(Counter::ProtectedBytes, bytes);
                if self.expiry.is_set() {
                    usage.set(Counter::ExpiringProtectedBytes, bytes);
                }
            }
        }
        if let Body::Boxed(boxed) = &self.body {
            boxed.value.count(bytes, &mut usage);
        }
        usage
    }

    #[inline]
    pub(super) fn prefetch_body(&self) {
        let (start, len) = match &self.body {
            Body::Short(bytes) => (bytes.as_ptr(), bytes.len().clamp(1, 1024)),
            Body::Boxed(boxed) => (std::ptr::from_ref(&**boxed).cast(), size_of::<Boxed>()),
        };
        (0..len).step_by(64).chain([len - 1]).for_each(|at| prefetch(start.wrapping_add(at)));
    }
}

#[cfg(all(test, target_pointer_width = "64"))]
#[test]
fn entries_stay_in_their_size_classes() {
    assert_eq!((size_of::<Entry>(), size_of::<Boxed>()), (32, 112));
}

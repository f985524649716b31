//! One key with its value and expiry, laid out so that millions of small ones stay small.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::index::ShortHash;
use super::stored_filter::StoredFilter;
use super::usage::{Counter, Usage};
use super::{Generation, WriteError};
use crate::filter::{Filter, prefetch};

/// A longer string gets an allocation of its own, which can grow and be shared with a snapshot.
const SHORT_TEXT: usize = 4096;
/// An entry and its share of the table's index and spare capacity.
const TABLE_BYTES: usize = size_of::<Entry>() + 9;

pub struct Entry {
    /// Unix time in milliseconds, or 0 for never.
    pub(super) expires_at: u64,
    /// Of a string: how it has been used, for eviction. Of a filter: see [`Entry::dump_stamp`].
    pub(super) stamp: AtomicU32,
    /// Set when the entry is put into a stripe.
    pub(super) hash: ShortHash,
    /// Unless the name has an allocation of its own.
    name_len: u8,
    body: Body,
}

enum Body {
    /// The name, then the string.
    Short(Box<[u8]>),
    Boxed(Box<Boxed>),
}

struct Boxed {
    name: Name,
    value: BoxedValue,
}

enum BoxedValue {
    Text(Arc<Vec<u8>>),
    Filter(StoredFilter),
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
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Text(&'a [u8]),
    Filter(&'a StoredFilter),
}

impl Entry {
    pub fn text(name: &[u8], text: &[u8], expires_at: u64) -> Self {
        if text.len() > SHORT_TEXT || name.len() > u8::MAX.into() {
            return Self::boxed(name, BoxedValue::Text(Arc::new(text.to_vec())), expires_at);
        }
        Self::new(name, Body::Short([name, text].concat().into()), expires_at)
    }

    pub fn filter(name: &[u8], filter: StoredFilter, expires_at: u64) -> Self {
        Self::boxed(name, BoxedValue::Filter(filter), expires_at)
    }

    fn boxed(name: &[u8], value: BoxedValue, expires_at: u64) -> Self {
        Self::new(name, Body::Boxed(Box::new(Boxed { name: Name::new(name), value })), expires_at)
    }

    fn new(name: &[u8], body: Body, expires_at: u64) -> Self {
        let (stamp, hash) = Default::default();
        Self { expires_at, stamp, hash, name_len: name.len() as u8, body }
    }

    #[inline]
    pub fn name(&self) -> &[u8] {
        match &self.body {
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
            Body::Short(bytes) => Value::Text(&bytes[self.name_len as usize..]),
            Body::Boxed(boxed) => match &boxed.value {
                BoxedValue::Text(text) => Value::Text(text),
                BoxedValue::Filter(filter) => Value::Filter(filter),
            },
        }
    }

    #[inline]
    pub fn as_filter(&self) -> Option<&StoredFilter> {
        match self.value() {
            Value::Filter(filter) => Some(filter),
            Value::Text(_) => None,
        }
    }

    #[inline]
    pub(super) fn as_filter_mut(&mut self) -> Option<&mut StoredFilter> {
        match &mut self.body {
            Body::Boxed(boxed) => match &mut boxed.value {
                BoxedValue::Filter(filter) => Some(filter),
                BoxedValue::Text(_) => None,
            },
            Body::Short(_) => None,
        }
    }

    pub(super) fn current_filter_mut(&mut self) -> Result<&mut Filter, WriteError> {
        let stored = self.as_filter_mut().ok_or(WriteError::Inapplicable)?;
        Ok(stored.generation_mut(Generation::Current)?)
    }

    /// Unix time in milliseconds, or 0 for never.
    pub fn expires_at(&self) -> u64 {
        self.expires_at
    }

    #[inline]
    pub(super) fn has_expired(&self, now: u64) -> bool {
        self.expires_at.wrapping_sub(1) < now
    }

    /// When the clock next changes this entry.
    #[inline]
    pub(super) fn next_deadline(&self) -> u64 {
        // Forgetting would move the arrays that a half-loaded window's chunks are meant for.
        let whole = self.as_filter().filter(|stored| stored.loading().is_none());
        let forgets_at = whole.and_then(|stored| stored.filter().next_forgetting());
        forgets_at.unwrap_or(u64::MAX).min(if self.expires_at == 0 {
            u64::MAX
        } else {
            self.expires_at
        })
    }

    /// A string's copy under another name; a long one shares its bytes until either is changed.
    pub(super) fn copy_of_text(&self, name: &[u8]) -> Option<Self> {
        match &self.body {
            Body::Short(bytes) => {
                Some(Self::text(name, &bytes[self.name_len as usize..], self.expires_at))
            }
            Body::Boxed(boxed) => match &boxed.value {
                BoxedValue::Text(text) => {
                    Some(Self::boxed(name, BoxedValue::Text(Arc::clone(text)), self.expires_at))
                }
                BoxedValue::Filter(_) => None,
            },
        }
    }

    pub(super) fn renamed(self, name: &[u8]) -> Self {
        match self.body {
            Body::Short(bytes) => {
                Self::text(name, &bytes[self.name_len as usize..], self.expires_at)
            }
            Body::Boxed(boxed) => Self::boxed(name, boxed.value, self.expires_at),
        }
    }

    /// Replaces a short string with one of its length, without the allocator. Returns whether it could.
    #[inline]
    pub(super) fn overwrite(&mut self, text: &[u8]) -> bool {
        let Body::Short(bytes) = &mut self.body else { return false };
        let old = Some(&mut bytes[self.name_len as usize..]).filter(|old| old.len() == text.len());
        old.map(|old| old.copy_from_slice(text)).is_some()
    }

    /// Overwrites a string from `offset` on, padding it with zeros. `None` if there is no memory.
    pub(super) fn splice(&mut self, offset: usize, part: &[u8]) -> Option<()> {
        let overwrite = |text: &mut Vec<u8>| {
            let end = offset.checked_add(part.len())?;
            if end > text.capacity() {
                // An eighth to spare makes appending linear without hiding much from `maxmemory`.
                text.try_reserve_exact(end.checked_add(text.len() / 8)? - text.len()).ok()?;
            }
            text.resize(end.max(text.len()), 0);
            text[offset..end].copy_from_slice(part);
            Some(())
        };
        match &mut self.body {
            Body::Short(bytes) => {
                let (name, text) = bytes.split_at(self.name_len as usize);
                let mut text = text.to_vec();
                overwrite(&mut text)?;
                self.body = match text.len() {
                    ..=SHORT_TEXT => Self::text(name, &text, 0).body,
                    _ => Self::boxed(name, BoxedValue::Text(Arc::new(text)), 0).body,
                };
                Some(())
            }
            Body::Boxed(boxed) => match &mut boxed.value {
                BoxedValue::Text(text) => overwrite(Arc::make_mut(text)),
                BoxedValue::Filter(_) => None,
            },
        }
    }

    /// About what an entry takes whose name and value are this long.
    pub fn bytes_for(name: &[u8], value_bytes: usize) -> usize {
        (TABLE_BYTES + name.len()).saturating_add(value_bytes)
    }

    /// The memory that this entry takes, as the allocator rounds it.
    pub fn bytes(&self) -> usize {
        // Larger allocations are touched page by page, so their rounding is never resident.
        let rounded =
            |bytes: usize| if bytes <= 64 << 10 { mimalloc::good_size(bytes) } else { bytes };
        TABLE_BYTES
            + match &self.body {
                Body::Short(bytes) => rounded(bytes.len()),
                Body::Boxed(boxed) => {
                    let name = if let Name::Heap(name) = &boxed.name {
                        16 + rounded(name.len())
                    } else {
                        0
                    };
                    let value = match &boxed.value {
                        BoxedValue::Text(text) => 48 + rounded(text.capacity()),
                        BoxedValue::Filter(filter) => rounded(filter.bytes()),
                    };
                    size_of::<Boxed>() + name + value
                }
            }
    }

    #[inline]
    pub(super) fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        let bytes = self.bytes();
        usage.set(Counter::Keys, 1);
        usage.set(Counter::Expiring, usize::from(self.expires_at != 0));
        usage.set(Counter::Bytes, bytes);
        match self.value() {
            Value::Text(_) => {
                usage.set(Counter::ExpiringTextBytes, if self.expires_at == 0 { 0 } else { bytes })
            }
            Value::Filter(filter) => {
                usage.set(Counter::Filters, 1);
                usage.set(Counter::FilterBytes, bytes);
                usage.set(Counter::ReadyFilters, filter.is_ready().into());
                usage.set(Counter::RebuildingFilters, filter.rebuild().is_some().into());
            }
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

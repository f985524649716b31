//! Strings. A short one lies beside its key's name, in the entry, and needs nothing of this.

use std::borrow::Borrow;
use std::ops::Deref;
use std::sync::Arc;

use super::{Retention, Stored, allocated};
use crate::keyspace::WriteError;
use crate::keyspace::compaction::LARGEST_MOVED;

/// The allocation of an `Arc<Vec<u8>>` itself.
const HANDLE_BYTES: usize = 48;

/// A string that can grow, and shares its bytes with copies and images until it is changed.
#[derive(Clone)]
pub struct Text(Arc<Vec<u8>>);

pub enum TextImage {
    Copied(Box<[u8]>),
    Shared(Text),
}

impl Text {
    /// Overwrites it from `offset` on, padding it with zeros. `None` if there is no memory.
    pub(in crate::keyspace) fn splice(&mut self, offset: usize, part: &[u8]) -> Option<()> {
        let text = Arc::make_mut(&mut self.0);
        let end = offset.checked_add(part.len())?;
        if end > text.capacity() {
            // An eighth to spare makes appending linear without hiding much from `maxmemory`.
            text.try_reserve_exact(end.checked_add(text.len() / 8)? - text.len()).ok()?;
        }
        text.resize(end.max(text.len()), 0);
        text[offset..end].copy_from_slice(part);
        Some(())
    }
}

impl Stored for Text {
    type View = [u8];
    type Image = TextImage;

    const PLURAL: &'static str = "strings";
    const RETENTION: Retention = Retention::Cache;

    fn type_name(_: &[u8]) -> &'static str {
        "string"
    }

    fn heap_bytes(&self) -> usize {
        HANDLE_BYTES + allocated(self.0.capacity())
    }

    fn copy(&self) -> Result<Self, WriteError> {
        Ok(self.clone())
    }

    fn image(&self) -> TextImage {
        TextImage::Shared(self.clone())
    }

    fn relocate(&mut self) -> usize {
        let capacity = self.0.capacity();
        let is_shared = Arc::strong_count(&self.0) > 1;
        let mut moved = Vec::new();
        if is_shared || capacity > LARGEST_MOVED || moved.try_reserve_exact(capacity).is_err() {
            return 0;
        }
        moved.extend_from_slice(self);
        *self = moved.into();
        self.len()
    }
}

impl From<Vec<u8>> for Text {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(bytes))
    }
}

impl Deref for Text {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Borrow<[u8]> for Text {
    #[inline]
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl Deref for TextImage {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Copied(bytes) => bytes,
            Self::Shared(text) => text,
        }
    }
}

//! The changes to bitmaps: how the log spells them, and what they do.

use bytes::{Buf, BufMut};

use super::change::{Fields, take_bytes};
use super::entry::Entry;
use super::txn::Txn;
use super::value::{BitOperator, Bitmap, Variant};
use super::{Expiry, Key, WriteError};
use crate::filter::FilterError;

/// A byte's offset, in four little-endian bytes, and its new value.
pub(super) type ByteEdit = [u8; 5];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BitmapChange<'a> {
    /// An empty bitmap replaces whatever the key holds.
    Create,
    /// The key's string becomes a bitmap.
    Mark,
    Grow {
        len: u32,
    },
    SetBytes(&'a [ByteEdit]),
    /// The result replaces whatever the key holds. `sources` are in its database.
    Combine {
        operator: BitOperator,
        sources: &'a [u8],
    },
}

/// Appends a source of a combination. One that has expired is `None`, since a replay would see it.
pub(super) fn put_source(sources: &mut Vec<u8>, name: Option<&[u8]>) {
    sources.put_u8(name.is_some().into());
    if let Some(name) = name {
        sources.put_u32_le(name.len() as u32);
        sources.put_slice(name);
    }
}

impl<'a> BitmapChange<'a> {
    #[inline]
    pub(super) fn fields(self) -> (u8, Fields<'a>) {
        let none = Fields::default();
        match self {
            Self::Create => (128, none),
            Self::Mark => (129, none),
            Self::Grow { len } => (130, Fields { number: Some(len.into()), ..none }),
            Self::SetBytes(edits) => (131, Fields { bytes: Some(edits.as_flattened()), ..none }),
            Self::Combine { operator, sources } => {
                (132, Fields { number: Some(operator as u64), bytes: Some(sources), ..none })
            }
        }
    }

    pub(super) fn decode(code: u8, input: &mut &'a [u8]) -> Result<Self, FilterError> {
        let malformed = FilterError::Malformed;
        Ok(match code {
            128 => Self::Create,
            129 => Self::Mark,
            130 => Self::Grow { len: input.try_get_u64_le()?.try_into().or(Err(malformed))? },
            131 => match take_bytes(input)?.as_chunks() {
                (edits, []) => Self::SetBytes(edits),
                _ => return Err(malformed),
            },
            132 => Self::Combine {
                operator: BitOperator::decode(input.try_get_u64_le()?).ok_or(malformed)?,
                sources: take_bytes(input)?,
            },
            _ => return Err(malformed),
        })
    }
}

impl Txn<'_> {
    pub(super) fn perform_on_bitmap(
        &mut self,
        key: Key,
        change: BitmapChange,
    ) -> Result<(), WriteError> {
        match change {
            BitmapChange::Create => self.put_bitmap(key, Bitmap::default()),
            BitmapChange::Mark => {
                let totals = &self.keyspace.totals;
                let marked = self.stripe_mut(key).modify_unnoticed(key, totals, Entry::make_bitmap);
                marked.ok_or(WriteError::Inapplicable)??;
            }
            BitmapChange::Grow { len } => self.modify_as(key, |bitmap: &mut Bitmap| {
                bitmap.grow(len as usize);
                Ok(())
            })?,
            BitmapChange::SetBytes(edits) => {
                self.modify_as(key, |bitmap: &mut Bitmap| set_bytes(bitmap, edits))?
            }
            BitmapChange::Combine { operator, sources } => {
                let combined = self.combination(key.db, operator, sources)?;
                self.put_bitmap(key, combined);
            }
        }
        Ok(())
    }

    pub(super) fn put_bitmap(&mut self, key: Key, bitmap: Bitmap) {
        self.put(key, Entry::new(key.name, bitmap, Expiry::NEVER));
    }

    fn combination(
        &self,
        db: u8,
        operator: BitOperator,
        mut sources: &[u8],
    ) -> Result<Bitmap, WriteError> {
        let empty = Bitmap::default();
        let mut bitmaps = Vec::new();
        while let Some(&exists) = sources.split_off_first() {
            if exists == 0 {
                bitmaps.push(&empty);
                continue;
            }
            let key = Key::new(db, take_bytes(&mut sources)?);
            let bitmap = self.stripe(key).get(key).map(Entry::value).and_then(Bitmap::view_of);
            bitmaps.push(bitmap.ok_or(WriteError::Inapplicable)?);
        }
        Ok(operator.combine(&bitmaps)?)
    }
}

fn set_bytes(bitmap: &mut Bitmap, edits: &[ByteEdit]) -> Result<(), WriteError> {
    let edits =
        edits.iter().map(|&[offset @ .., byte]| (u32::from_le_bytes(offset) as usize, byte));
    for (at, _) in edits.clone() {
        if at >= bitmap.size() {
            return Err(WriteError::Inapplicable);
        }
        bitmap.prefetch(at);
    }
    edits.for_each(|(at, byte)| bitmap.set_byte(at, byte));
    Ok(())
}

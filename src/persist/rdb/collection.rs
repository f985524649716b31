//! Hashes and sets. We write Redis's plain encodings, which it packs as it sees fit on loading.

use std::io::{self, BufRead};

use super::input::Input;
use super::output::Output;
use super::packed::Packing;
use super::{RdbError, Result};
use crate::keyspace::{Collection, CollectionImage, Holder, Item, Kind, Record};

pub const SET: u8 = 2;
pub const HASH: u8 = 4;
/// Eight bytes, and a listpack in which an expiry or 0 follows each value. Redis keeps a hash so
/// even when none of its fields expires any more, and then we can hold it.
const HASH_WITH_EXPIRIES: u8 = 25;

/// What an item takes in memory besides its text, at most.
const ITEM_BYTES: u64 = 8;
const ODD: RdbError = RdbError::Malformed("a hash has a field without a value");

pub fn write_collection(out: &mut Output, image: CollectionImage) -> io::Result<()> {
    let has_values = image.kind().has_values();
    out.length(image.len as u64);
    image.try_for_each(|record| {
        record.field.with_text(|text| out.string(text))?;
        if has_values { record.value.with_text(|text| out.string(text)) } else { Ok(()) }
    })
}

#[derive(Clone, Copy)]
pub struct CollectionEncoding {
    pub kind: Kind,
    /// How the items lie in one string, unless each is a string of its own.
    packing: Option<Packing>,
    /// Reading it may end, after the whole value, in [`RdbError::UnknownType`].
    pub has_expiries: bool,
}

impl CollectionEncoding {
    pub fn of(type_byte: u8) -> Option<Self> {
        let (kind, packing) = match type_byte {
            SET => (Kind::Set, None),
            HASH => (Kind::Hash, None),
            11 => (Kind::Set, Some(Packing::Intset)),
            13 => (Kind::Hash, Some(Packing::Ziplist)),
            16 | HASH_WITH_EXPIRIES => (Kind::Hash, Some(Packing::Listpack)),
            20 => (Kind::Set, Some(Packing::Listpack)),
            _ => return None,
        };
        Some(Self { kind, packing, has_expiries: type_byte == HASH_WITH_EXPIRIES })
    }

    pub fn read(self, input: &mut Input<impl BufRead>) -> Result<Collection> {
        let has_values = self.kind.has_values();
        let mut collection = Collection::new(self.kind);
        let mut put = |record: Record| {
            let is_new = collection.put(record);
            is_new.then_some(()).ok_or(RdbError::Malformed("a hash or a set has an item twice"))
        };
        let mut text = Vec::new();
        if self.has_expiries {
            input.skip(8)?;
        }
        if let Some(packing) = self.packing {
            input.string(&mut text)?;
            let mut items = packing.items(&text)?;
            while let Some(field) = items.take()? {
                let value = if has_values { items.take()?.ok_or(ODD)? } else { Item::EMPTY };
                if self.has_expiries && items.take()? != Some(Item::Integer(0)) {
                    return Err(RdbError::UnknownType(HASH_WITH_EXPIRIES));
                }
                put(Record { field, value })?;
            }
        } else {
            let mut value = Vec::new();
            for _ in 0..input.length()? {
                input.string(&mut text)?;
                if has_values {
                    input.string(&mut value)?;
                }
                put(Record { field: Item::of(&text), value: Item::of(&value) })?;
            }
        }
        if collection.contents().is_empty() {
            return Err(RdbError::Malformed("a hash or a set is empty"));
        }
        Ok(collection)
    }

    /// Returns about the memory that reading it would take.
    pub fn skip(self, input: &mut Input<impl BufRead>) -> Result<usize> {
        if self.has_expiries {
            input.skip(8)?;
        }
        if self.packing.is_some() {
            // An item of two bytes may take eight in a table, but a packed value seldom needs one.
            return Ok(2 * input.skip_string()? as usize);
        }
        let items = input.length()?.saturating_mul(1 + u64::from(self.kind.has_values()));
        (0..items).map(|_| Ok((input.skip_string()? + ITEM_BYTES) as usize)).sum()
    }
}

//! The changes to sketches, and the writes whose replies come out of making them.

use bytes::Buf;

use super::change::{Fields, KeyChange, take_bytes};
use super::entry::Entry;
use super::txn::Txn;
use super::value::AnyString;
use super::{Expiry, Key, WriteError};
use crate::filter::FilterError;
use crate::sketch::count_min::Increments;
use crate::sketch::hyperloglog::{HyperLogLog, LONGEST_BYTES, Mark, Patch, Unreadable};
use crate::sketch::top_k::Offers;
use crate::sketch::{Shape, Sketch};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SketchChange<'a> {
    /// A whole sketch replaces whatever the key holds.
    Store {
        expiry: Expiry,
        encoded: &'a [u8],
    },
    Increment(Increments<'a>),
    /// The one change that holds items, since a Top-K list names them.
    Offer(Offers<'a>),
    /// Values for a t-digest.
    Observe(&'a [[u8; 8]]),
    /// Higher ranks for a HyperLogLog's registers.
    Raise(&'a [Mark]),
}

impl<'a> SketchChange<'a> {
    #[inline]
    pub(super) fn fields(self) -> (u8, Fields<'a>) {
        let (code, number, bytes) = match self {
            Self::Store { expiry, encoded } => (160, Some(expiry.encode()), encoded),
            Self::Increment(Increments { total, words }) => {
                (161, Some(total), words.as_flattened())
            }
            Self::Offer(Offers { seed, encoded }) => (162, Some(seed), encoded),
            Self::Observe(values) => (163, None, values.as_flattened()),
            Self::Raise(marks) => (164, None, marks.as_flattened()),
        };
        (code, Fields { number, bytes: Some(bytes), ..Fields::default() })
    }

    pub(super) fn decode(code: u8, input: &mut &'a [u8]) -> Result<Self, FilterError> {
        Ok(match code {
            160 => Self::Store {
                expiry: Expiry::decode(input.try_get_u64_le()?),
                encoded: take_bytes(input)?,
            },
            161 => Self::Increment(Increments {
                total: input.try_get_u64_le()?,
                words: take_chunks(input)?,
            }),
            162 => {
                Self::Offer(Offers { seed: input.try_get_u64_le()?, encoded: take_bytes(input)? })
            }
            163 => Self::Observe(take_chunks(input)?),
            164 => Self::Raise(take_chunks(input)?),
            _ => return Err(FilterError::Malformed),
        })
    }
}

fn take_chunks<'a, const N: usize>(input: &mut &'a [u8]) -> Result<&'a [[u8; N]], FilterError> {
    match take_bytes(input)?.as_chunks() {
        (chunks, []) => Ok(chunks),
        _ => Err(FilterError::Malformed),
    }
}

impl Txn<'_> {
    /// Replaces the key with an empty sketch, if there is memory for it.
    pub fn create_sketch(
        &mut self,
        key: Key,
        shape: Shape,
        expiry: Expiry,
    ) -> Result<(), WriteError> {
        let replaced = self.get(key).map_or(0, Entry::bytes);
        self.make_room(
            Entry::bytes_for(key.name, shape.bytes()?).saturating_sub(replaced),
            &[key],
        )?;
        let mut encoded = Vec::new();
        shape.encode(&mut encoded);
        self.apply(key, KeyChange::Sketch(SketchChange::Store { expiry, encoded: &encoded }))
    }

    /// Replaces the key with a sketch for which room has been made, and records all of it.
    pub fn store_sketch(
        &mut self,
        key: Key,
        sketch: Box<Sketch>,
        expiry: Expiry,
    ) -> Result<(), WriteError> {
        self.check_text_fits(sketch.bytes())?;
        let encoded = sketch.encode()?;
        self.record(key, KeyChange::Sketch(SketchChange::Store { expiry, encoded: &encoded }));
        self.put(key, Entry::new(key.name, sketch, expiry));
        Ok(())
    }

    /// Adds to a Count-Min sketch, and gives each item's new estimate to `visit`.
    pub fn increment_counts(
        &mut self,
        key: Key,
        increments: Increments,
        visit: impl FnMut(u32),
    ) -> Result<(), WriteError> {
        self.perform_increment(key, increments, visit)?;
        self.record(key, KeyChange::Sketch(SketchChange::Increment(increments)));
        Ok(())
    }

    /// Adds to a Top-K list, and tells `visit` which item, if any, each one has pushed off it.
    pub fn offer_items(
        &mut self,
        key: Key,
        offers: Offers,
        visit: impl FnMut(Option<&[u8]>),
    ) -> Result<(), WriteError> {
        self.perform_offer(key, offers, visit)?;
        self.record(key, KeyChange::Sketch(SketchChange::Offer(offers)));
        Ok(())
    }

    pub(super) fn perform_on_sketch(
        &mut self,
        key: Key,
        change: SketchChange,
    ) -> Result<(), WriteError> {
        match change {
            SketchChange::Store { expiry, encoded } => {
                self.put(key, Entry::new(key.name, Box::new(Sketch::decode(encoded)?), expiry));
                Ok(())
            }
            SketchChange::Increment(increments) => self.perform_increment(key, increments, |_| {}),
            SketchChange::Offer(offers) => self.perform_offer(key, offers, |_| {}),
            SketchChange::Observe(values) => {
                self.modify_as(key, |sketch: &mut Box<Sketch>| match &mut **sketch {
                    Sketch::TDigest(digest) => Ok(digest.add(values)?),
                    _ => Err(WriteError::Inapplicable),
                })
            }
            SketchChange::Raise(marks) => self.raise_registers(key, marks),
        }
    }

    fn perform_increment(
        &mut self,
        key: Key,
        increments: Increments,
        visit: impl FnMut(u32),
    ) -> Result<(), WriteError> {
        self.modify_as(key, |sketch: &mut Box<Sketch>| match &mut **sketch {
            Sketch::CountMin(counts) => Ok(counts.increment(increments, visit)?),
            _ => Err(WriteError::Inapplicable),
        })
    }

    fn perform_offer(
        &mut self,
        key: Key,
        offers: Offers,
        visit: impl FnMut(Option<&[u8]>),
    ) -> Result<(), WriteError> {
        self.modify_as(key, |sketch: &mut Box<Sketch>| match &mut **sketch {
            Sketch::TopK(list) => Ok(list.add(offers, visit)?),
            _ => Err(WriteError::Inapplicable),
        })
    }

    fn raise_registers(&mut self, key: Key, marks: &[Mark]) -> Result<(), WriteError> {
        let entry = self.stripe(key).get(key).ok_or(WriteError::Inapplicable)?;
        let old = hyperloglog_in(entry)?;
        if !old.is_dense() {
            let text = old.with(marks).map_err(|_| WriteError::Inapplicable)?;
            self.put(key, Entry::text(key.name, &text, entry.expiry));
            return Ok(());
        }
        self.modify(key, |entry| {
            for mark in marks {
                let patch = hyperloglog_in(entry)?.patch_for(mark);
                patch.map(|patch| write_patch(entry, patch)).transpose()?;
            }
            let patch = hyperloglog_in(entry)?.stale_patch();
            write_patch(entry, patch)
        })?
    }
}

/// A bit command may have made a bitmap of its string.
#[inline]
pub fn hyperloglog_of(string: AnyString) -> Result<HyperLogLog, Unreadable> {
    if string.size() > LONGEST_BYTES {
        return Err(Unreadable::OtherString);
    }
    HyperLogLog::of(string.contiguous().map_err(|_| Unreadable::NoMemory)?)
}

fn hyperloglog_in(entry: &Entry) -> Result<HyperLogLog<'_>, WriteError> {
    let text = AnyString::of(entry.value()).map_err(|_| WriteError::Inapplicable)?;
    hyperloglog_of(text).map_err(|_| WriteError::Inapplicable)
}

fn write_patch(entry: &mut Entry, patch: Patch) -> Result<(), WriteError> {
    entry.splice(patch.offset, &patch.bytes).ok_or(WriteError::Inapplicable)
}

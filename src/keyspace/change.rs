//! The effects of writes, which are all that the log and the replicas ever see.
//!
//! A change carries resolved settings, absolute times and digests of items, and nothing that
//! depends on the settings, clock or memory of the server that applies it. The numbers below are
//! part of the log's format.
//!
//! One command may make thousands of changes to a key, so a record spells a long name once, and
//! its later changes give the offset at which it stands.

use bytes::{Buf, BufMut};

use super::bitmap_change::BitmapChange;
use super::collection::CollectionChange;
use super::sketch_writes::SketchChange;
use super::{DATABASES, Expiry, Key};
use crate::filter::{Digest, Edit, FilterError, positions};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change<'a> {
    Key(Key<'a>, KeyChange<'a>),
    FlushDatabase(u8),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyChange<'a> {
    Delete,
    Expire(Expiry),
    /// This and the next two replace whatever the destination holds.
    Rename(Key<'a>),
    Copy(Key<'a>),
    SetText {
        text: &'a [u8],
        expiry: Expiry,
    },
    Splice {
        offset: u64,
        text: &'a [u8],
    },
    /// An empty filter replaces whatever the key holds.
    CreateFilter {
        header: &'a [u8],
    },
    /// `counts` are those of the union's layers, eight little-endian bytes each.
    Merge {
        source: Key<'a>,
        counts: &'a [u8],
    },
    Filter(FilterChange<'a>),
    Collection(CollectionChange<'a>),
    Bitmap(BitmapChange<'a>),
    Sketch(SketchChange<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FilterChange<'a> {
    Edit(Generation, Edit<'a>),
    /// The removal in logs of version 1, which is no longer written.
    RemoveWithoutWaiting(&'a [Digest]),
    BeginLoading {
        dump_id: u64,
    },
    Chunk {
        offset: u64,
        bytes: &'a [u8],
    },
    Ready(bool),
    /// The filter cannot be ready until it is cleared or a rebuild is committed.
    LacksItems,
    Clear,
    BeginRebuild {
        token: u64,
        cold: bool,
        header: &'a [u8],
    },
    SpoilRebuild,
    CommitRebuild,
    AbortRebuild,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    Current,
    /// The one that a rebuild is filling.
    Next,
}

/// Every change is a code, a database, a name, and those of these fields that its code has.
#[derive(Default)]
pub(super) struct Fields<'a> {
    pub number: Option<u64>,
    pub other: Option<Key<'a>>,
    pub bytes: Option<&'a [u8]>,
}

impl Fields<'_> {
    #[inline]
    fn encode(self, out: &mut Vec<u8>) {
        if let Some(number) = self.number {
            out.extend_from_slice(&number.to_le_bytes());
        }
        if let Some(other) = self.other {
            put_key(out, other);
        }
        if let Some(bytes) = self.bytes {
            put_bytes(out, bytes);
        }
    }
}

/// Added to the code of an edit to the next generation.
const NEXT: u8 = 0x40;
/// In place of a database: the key stands earlier in the record, at the offset that follows.
const EARLIER_KEY: u8 = 0xff;
/// A name up to this long is spelled in each change.
const SHORT_NAME_BYTES: usize = 256;

impl<'a> Change<'a> {
    /// The keys whose stripes it needs, or `None` if it needs all.
    pub(super) fn keys(self) -> Option<[Key<'a>; 2]> {
        match self {
            Self::Key(_, KeyChange::Bitmap(BitmapChange::Combine { .. })) => None,
            Self::Key(
                key,
                KeyChange::Rename(other)
                | KeyChange::Copy(other)
                | KeyChange::Merge { source: other, .. },
            ) => Some([key, other]),
            Self::Key(
                key,
                KeyChange::Delete
                | KeyChange::Expire(_)
                | KeyChange::SetText { .. }
                | KeyChange::Splice { .. }
                | KeyChange::Bitmap(_)
                | KeyChange::Sketch(_)
                | KeyChange::CreateFilter { .. }
                | KeyChange::Collection(_)
                | KeyChange::Filter(_),
            ) => Some([key, key]),
            Self::FlushDatabase(_) => None,
        }
    }

    #[inline]
    pub(super) fn encode(self, out: &mut Vec<u8>) {
        let (key, (code, fields)) = match self {
            Self::Key(key, change) => (key, change.fields()),
            Self::FlushDatabase(db) => (Key::new(db, b""), (1, Fields::default())),
        };
        out.put_u8(code);
        put_key(out, key);
        fields.encode(out);
    }

    /// Takes the next change from `input`, which is the rest of `record`.
    pub(super) fn decode(record: &'a [u8], input: &mut &'a [u8]) -> Result<Self, FilterError> {
        let code = input.try_get_u8()?;
        let key = if input.first() == Some(&EARLIER_KEY) {
            input.advance(1);
            let offset = input.try_get_u64_le()? as usize;
            take_key(&mut record.get(offset..).ok_or(FilterError::Malformed)?)?
        } else {
            take_key(input)?
        };
        let change = match code {
            1 => return Ok(Self::FlushDatabase(key.db)),
            2 => KeyChange::Delete,
            3 => KeyChange::Expire(Expiry::decode(input.try_get_u64_le()?)),
            4 => KeyChange::Rename(take_key(input)?),
            5 => KeyChange::Copy(take_key(input)?),
            6 => KeyChange::SetText { expiry: Expiry::NEVER, text: take_bytes(input)? },
            7 => KeyChange::SetText {
                expiry: Expiry::decode(input.try_get_u64_le()?),
                text: take_bytes(input)?,
            },
            8 => KeyChange::Splice { offset: input.try_get_u64_le()?, text: take_bytes(input)? },
            9 => KeyChange::CreateFilter { header: take_bytes(input)? },
            10 => KeyChange::Merge { source: take_key(input)?, counts: take_bytes(input)? },
            128..=135 => KeyChange::Bitmap(BitmapChange::decode(code, input)?),
            136..160 => KeyChange::Collection(CollectionChange::decode(code, take_bytes(input)?)?),
            160..=191 => KeyChange::Sketch(SketchChange::decode(code, input)?),
            _ => KeyChange::Filter(FilterChange::decode(code, input)?),
        };
        Ok(Self::Key(key, change))
    }
}

impl<'a> KeyChange<'a> {
    /// Appends the change to a record. `long_key_at` is where that last spelled a long name. It is
    /// only a hint, which is checked, so it may be left over from another record.
    #[inline]
    pub(super) fn record(self, key: Key, record: &mut Vec<u8>, long_key_at: &mut usize) {
        if key.name.len() <= SHORT_NAME_BYTES {
            Change::Key(key, self).encode(record);
        } else {
            self.record_with_long_name(key, record, long_key_at);
        }
    }

    #[cold]
    fn record_with_long_name(self, key: Key, record: &mut Vec<u8>, long_key_at: &mut usize) {
        let earlier = record
            .get(*long_key_at..)
            .and_then(|mut rest| Some((rest.try_get_u8().ok()?, take_bytes(&mut rest).ok()?)));
        let is_spelled = earlier == Some((key.db, key.name));
        let (code, fields) = self.fields();
        record.put_u8(code);
        if is_spelled {
            record.put_u8(EARLIER_KEY);
            record.put_u64_le(*long_key_at as u64);
        } else {
            *long_key_at = record.len();
            put_key(record, key);
        }
        fields.encode(record);
    }

    #[inline]
    fn fields(self) -> (u8, Fields<'a>) {
        let none = Fields::default();
        match self {
            Self::Delete => (2, none),
            Self::Expire(expiry) => (3, Fields { number: Some(expiry.encode()), ..none }),
            Self::Rename(to) => (4, Fields { other: Some(to), ..none }),
            Self::Copy(to) => (5, Fields { other: Some(to), ..none }),
            Self::SetText { text, expiry: Expiry::NEVER } => {
                (6, Fields { bytes: Some(text), ..none })
            }
            Self::SetText { text, expiry } => {
                (7, Fields { number: Some(expiry.encode()), bytes: Some(text), ..none })
            }
            Self::Splice { offset, text } => {
                (8, Fields { number: Some(offset), bytes: Some(text), ..none })
            }
            Self::CreateFilter { header } => (9, Fields { bytes: Some(header), ..none }),
            Self::Merge { source, counts } => {
                (10, Fields { other: Some(source), bytes: Some(counts), ..none })
            }
            Self::Filter(change) => change.fields(),
            Self::Collection(change) => {
                (change.code(), Fields { bytes: Some(change.records), ..none })
            }
            Self::Bitmap(change) => change.fields(),
            Self::Sketch(change) => change.fields(),
        }
    }
}

impl<'a> FilterChange<'a> {
    #[inline]
    fn fields(self) -> (u8, Fields<'a>) {
        let none = Fields::default();
        match self {
            Self::BeginLoading { dump_id } => (16, Fields { number: Some(dump_id), ..none }),
            Self::Chunk { offset, bytes } => {
                (17, Fields { number: Some(offset), bytes: Some(bytes), ..none })
            }
            Self::Ready(ready) => (18 + u8::from(ready), none),
            Self::Clear => (20, none),
            Self::BeginRebuild { token, cold, header } => {
                (21 + u8::from(cold), Fields { number: Some(token), bytes: Some(header), ..none })
            }
            Self::SpoilRebuild => (23, none),
            Self::CommitRebuild => (24, none),
            Self::AbortRebuild => (25, none),
            Self::LacksItems => (26, none),
            Self::RemoveWithoutWaiting(digests) => {
                (33, Fields { bytes: Some(bytemuck::cast_slice(digests)), ..none })
            }
            Self::Edit(generation, edit) => {
                let (code, fields) = match edit {
                    Edit::Insert(digests) => {
                        (32, Fields { bytes: Some(bytemuck::cast_slice(digests)), ..none })
                    }
                    Edit::Remove(digests) => {
                        (37, Fields { bytes: Some(bytemuck::cast_slice(digests)), ..none })
                    }
                    Edit::Grow(plan) => (34, Fields { bytes: Some(plan), ..none }),
                    Edit::Compact => (35, none),
                    Edit::Forget(now) => (36, Fields { number: Some(now), ..none }),
                };
                (if generation == Generation::Next { code + NEXT } else { code }, fields)
            }
        }
    }

    fn decode(code: u8, input: &mut &'a [u8]) -> Result<Self, FilterError> {
        let take_digests = |input: &mut &'a [u8]| {
            bytemuck::try_cast_slice(take_bytes(input)?).map_err(|_| FilterError::Malformed)
        };
        Ok(match code {
            16 => Self::BeginLoading { dump_id: input.try_get_u64_le()? },
            17 => Self::Chunk { offset: input.try_get_u64_le()?, bytes: take_bytes(input)? },
            18 | 19 => Self::Ready(code == 19),
            20 => Self::Clear,
            21 | 22 => Self::BeginRebuild {
                cold: code == 22,
                token: input.try_get_u64_le()?,
                header: take_bytes(input)?,
            },
            23 => Self::SpoilRebuild,
            24 => Self::CommitRebuild,
            25 => Self::AbortRebuild,
            26 => Self::LacksItems,
            33 => Self::RemoveWithoutWaiting(take_digests(input)?),
            _ => {
                let edit = match code & !NEXT {
                    32 => Edit::Insert(take_digests(input)?),
                    37 => Edit::Remove(take_digests(input)?),
                    34 => Edit::Grow(take_bytes(input)?),
                    35 => Edit::Compact,
                    36 => Edit::Forget(input.try_get_u64_le()?),
                    _ => return Err(FilterError::Malformed),
                };
                Self::Edit(
                    if code & NEXT == 0 { Generation::Current } else { Generation::Next },
                    edit,
                )
            }
        })
    }
}

/// An [`Edit::Insert`] that ends its record, and so can take more digests.
#[derive(Clone, Copy)]
pub(super) struct OpenInsert {
    digests_at: usize,
}

impl OpenInsert {
    /// The record must end with an insert of no digests.
    #[inline]
    pub fn at_end_of(record: &[u8]) -> Self {
        Self { digests_at: record.len() }
    }

    /// Whether the length of its digests is still far from overflowing.
    #[inline]
    pub fn has_room(self, record: &[u8]) -> bool {
        record.len() - self.digests_at < 1 << 30
    }

    /// Appends the digests that `mask` picks.
    #[inline]
    pub fn extend(self, record: &mut Vec<u8>, digests: &[Digest], mask: u64) {
        if mask.count_ones() as usize == digests.len() {
            record.extend_from_slice(bytemuck::cast_slice(digests));
        } else {
            positions(mask)
                .for_each(|at| record.extend_from_slice(bytemuck::bytes_of(&digests[at])));
        }
        let len = (record.len() - self.digests_at) as u32;
        record[self.digests_at - 4..self.digests_at].copy_from_slice(&len.to_le_bytes());
    }
}

#[inline]
fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

#[inline]
fn put_key(out: &mut Vec<u8>, key: Key) {
    out.push(key.db);
    put_bytes(out, key.name);
}

pub(super) fn take_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], FilterError> {
    let len = input.try_get_u32_le()? as usize;
    input.split_off(..len).ok_or(FilterError::Malformed)
}

fn take_key<'a>(input: &mut &'a [u8]) -> Result<Key<'a>, FilterError> {
    match input.try_get_u8()? {
        db @ ..DATABASES => Ok(Key::new(db, take_bytes(input)?)),
        _ => Err(FilterError::Malformed),
    }
}

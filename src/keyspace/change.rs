//! The effects of writes, which are all that the log and the replicas ever see.
//!
//! A change carries resolved settings, absolute times and digests: never an item, and nothing that
//! depends on the settings, clock or memory of the server that applies it. The numbers below are
//! part of the log's format.

use bytes::{Buf, BufMut};

use super::{DATABASES, Expiry, Key};
use crate::filter::{Digest, Edit, FilterError};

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
struct Fields<'a> {
    number: Option<u64>,
    other: Option<Key<'a>>,
    bytes: Option<&'a [u8]>,
}

/// Added to the code of an edit to the next generation.
const NEXT: u8 = 0x40;

impl<'a> Change<'a> {
    /// The keys whose stripes it needs, or `None` if it needs all.
    pub(super) fn keys(self) -> Option<[Key<'a>; 2]> {
        match self {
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
                | KeyChange::CreateFilter { .. }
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
        if let Some(number) = fields.number {
            out.extend_from_slice(&number.to_le_bytes());
        }
        if let Some(other) = fields.other {
            put_key(out, other);
        }
        if let Some(bytes) = fields.bytes {
            put_bytes(out, bytes);
        }
    }

    pub(super) fn decode(input: &mut &'a [u8]) -> Result<Self, FilterError> {
        let code = input.try_get_u8()?;
        let key = take_key(input)?;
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
            _ => KeyChange::Filter(FilterChange::decode(code, input)?),
        };
        Ok(Self::Key(key, change))
    }
}

impl<'a> KeyChange<'a> {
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

fn take_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], FilterError> {
    let len = input.try_get_u32_le()? as usize;
    input.split_off(..len).ok_or(FilterError::Malformed)
}

fn take_key<'a>(input: &mut &'a [u8]) -> Result<Key<'a>, FilterError> {
    match input.try_get_u8()? {
        db @ ..DATABASES => Ok(Key::new(db, take_bytes(input)?)),
        _ => Err(FilterError::Malformed),
    }
}

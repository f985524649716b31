//! A small collection in one allocation, which it can share with its key's name.
//!
//! ```text
//! | length of name: 1 byte | name | layout: 4 bits | count: 4 bits, or 2 more bytes | records |
//! ```
//!
//! Records are packed end to end in the order of their arrival, and found by walking. A set of
//! integers is instead a sorted array of them. Those are also the orders that Redis gives.

use std::ops::Range;

use bytes::{Buf, BufMut};
use smallvec::{SmallVec, smallvec};

use super::Kind;
use super::item::{Item, Record, signed, width_of};

/// The layouts. Any other is the width of a sorted array's integers: 2, 4 or 8.
const PAIRS: u8 = 0;
const MEMBERS: u8 = 1;
const NARROWEST: u8 = 2;

/// In place of a count: it follows.
const LONG_COUNT: u8 = 15;
/// These are as far as Redis packs by default. A table takes more memory than its packed forms.
const MOST_RECORDS: usize = 512;
const MOST_TEXT_MEMBERS: usize = 128;
const MOST_BYTES: usize = 66 << 10;

/// The name that stands at the start of these bytes.
#[inline]
pub fn name_in(bytes: &[u8]) -> &[u8] {
    &bytes[1..=usize::from(bytes[0])]
}

#[inline]
fn header(layout: u8, count: usize) -> SmallVec<[u8; 3]> {
    if count < LONG_COUNT.into() {
        return smallvec![layout * 16 + count as u8];
    }
    let [low, high] = (count as u16).to_le_bytes();
    smallvec![layout * 16 + LONG_COUNT, low, high]
}

#[derive(Clone, Copy)]
pub struct Flat<'a> {
    layout: u8,
    pub len: usize,
    records: &'a [u8],
}

impl<'a> Flat<'a> {
    #[inline]
    pub fn of(bytes: &'a [u8]) -> Self {
        let mut records = &bytes[1 + usize::from(bytes[0])..];
        let first = records.get_u8();
        let len = match first % 16 {
            LONG_COUNT => records.get_u16_le().into(),
            len => len.into(),
        };
        Self { layout: first / 16, len, records }
    }

    pub fn empty(kind: Kind) -> Self {
        Self { layout: if kind == Kind::Hash { PAIRS } else { NARROWEST }, len: 0, records: &[] }
    }

    /// The name may be at most 255 bytes long.
    pub fn stored_with(self, name: &[u8]) -> Box<[u8]> {
        [&[name.len() as u8], name, &header(self.layout, self.len)[..], self.records]
            .concat()
            .into()
    }

    #[inline]
    pub fn kind(self) -> Kind {
        if self.layout == PAIRS { Kind::Hash } else { Kind::Set }
    }

    pub fn bytes(self) -> usize {
        self.records.len()
    }

    pub fn iter(self) -> impl Iterator<Item = Record<'a>> + Clone {
        let mut rest = self.records;
        std::iter::from_fn(move || match self.layout {
            PAIRS | MEMBERS => Record::unpack(&mut rest, self.layout == PAIRS),
            width => Some(Record::member(Item::Integer(signed(rest.split_off(..width.into())?)))),
        })
    }

    #[inline]
    pub fn get(self, field: Item) -> Option<Item<'a>> {
        self.find(field).ok().map(|(_, value)| value)
    }

    /// Where the field's record lies among the records, and its value; or where it would go.
    #[inline]
    fn find(self, field: Item) -> Result<(Range<usize>, Item<'a>), usize> {
        let end = self.records.len();
        if self.layout >= NARROWEST {
            let Item::Integer(number) = field else { return Err(end) };
            let width = usize::from(self.layout);
            let found = match width {
                2 => search::<2>(self.records, number),
                4 => search::<4>(self.records, number),
                _ => search::<8>(self.records, number),
            };
            let place = |at| (at * width..(at + 1) * width, Item::EMPTY);
            return found.map(place).map_err(|at| at * width);
        }
        let mut rest = self.records;
        loop {
            let start = end - rest.len();
            let record = Record::unpack(&mut rest, self.layout == PAIRS).ok_or(end)?;
            if is_same(record.field, field) {
                return Ok((start..end - rest.len(), record.value));
            }
        }
    }

    /// The same members in a layout that can also hold `member`, unless this one can.
    fn widened_for(self, member: Item, name: &[u8]) -> Option<Box<[u8]>> {
        let layout = match member {
            _ if self.layout < NARROWEST => return None,
            Item::Integer(number) if width_of(number) <= self.layout.into() => return None,
            Item::Integer(number) => width_of(number).next_power_of_two() as u8,
            Item::Text(_) => MEMBERS,
        };
        let mut records = Vec::new();
        self.iter().for_each(|record| pack(record, layout, &mut records));
        Some(Flat { layout, len: self.len, records: &records }.stored_with(name))
    }
}

/// Fields of one collection tend to start alike, so the last byte is compared first.
#[inline]
fn is_same(one: Item, other: Item) -> bool {
    match (one, other) {
        (Item::Text(one), Item::Text(other)) => one.last() == other.last() && one == other,
        _ => one == other,
    }
}

#[inline]
fn search<const WIDTH: usize>(records: &[u8], number: i64) -> Result<usize, usize> {
    records.as_chunks::<WIDTH>().0.binary_search_by_key(&number, |bytes| signed(bytes))
}

#[inline]
fn pack(record: Record, layout: u8, out: &mut impl BufMut) {
    match (layout, record.field) {
        (NARROWEST.., Item::Integer(number)) => out.put_int_le(number, layout.into()),
        _ => record.field.pack(out),
    }
    if layout == PAIRS {
        record.value.pack(out);
    }
}

/// Returns whether the field is new, or `None` if the record is too much for a flat collection.
#[inline]
pub fn put(bytes: &mut Box<[u8]>, record: Record) -> Option<bool> {
    if let Some(widened) = Flat::of(bytes).widened_for(record.field, name_in(bytes)) {
        *bytes = widened;
    }
    let flat = Flat::of(bytes);
    let layout = flat.layout;
    let (old, is_new) =
        flat.find(record.field).map_or_else(|at| (at..at, true), |(old, _)| (old, false));
    let len = flat.len + usize::from(is_new);
    let record_len = match layout {
        PAIRS | MEMBERS => record.packed_len(layout == PAIRS),
        width => width.into(),
    };
    let most = if layout == MEMBERS { MOST_TEXT_MEMBERS } else { MOST_RECORDS };
    if len > most || flat.records.len() - old.len() + record_len > MOST_BYTES {
        return None;
    }
    pack(record, layout, &mut replace(bytes, old, record_len, len));
    Some(is_new)
}

pub fn remove(bytes: &mut Box<[u8]>, field: Item) -> bool {
    let flat = Flat::of(bytes);
    let Ok((old, _)) = flat.find(field) else { return false };
    let len = flat.len - 1;
    replace(bytes, old, 0, len);
    true
}

/// Turns a range of the records into a gap of `gap_len` bytes, and sets their count.
#[inline]
fn replace(bytes: &mut Box<[u8]>, old: Range<usize>, gap_len: usize, count: usize) -> &mut [u8] {
    let flat = Flat::of(bytes);
    let old_header = 1 + usize::from(bytes[0])..bytes.len() - flat.records.len();
    let header = header(flat.layout, count);
    let first = old_header.start + header.len();
    make_gap(bytes, old_header, header.len()).copy_from_slice(&header);
    make_gap(bytes, first + old.start..first + old.end, gap_len)
}

#[inline]
fn make_gap(bytes: &mut Box<[u8]>, old: Range<usize>, gap_len: usize) -> &mut [u8] {
    if gap_len != old.len() {
        let mut resized = Vec::from(std::mem::take(bytes));
        resized.reserve_exact(gap_len.saturating_sub(old.len()));
        resize_range(&mut resized, old.clone(), gap_len);
        *bytes = resized.into();
    }
    &mut bytes[old.start..old.start + gap_len]
}

/// Moves what follows the range so that the range is `new_len` long.
#[inline]
pub(super) fn resize_range(bytes: &mut Vec<u8>, range: Range<usize>, new_len: usize) {
    let old_end = bytes.len();
    let new_end = old_end - range.len() + new_len;
    bytes.resize(old_end.max(new_end), 0);
    bytes.copy_within(range.end..old_end, range.start + new_len);
    bytes.truncate(new_end);
}

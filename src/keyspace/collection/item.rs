//! A field, a value or a member, and its packed form. That form is part of the log's format.
//!
//! | First byte | What follows |
//! |---|---|
//! | 0 to 127 | Text of that length |
//! | 128 to 239 | Nothing: it is the integer 0 to 111 |
//! | 240 to 247 | An integer of 1 to 8 bytes |
//! | 248, 249 | A length of 2 or 4 bytes, and that much text |
//!
//! Numbers are little-endian.

use bytes::{Buf, BufMut};

use crate::resp::parse_integer;

const SMALL_INTEGER: u8 = 128;
const INTEGER: u8 = 240;
const TEXT_16: u8 = 248;
const TEXT_32: u8 = 249;

/// Text that spells an integer in the usual way is always an `Integer`, so equal texts are equal items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Item<'a> {
    Integer(i64),
    Text(&'a [u8]),
}

/// A field with its value. A set's member is a field whose value is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub field: Item<'a>,
    pub value: Item<'a>,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn member(field: Item<'a>) -> Self {
        Self { field, value: Item::EMPTY }
    }

    /// Takes a packed field, and its value if it has one, off the front.
    #[inline]
    pub fn unpack(input: &mut &'a [u8], has_value: bool) -> Option<Self> {
        let field = Item::unpack(input)?;
        let value = if has_value { Item::unpack(input)? } else { Item::EMPTY };
        Some(Self { field, value })
    }

    #[inline]
    pub fn pack(self, has_value: bool, out: &mut Vec<u8>) {
        self.field.pack(out);
        if has_value {
            self.value.pack(out);
        }
    }

    #[inline]
    pub fn packed_len(self, has_value: bool) -> usize {
        self.field.packed_len() + if has_value { self.value.packed_len() } else { 0 }
    }
}

/// The fewest bytes that hold the number with its sign.
#[inline]
pub(super) fn width_of(number: i64) -> usize {
    (64 - (number ^ number >> 63).leading_zeros() as usize) / 8 + 1
}

impl<'a> Item<'a> {
    pub const EMPTY: Self = Self::Text(b"");

    /// The text must be shorter than 4 GiB.
    #[inline]
    pub fn of(text: &'a [u8]) -> Self {
        parse_integer(text).map_or(Self::Text(text), Self::Integer)
    }

    #[inline]
    pub fn with_text<T>(self, use_text: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Self::Integer(number) => use_text(itoa::Buffer::new().format(number).as_bytes()),
            Self::Text(text) => use_text(text),
        }
    }

    #[inline]
    pub fn packed_len(self) -> usize {
        match self {
            Self::Integer(0..112) => 1,
            Self::Integer(number) => 1 + width_of(number),
            Self::Text(text) => match text.len() {
                len @ ..128 => 1 + len,
                len @ ..0x1_0000 => 3 + len,
                len => 5 + len,
            },
        }
    }

    #[inline]
    pub fn pack(self, out: &mut impl BufMut) {
        match self {
            Self::Integer(number @ 0..112) => out.put_u8(SMALL_INTEGER + number as u8),
            Self::Integer(number) => {
                let width = width_of(number);
                out.put_u8(INTEGER + width as u8 - 1);
                out.put_int_le(number, width);
            }
            Self::Text(text) => {
                match text.len() as u64 {
                    len @ ..128 => out.put_u8(len as u8),
                    len @ ..0x1_0000 => out.put_uint_le(len << 8 | u64::from(TEXT_16), 3),
                    len => out.put_uint_le(len << 8 | u64::from(TEXT_32), 5),
                }
                out.put_slice(text);
            }
        }
    }

    /// Takes a packed item off the front. `None` if there is no whole one.
    #[inline]
    pub fn unpack(input: &mut &'a [u8]) -> Option<Self> {
        let len = match *input.split_off_first()? {
            len @ ..SMALL_INTEGER => len.into(),
            first @ SMALL_INTEGER..INTEGER => {
                return Some(Self::Integer((first - SMALL_INTEGER).into()));
            }
            first @ INTEGER..TEXT_16 => {
                let bytes = input.split_off(..usize::from(first - INTEGER) + 1)?;
                return Some(Self::Integer(signed(bytes)));
            }
            TEXT_16 => input.try_get_u16_le().ok()?.into(),
            TEXT_32 => input.try_get_u32_le().ok()? as usize,
            _ => return None,
        };
        input.split_off(..len).map(Self::Text)
    }
}

/// The integer in one to eight little-endian bytes.
#[inline]
pub fn signed(bytes: &[u8]) -> i64 {
    let at_top = bytes.iter().fold(0, |sum: u64, &byte| sum >> 8 | u64::from(byte) << 56);
    at_top as i64 >> (64 - 8 * bytes.len())
}

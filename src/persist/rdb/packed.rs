//! Reads the strings in which Redis packs small hashes and sets.

use super::{RdbError, Result};
use crate::keyspace::{Item, signed};

const END: u8 = 0xff;
const MALFORMED: RdbError = RdbError::Malformed("a packed hash or set is malformed");

#[derive(Clone, Copy)]
pub enum Packing {
    /// The integers' width and their count, of four bytes each, and the integers.
    Intset,
    /// Before Redis 7: ten bytes of header, entries that begin with the length of the one before, an end.
    Ziplist,
    /// Six bytes of header, entries that end with their own length, an end.
    Listpack,
}

pub struct Items<'a> {
    packing: Packing,
    /// Of an intset's integers.
    width: usize,
    rest: &'a [u8],
}

impl Packing {
    pub fn items(self, bytes: &[u8]) -> Result<Items<'_>> {
        self.open(bytes).ok_or(MALFORMED)
    }

    fn open(self, bytes: &[u8]) -> Option<Items<'_>> {
        let number_at = |at| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
        let first = number_at(0)?;
        let header_len = match self {
            Self::Intset => {
                let rest = bytes.get(8..)?;
                let is_whole = matches!(first, 2 | 4 | 8) && rest.len() == first * number_at(4)?;
                return is_whole.then_some(Items { packing: self, width: first, rest });
            }
            Self::Ziplist => 10,
            Self::Listpack => 6,
        };
        let rest = bytes.get(header_len..)?.strip_suffix(&[END])?;
        (first == bytes.len()).then_some(Items { packing: self, width: 0, rest })
    }
}

impl<'a> Items<'a> {
    /// `None` at the end.
    pub fn take(&mut self) -> Result<Option<Item<'a>>> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let item = match self.packing {
            Packing::Intset => self.integer(self.width),
            Packing::Ziplist => self.ziplist_entry(),
            Packing::Listpack => self.listpack_entry(),
        };
        item.map(Some).ok_or(MALFORMED)
    }

    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.rest.split_off(..N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn integer(&mut self, width: usize) -> Option<Item<'a>> {
        self.rest.split_off(..width).map(signed).map(Item::Integer)
    }

    fn text(&mut self, len: u32) -> Option<Item<'a>> {
        self.rest.split_off(..len as usize).map(Item::of)
    }

    fn ziplist_entry(&mut self) -> Option<Item<'a>> {
        if self.byte()? == 0xfe {
            self.bytes::<4>()?;
        }
        let len = match self.byte()? {
            first @ ..0x40 => first.into(),
            first @ 0x40..0x80 => u16::from_be_bytes([first - 0x40, self.byte()?]).into(),
            0x80 => u32::from_be_bytes(self.bytes()?),
            0xc0 => return self.integer(2),
            0xd0 => return self.integer(4),
            0xe0 => return self.integer(8),
            0xf0 => return self.integer(3),
            0xfe => return self.integer(1),
            first @ 0xf1..0xfe => return Some(Item::Integer((first - 0xf1).into())),
            _ => return None,
        };
        self.text(len)
    }

    fn listpack_entry(&mut self) -> Option<Item<'a>> {
        let before = self.rest.len();
        let item = match self.byte()? {
            first @ ..0x80 => Item::Integer(first.into()),
            first @ 0x80..0xc0 => self.text((first - 0x80).into())?,
            // Thirteen bits with a sign.
            first @ 0xc0..0xe0 => {
                Item::Integer((i16::from_be_bytes([first, self.byte()?]) << 3 >> 3).into())
            }
            first @ 0xe0..0xf0 => {
                let len = u16::from_be_bytes([first - 0xe0, self.byte()?]);
                self.text(len.into())?
            }
            0xf0 => {
                let len = u32::from_le_bytes(self.bytes()?);
                self.text(len)?
            }
            0xf1 => self.integer(2)?,
            0xf2 => self.integer(3)?,
            0xf3 => self.integer(4)?,
            0xf4 => self.integer(8)?,
            _ => return None,
        };
        self.skip_length_of_entry(before - self.rest.len())?;
        Some(item)
    }

    /// It has seven bits in each byte, the highest first, and perhaps a zero before them.
    fn skip_length_of_entry(&mut self, len: usize) -> Option<()> {
        let mut stated = 0;
        for _ in 0..5 {
            stated = stated << 7 | usize::from(self.byte()? & 0x7f);
            if stated == len {
                return Some(());
            }
        }
        None
    }
}

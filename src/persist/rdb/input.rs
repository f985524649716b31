//! Reads RDB's lengths, strings and module fields. No length is believed beyond the input's own.

use std::io::{BufRead, Read};

use super::output::PIECE_BYTES;
use super::{RdbError, Result, field};
use crate::filter::{Array, FilterError};
use crate::keyspace::Bitmap;

/// Three bytes of LZF give at most 264.
const MAX_LZF_RATIO: u64 = 88;

pub struct Input<R> {
    source: R,
    left: u64,
}

/// What follows a string's first bytes.
enum Text {
    Plain(u64),
    Integer(i64),
    Compressed { stored: u64, len: u64 },
}

impl<R: BufRead> Input<R> {
    pub fn new(source: R, len: u64) -> Self {
        Self { source, left: len }
    }

    pub fn left(&self) -> u64 {
        self.left
    }

    fn claim(&mut self, bytes: u64) -> Result<usize> {
        self.left = self.left.checked_sub(bytes).ok_or(RdbError::Malformed("it ends too early"))?;
        Ok(bytes as usize)
    }

    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.claim(N as u64)?;
        self.source.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.bytes::<1>()?[0])
    }

    /// Hands the next `len` bytes to `visit`, in pieces.
    fn stream(&mut self, len: u64, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let mut missing = self.claim(len)?;
        while missing > 0 {
            let buffered = self.source.fill_buf()?;
            let piece = buffered.len().min(missing);
            if piece == 0 {
                return Err(RdbError::Malformed("it ends too early"));
            }
            visit(&buffered[..piece]);
            self.source.consume(piece);
            missing -= piece;
        }
        Ok(())
    }

    pub fn skip(&mut self, len: u64) -> Result<()> {
        self.stream(len, |_| {})
    }

    fn length_after(&mut self, first: u8) -> Result<u64> {
        Ok(match first {
            ..0x40 => first.into(),
            0x40..0x80 => u64::from(first - 0x40) << 8 | u64::from(self.byte()?),
            0x80 => u32::from_be_bytes(self.bytes()?).into(),
            0x81 => u64::from_be_bytes(self.bytes()?),
            _ => return Err(RdbError::Malformed("a length is malformed")),
        })
    }

    pub fn length(&mut self) -> Result<u64> {
        let first = self.byte()?;
        self.length_after(first)
    }

    fn text(&mut self) -> Result<Text> {
        let text = match self.byte()? {
            0xc0 => Text::Integer(i8::from_le_bytes(self.bytes()?).into()),
            0xc1 => Text::Integer(i16::from_le_bytes(self.bytes()?).into()),
            0xc2 => Text::Integer(i32::from_le_bytes(self.bytes()?).into()),
            0xc3 => Text::Compressed { stored: self.length()?, len: self.length()? },
            first => Text::Plain(self.length_after(first)?),
        };
        match text {
            Text::Plain(stored) | Text::Compressed { stored, .. } if stored > self.left => {
                Err(RdbError::Malformed("it ends too early"))
            }
            Text::Compressed { stored, len } if len > stored * MAX_LZF_RATIO => {
                Err(RdbError::Malformed("a compressed string is malformed"))
            }
            // The LZF decoder counts in 32 bits.
            Text::Compressed { len, .. } if len > i32::MAX as u64 => Err(RdbError::Malformed(
                "a compressed string is over 2 GiB; set rdbcompression to no in Redis",
            )),
            _ => Ok(text),
        }
    }

    fn expand(&mut self, text: Text, out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        match text {
            Text::Integer(number) => {
                out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes())
            }
            Text::Plain(len) => {
                out.try_reserve(len as usize).map_err(|_| FilterError::NoMemory(len as usize))?;
                self.stream(len, |piece| out.extend_from_slice(piece))?;
            }
            Text::Compressed { stored, len } => {
                self.claim(stored)?;
                self.source.by_ref().take(stored).read_to_end(out)?;
                // The decoder would abort if its own allocation failed.
                Vec::<u8>::new()
                    .try_reserve_exact(len as usize)
                    .map_err(|_| FilterError::NoMemory(len as usize))?;
                let expanded = lzf::decompress(out, len as usize)
                    .ok()
                    .filter(|bytes| bytes.len() as u64 == len);
                *out = expanded.ok_or(RdbError::Malformed("a compressed string is malformed"))?;
            }
        }
        Ok(())
    }

    /// Replaces the contents of `out`.
    pub fn string(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let text = self.text()?;
        self.expand(text, out)
    }

    /// A string, straight into a bitmap's pages.
    pub fn bitmap(&mut self) -> Result<Bitmap> {
        let text = self.text()?;
        let mut bytes = Vec::new();
        let Text::Plain(mut left) = text else {
            self.expand(text, &mut bytes)?;
            return Ok(Bitmap::of(&bytes)?);
        };
        let mut bitmap = Bitmap::default();
        while left > 0 {
            let piece = left.min(PIECE_BYTES as u64);
            self.expand(Text::Plain(piece), &mut bytes)?;
            bitmap.append(&bytes)?;
            left -= piece;
        }
        Ok(bitmap)
    }

    /// Returns about how long the string is.
    pub fn skip_string(&mut self) -> Result<u64> {
        match self.text()? {
            Text::Integer(_) => Ok(11),
            Text::Plain(len) => self.skip(len).map(|()| len),
            Text::Compressed { stored, len } => self.skip(stored).map(|()| len),
        }
    }

    fn tag(&mut self, tag: u64) -> Result<()> {
        if self.length()? == tag {
            Ok(())
        } else {
            Err(RdbError::Malformed("a filter has a field of the wrong type"))
        }
    }

    pub fn unsigned_field<T: TryFrom<u64>>(&mut self) -> Result<T> {
        self.tag(field::UNSIGNED)?;
        Ok(self.length()?.try_into().map_err(|_| FilterError::Malformed)?)
    }

    pub fn double_field(&mut self) -> Result<f64> {
        self.tag(field::DOUBLE)?;
        Ok(f64::from_le_bytes(self.bytes()?))
    }

    pub fn string_field(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.tag(field::STRING)?;
        self.string(&mut bytes)?;
        Ok(bytes)
    }

    /// A string field as an array of its own, with its length.
    pub fn array_field(&mut self) -> Result<(Array, usize)> {
        self.tag(field::STRING)?;
        let text = self.text()?;
        let mut bytes = Vec::new();
        if let Text::Plain(len) = text {
            let mut array = Array::zeroed(len as usize)?;
            self.copy_into(&mut array, 0, len)?;
            return Ok((array, len as usize));
        }
        self.expand(text, &mut bytes)?;
        let mut array = Array::zeroed(bytes.len())?;
        array.write(0, &bytes);
        Ok((array, bytes.len()))
    }

    /// A string field of `len` bytes of `array`, or an empty one if those are all zero.
    pub fn piece_field(&mut self, array: &mut Array, offset: usize, len: usize) -> Result<()> {
        self.tag(field::STRING)?;
        match self.length()? {
            0 => Ok(()),
            stored if stored == len as u64 => self.copy_into(array, offset, stored),
            _ => Err(FilterError::Malformed.into()),
        }
    }

    fn copy_into(&mut self, array: &mut Array, mut offset: usize, len: u64) -> Result<()> {
        self.stream(len, |piece| {
            array.write(offset, piece);
            offset += piece.len();
        })
    }

    pub fn end_of_fields(&mut self) -> Result<()> {
        self.tag(field::END)
    }

    /// Skips the rest of a module's value, and returns the length of its strings.
    pub fn skip_fields(&mut self) -> Result<u64> {
        let mut bytes = 0;
        loop {
            match self.length()? {
                field::END => return Ok(bytes),
                field::SIGNED | field::UNSIGNED => drop(self.length()?),
                field::FLOAT => self.skip(4)?,
                field::DOUBLE => self.skip(8)?,
                field::STRING => bytes += self.skip_string()?,
                _ => {
                    return Err(RdbError::Malformed(
                        "a module's value has a field of unknown type",
                    ));
                }
            }
        }
    }
}

//! Writes RDB's lengths, strings and module fields.

use std::io;

use bytes::BufMut;

use super::field;
use crate::filter::{View, is_all_zero};
use crate::keyspace::Bitmap;

/// Small enough to stay in the cache between being copied, checksummed and written.
pub const PIECE_BYTES: usize = 256 << 10;

type Drain<'a> = &'a mut dyn FnMut(&[u8]) -> io::Result<()>;

#[derive(Default)]
pub struct Output<'a> {
    pub buffer: Vec<u8>,
    /// Takes the buffer whenever that has filled. Without one, everything stays in the buffer.
    pub drain: Option<Drain<'a>>,
}

impl Output<'_> {
    pub fn drain_from(&mut self, bytes: usize) -> io::Result<()> {
        if let Some(drain) = &mut self.drain
            && self.buffer.len() >= bytes
        {
            drain(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    pub fn length(&mut self, length: u64) {
        match length {
            ..0x40 => self.buffer.push(length as u8),
            0x40..0x4000 => self.buffer.put_u16(0x4000 | length as u16),
            0x4000..=0xffff_ffff => self.buffer.put_uint(0x80 << 32 | length, 5),
            _ => {
                self.buffer.push(0x81);
                self.buffer.put_u64(length);
            }
        }
    }

    pub fn string(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length(bytes.len() as u64);
        bytes.chunks(PIECE_BYTES).try_for_each(|piece| {
            self.buffer.extend_from_slice(piece);
            self.drain_from(PIECE_BYTES)
        })
    }

    /// As a string.
    pub fn bitmap(&mut self, bitmap: Bitmap) -> io::Result<()> {
        self.length(bitmap.size() as u64);
        bitmap.drain(|page| {
            self.buffer.extend_from_slice(page);
            self.drain_from(PIECE_BYTES)
        })
    }

    pub fn unsigned_fields<const N: usize>(&mut self, numbers: [u64; N]) {
        for number in numbers {
            self.length(field::UNSIGNED);
            self.length(number);
        }
    }

    pub fn double_field(&mut self, number: f64) {
        self.length(field::DOUBLE);
        self.buffer.put_f64_le(number);
    }

    pub fn string_field(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length(field::STRING);
        self.string(bytes)
    }

    /// A whole array as one string field.
    pub fn array_field(&mut self, mut array: View) -> io::Result<()> {
        self.length(field::STRING);
        self.length(array.remaining() as u64);
        while array.read_next(PIECE_BYTES, &mut self.buffer) > 0 {
            self.drain_from(PIECE_BYTES)?;
        }
        Ok(())
    }

    /// An array as a string field for each piece, which is empty if the piece is all zeros.
    pub fn piece_fields(&mut self, mut array: View) -> io::Result<()> {
        while array.remaining() > 0 {
            self.length(field::STRING);
            let field_start = self.buffer.len();
            self.length(array.remaining().min(PIECE_BYTES) as u64);
            let data_start = self.buffer.len();
            array.read_next(PIECE_BYTES, &mut self.buffer);
            if is_all_zero(&self.buffer[data_start..]) {
                self.buffer.truncate(field_start);
                self.length(0);
            }
            self.drain_from(PIECE_BYTES)?;
        }
        Ok(())
    }
}

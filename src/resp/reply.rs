//! Writes replies straight into the output buffer, in RESP2 or RESP3.

use std::fmt::Display;
use std::io::Write;

/// A connection's output.
#[derive(Debug)]
pub struct Reply {
    pub buffer: Vec<u8>,
    pub resp3: bool,
    /// A string that would take `buffer` past this is dropped and sets `overflowed`.
    pub limit: usize,
    pub overflowed: bool,
}

impl Default for Reply {
    fn default() -> Self {
        Self { buffer: Vec::new(), resp3: false, limit: usize::MAX, overflowed: false }
    }
}

impl Reply {
    #[inline]
    fn raw(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    #[inline]
    fn numbered(&mut self, marker: u8, number: impl itoa::Integer + TryInto<u8> + Copy) {
        match number.try_into() {
            Ok(small @ ..10) => self.raw(&[marker, b'0' + small, b'\r', b'\n']),
            Ok(small @ ..100) => {
                self.raw(&[marker, b'0' + small / 10, b'0' + small % 10, b'\r', b'\n'])
            }
            _ => {
                self.buffer.push(marker);
                self.raw(itoa::Buffer::new().format(number).as_bytes());
                self.raw(b"\r\n");
            }
        }
    }

    /// Line breaks in the text become spaces, so that it cannot pose as a further reply.
    fn line(&mut self, marker: u8, text: impl Display) {
        if self.has_room_for(0) {
            self.buffer.push(marker);
            let start = self.buffer.len();
            let _ = write!(self.buffer, "{text}");
            self.buffer[start..]
                .iter_mut()
                .filter(|byte| b"\r\n".contains(byte))
                .for_each(|byte| *byte = b' ');
            self.raw(b"\r\n");
        }
    }

    #[inline]
    fn has_room_for(&mut self, bytes: usize) -> bool {
        let has_room =
            self.buffer.len() + bytes <= self.limit && self.buffer.try_reserve(bytes + 32).is_ok();
        self.overflowed |= !has_room;
        has_room
    }

    #[inline]
    pub fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    pub fn status(&mut self, text: impl Display) {
        self.line(b'+', text);
    }

    pub fn error(&mut self, text: impl Display) {
        self.line(b'-', text);
    }

    #[inline]
    pub fn integer(&mut self, number: impl itoa::Integer + TryInto<u8> + Copy) {
        self.numbered(b':', number);
    }

    #[inline]
    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        if self.has_room_for(bytes.len()) {
            self.numbered(b'$', bytes.len());
            self.raw(bytes);
            self.raw(b"\r\n");
        }
    }

    /// One string, of pieces that have `len` bytes in all.
    pub fn bulk_of_pieces(&mut self, len: usize, pieces: impl Iterator<Item: AsRef<[u8]>>) {
        if self.has_room_for(len) {
            self.numbered(b'$', len);
            pieces.for_each(|piece| self.raw(piece.as_ref()));
            self.raw(b"\r\n");
        }
    }

    #[inline]
    pub fn bulk_or_null(&mut self, bytes: Option<impl AsRef<[u8]>>) {
        match bytes {
            Some(bytes) => self.bulk(bytes),
            None => self.null(),
        }
    }

    /// Text for people to read, which `redis-cli` prints without quoting.
    pub fn text(&mut self, text: &str) {
        if !self.resp3 {
            self.bulk(text);
        } else if self.has_room_for(text.len()) {
            let _ = write!(self.buffer, "={}\r\ntxt:{text}\r\n", text.len() + 4);
        }
    }

    pub fn big_number(&mut self, digits: &[u8]) {
        if self.resp3 { self.line(b'(', digits.escape_ascii()) } else { self.bulk(digits) }
    }

    pub fn double(&mut self, number: f64) {
        if self.resp3 { self.line(b',', number) } else { self.bulk(number.to_string()) }
    }

    #[inline]
    pub fn null(&mut self) {
        self.raw(if self.resp3 { b"_\r\n" } else { b"$-1\r\n" });
    }

    pub fn null_array(&mut self) {
        self.raw(if self.resp3 { b"_\r\n" } else { b"*-1\r\n" });
    }

    #[inline]
    pub fn boolean(&mut self, value: bool) {
        self.booleans(value.into(), 1);
    }

    /// One boolean for each of the low `count` bits of `mask`.
    #[inline]
    pub fn booleans(&mut self, mask: u64, count: usize) {
        self.bits(
            mask,
            count,
            if self.resp3 { [*b"#f\r\n", *b"#t\r\n"] } else { [*b":0\r\n", *b":1\r\n"] },
        );
    }

    /// The integer 0 or 1 for each of the low `count` bits of `mask`.
    pub fn zeros_and_ones(&mut self, mask: u64, count: usize) {
        self.bits(mask, count, [*b":0\r\n", *b":1\r\n"]);
    }

    #[inline]
    fn bits(&mut self, mask: u64, count: usize, forms: [[u8; 4]; 2]) {
        if count == 1 {
            return self.buffer.extend_from_slice(&forms[(mask & 1) as usize]);
        }
        let pairs = [0, 1, 2, 3].map(|bits| [forms[bits & 1], forms[bits >> 1]]);
        let mut replies = [pairs[0]; 32];
        for (at, pair) in replies.iter_mut().enumerate() {
            *pair = pairs[(mask >> (2 * at) & 3) as usize];
        }
        self.buffer.extend_from_slice(replies.as_flattened()[..count].as_flattened());
    }

    #[inline]
    pub fn array(&mut self, len: usize) {
        self.numbered(b'*', len);
    }

    pub fn bulks(
        &mut self,
        items: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>,
    ) {
        let items = items.into_iter();
        self.array(items.len());
        items.for_each(|item| self.bulk(item));
    }

    /// Writes something before what has been written from `start` on.
    pub fn insert_at(&mut self, start: usize, write: impl FnOnce(&mut Self)) {
        let end = self.buffer.len();
        write(self);
        let inserted = self.buffer.len() - end;
        self.buffer[start..].rotate_right(inserted);
    }

    pub fn map(&mut self, pairs: usize) {
        if self.resp3 { self.numbered(b'%', pairs) } else { self.array(pairs * 2) }
    }

    pub fn set(&mut self, len: usize) {
        self.numbered(if self.resp3 { b'~' } else { b'*' }, len);
    }

    pub fn push(&mut self, len: usize) {
        self.numbered(if self.resp3 { b'>' } else { b'*' }, len);
    }
}

//! A filter as bytes: a header, then the body, which is its arrays joined, oldest first.

use bytes::{Buf, BufMut};

use super::array::{Array, View};
use super::redis::{BloomHeader, CuckooHeader};
use super::{Blueprint, Filter, FilterError, Structure, tag};

/// A filter as it was at one moment, to be read while the filter goes on being written.
///
/// The arrays of a Bloom filter or window may also show later adds. That is harmless, as those
/// only turn bits on, and it spares the memory of a copy.
pub struct Image {
    /// What [`Blueprint::decode`] reads.
    pub header: Vec<u8>,
    /// Oldest first.
    pub arrays: Vec<View>,
    /// The oldest version of the format that has such a header.
    pub version: u64,
}

/// The header of a filter in one of RedisBloom's layouts.
pub enum RedisHeader {
    /// Of a Bloom filter.
    Bloom(BloomHeader),
    /// Of a cuckoo filter.
    Cuckoo(CuckooHeader),
}

impl Image {
    /// The header in RedisBloom's terms, if the filter has one of its layouts.
    pub fn redis_header(&self) -> Option<RedisHeader> {
        let input = &mut self.header.as_slice();
        match input.try_get_u8().ok()? {
            tag::REDIS_BLOOM => BloomHeader::decode(input).ok().map(RedisHeader::Bloom),
            tag::REDIS_CUCKOO => CuckooHeader::decode(input).ok().map(RedisHeader::Cuckoo),
            _ => None,
        }
    }
}

/// Why a chunk does not belong in a filter's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misplaced {
    /// It starts past the body's end.
    Outside,
    /// It runs past the end of the array that it starts in.
    TooLong,
}

impl Filter {
    /// Appends everything but the body to `out`.
    pub fn encode_header(&self, out: &mut Vec<u8>) {
        out.put_u8(self.class().0);
        self.inner().encode(out);
    }

    /// The filter's header alone.
    pub fn header(&self) -> Vec<u8> {
        let mut header = Vec::with_capacity(64);
        self.encode_header(&mut header);
        header
    }

    /// Captures the filter. If it may be written before the image is read to its end, pass
    /// `written_meanwhile`; only one such image of a filter may exist at a time.
    pub fn image(&self, written_meanwhile: bool) -> Image {
        let exact = written_meanwhile && self.can_remove();
        let mut arrays = Vec::new();
        self.inner().arrays(&mut |array, len| arrays.push(array.view(len, exact)));
        let version = match &self.0 {
            Structure::Counting(counting) if counting.has_waiting_deletes() => 2,
            Structure::Window(window) if window.is_undated => 2,
            _ => 1,
        };
        Image { header: self.header(), arrays, version }
    }

    /// The memory that [`detach_images`](Self::detach_images) would allocate.
    pub fn bytes_shared_with_images(&self) -> usize {
        let mut bytes = 0;
        if !self.can_remove() {
            self.inner().arrays(&mut |array, len| bytes += if array.is_viewed() { len } else { 0 });
        }
        bytes
    }

    /// Moves the filter to fresh memory, so that no [`Image`] shows what is added from now on.
    pub fn detach_images(&mut self) -> Result<(), FilterError> {
        if !self.can_remove() {
            for (_, array) in self.inner_mut().arrays_mut() {
                if array.is_viewed() {
                    *array = array.duplicate()?;
                }
            }
        }
        Ok(())
    }

    /// An independent filter with the same contents.
    pub fn duplicate(&self) -> Result<Self, FilterError> {
        let mut originals = Vec::new();
        self.inner().arrays(&mut |array, _| originals.push(array));
        let mut originals = originals.into_iter();
        Blueprint::decode(&self.header())?
            .build_with(|_| originals.next().ok_or(FilterError::Malformed)?.duplicate())
    }

    /// The filter as it was when it was new.
    pub fn blank(&self) -> Result<Blueprint, FilterError> {
        let mut blueprint = Blueprint::decode(&self.header())?;
        blueprint.0.inner_mut().reset();
        Ok(blueprint)
    }

    /// The length of each array in the body.
    pub fn array_lengths(&self) -> Vec<usize> {
        let mut lengths = Vec::new();
        self.inner().arrays(&mut |_, len| lengths.push(len));
        lengths
    }

    /// Appends the body from `offset` to the end of that array, but at most `most` bytes.
    pub fn read_body(&self, offset: usize, most: usize, out: &mut Vec<u8>) {
        let mut start = 0;
        self.inner().arrays(&mut |array, len| {
            if (start..start + len).contains(&offset) {
                array.words().read(offset - start, most.min(start + len - offset), out);
            }
            start += len;
        });
    }

    /// The array, and the offset in it, of `len` bytes at `offset` in the body.
    pub fn locate(&self, mut offset: usize, len: usize) -> Result<(usize, usize), Misplaced> {
        for (index, array_len) in self.array_lengths().into_iter().enumerate() {
            match offset.checked_sub(array_len) {
                Some(rest) => offset = rest,
                None if len > array_len - offset => return Err(Misplaced::TooLong),
                None => return Ok((index, offset)),
            }
        }
        Err(Misplaced::Outside)
    }

    /// Overwrites part of one array of the body.
    pub fn write_body(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Misplaced> {
        let (index, offset) = self.locate(offset, bytes.len())?;
        let array: &mut Array = self.inner_mut().arrays_mut().swap_remove(index).1;
        array.write(offset, bytes);
        Ok(())
    }
}

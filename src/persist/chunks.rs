//! The chunks of `SCANDUMP` and `LOADCHUNK` for native filters.
//!
//! ```text
//! | "BLOOMGT" | version: 1 byte | dump id: 8 | offset in the body: 8 | data | CRC-64: 8 |
//! ```
//!
//! The first chunk has the filter's header as its data, and an offset of all ones, or one less if
//! the filter has refused an item. The body then comes from its end to its start, so the layers
//! that the filter gains meanwhile stay out of it.
//! An iterator holds the dump's id and the number of chunks to come, and stays below 2^53.

use super::rdb::crc64;
use crate::filter::Filter;
use crate::keyspace::StoredFilter;

const MAGIC: &[u8; 7] = b"BLOOMGT";
const VERSION: u8 = 1;
const HEADER_OFFSET: u64 = u64::MAX;
const LACKING_HEADER_OFFSET: u64 = u64::MAX - 1;
const CHUNK_BYTES: usize = 4 << 20;
const COUNT_BITS: u32 = 22;

/// Never 0, so that no iterator is one of Redis's, and Redis refuses our chunks.
pub fn dump_id(stamp: u32) -> u64 {
    u64::from(stamp >> 1) % (1 << 30) + (1 << 30)
}

/// The offsets of the body's chunks.
fn offsets(filter: &Filter) -> impl Iterator<Item = usize> {
    let ranges = filter.array_lengths().into_iter().scan(0, |end, len| {
        *end += len;
        Some(*end - len..*end)
    });
    ranges.flat_map(|range| range.step_by(CHUNK_BYTES))
}

/// What a call to `SCANDUMP` gives.
pub enum Step {
    Chunk {
        iterator: u64,
        bytes: Vec<u8>,
    },
    End,
    /// The iterator is not from a dump of the filter as it now is.
    Stale,
}

pub fn next_chunk(stored: &StoredFilter, dump_id: u64, iterator: u64) -> Step {
    let filter = stored.filter();
    let header_offset = if stored.lacks_items() { LACKING_HEADER_OFFSET } else { HEADER_OFFSET };
    let (left, offset) = match (iterator % (1 << COUNT_BITS)).checked_sub(1) {
        _ if iterator == 0 => (offsets(filter).count() as u64, None),
        _ if iterator >> COUNT_BITS != dump_id => return Step::Stale,
        None => return Step::End,
        Some(left) => match offsets(filter).nth(left as usize) {
            None => return Step::Stale,
            offset => (left, offset),
        },
    };
    let mut bytes = [&MAGIC[..], &[VERSION], &dump_id.to_le_bytes()].concat();
    bytes.extend(offset.map_or(header_offset, |offset| offset as u64).to_le_bytes());
    match offset {
        Some(offset) => filter.read_body(offset, CHUNK_BYTES, &mut bytes),
        None => filter.encode_header(&mut bytes),
    }
    bytes.extend(crc64(&bytes).to_le_bytes());
    Step::Chunk { iterator: dump_id << COUNT_BITS | left, bytes }
}

pub struct Chunk<'a> {
    pub dump_id: u64,
    /// `None` for the header.
    pub offset: Option<u64>,
    /// Whether it is the header of a filter that has refused an item.
    pub lacks_items: bool,
    pub data: &'a [u8],
}

impl<'a> Chunk<'a> {
    pub fn is_native(bytes: &[u8]) -> bool {
        bytes.starts_with(MAGIC)
    }

    /// `None` if it is damaged or of a later version.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (checked, checksum) = bytes.split_last_chunk()?;
        let rest = checked.strip_prefix(MAGIC)?.strip_prefix(&[VERSION])?;
        let (dump_id, rest) = rest.split_first_chunk()?;
        let (offset, data) = rest.split_first_chunk()?;
        let offset = u64::from_le_bytes(*offset);
        (crc64(checked) == u64::from_le_bytes(*checksum)).then_some(Self {
            dump_id: u64::from_le_bytes(*dump_id),
            offset: (offset < LACKING_HEADER_OFFSET).then_some(offset),
            lacks_items: offset == LACKING_HEADER_OFFSET,
            data,
        })
    }
}

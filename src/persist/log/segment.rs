//! One file of the log: a header, then a stretch of the change stream.
//!
//! ```text
//! | header | records | seal | zeros |
//!
//! header: | "BLOOMLOG" | version: 8 | lineage: 8 | start: 8 | CRC-64: 8 | synced: 8 | CRC-64: 8 |
//! seal:   | synced: 8 | check of it, the seal's position and the lineage: 8 |
//! ```
//!
//! `synced` says that the stream was on disk up to that position. After a power cut it tells
//! damage, which must not pass unnoticed, from writes that were never promised. Each write ends with
//! a seal, which costs no further page, and the next write covers it. A power cut may take the seal
//! too, so the header is brought up to date about once a second.
//!
//! The zeros are written in advance. A sync that need not record a new length takes half the time.
//!
//! Version 1 has neither seals nor zeros, and is read the same way.

use std::io;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::file::{BLOCK, LogFile};
use crate::persist::rdb::crc64;

const MAGIC: u64 = u64::from_le_bytes(*b"BLOOMLOG");
const VERSION: u64 = 2;
pub const HEADER_LEN: u64 = 56;
const SYNCED_OFFSET: u64 = 40;
pub const SEAL_LEN: usize = 16;

const LEAST_PREPARED: u64 = 8 << 10;
/// The next sync has to write them, so this bounds its delay.
const MOST_PREPARED: u64 = 1 << 20;
/// Zeros that serve fewer syncs than this cost more than they save.
const LEAST_SYNCS_SERVED: u64 = 8;

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub lineage: u64,
    /// The position of its first record.
    pub start: u64,
    pub synced: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadHeader {
    Damaged,
    Newer,
}

fn checked(numbers: &[u64]) -> Vec<u8> {
    let mut bytes: Vec<u8> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
    bytes.extend(crc64(&bytes).to_le_bytes());
    bytes
}

fn seal_check(lineage: u64, position: u64, synced: u64) -> u64 {
    xxh3_64_with_seed([position.to_le_bytes(), synced.to_le_bytes()].as_flattened(), lineage)
}

/// If `bytes`, which lie at `position`, begin with a seal: how far it says the stream was synced.
pub fn read_seal(lineage: u64, position: u64, bytes: &[u8]) -> Option<u64> {
    let (synced, rest) = bytes.split_first_chunk()?;
    let synced = u64::from_le_bytes(*synced);
    let check = u64::from_le_bytes(*rest.first_chunk()?);
    (synced <= position && check == seal_check(lineage, position, synced)).then_some(synced)
}

impl Header {
    pub fn decode(bytes: &[u8]) -> Result<Self, BadHeader> {
        let numbers: Vec<u64> =
            bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        let [MAGIC, version, lineage, start @ ..0x4000_0000_0000_0000, check, synced, synced_check] =
            numbers[..]
        else {
            return Err(BadHeader::Damaged);
        };
        if crc64(&bytes[..32]) != check {
            return Err(BadHeader::Damaged);
        }
        if !(1..=VERSION).contains(&version) {
            return Err(BadHeader::Newer);
        }
        // A power cut may have torn the latest rewrite.
        let synced = if crc64(&synced.to_le_bytes()) == synced_check { synced } else { start };
        Ok(Self { lineage, start, synced })
    }
}

pub struct Segment {
    pub number: u64,
    pub start: u64,
    lineage: u64,
    pub file: Box<dyn LogFile>,
    /// Of the file. Held for each write, so that zeros never land on records.
    len: Mutex<u64>,
    /// A sync has failed. The next may succeed, but without the pages that this one lost.
    pub has_failed: AtomicBool,
}

impl Segment {
    /// Writes the header to an empty file.
    pub fn begin(
        number: u64,
        lineage: u64,
        start: u64,
        file: Box<dyn LogFile>,
    ) -> io::Result<Self> {
        file.write_at(
            &[checked(&[MAGIC, VERSION, lineage, start]), checked(&[start])].concat(),
            0,
        )?;
        Ok(Self {
            number,
            start,
            lineage,
            file,
            len: Mutex::new(HEADER_LEN),
            has_failed: false.into(),
        })
    }

    fn offset_of(&self, position: u64) -> u64 {
        HEADER_LEN + position - self.start
    }

    /// The buffer is borrowed for the seal, so that one call writes both, and is left as it was.
    pub fn write_records(
        &self,
        position: u64,
        records: &mut Vec<u8>,
        synced: u64,
        is_synced_next: bool,
    ) -> io::Result<()> {
        let records_len = records.len();
        let check = seal_check(self.lineage, position + records_len as u64, synced);
        records.extend_from_slice([synced.to_le_bytes(), check.to_le_bytes()].as_flattened());
        let offset = self.offset_of(position);
        let mut len = self.len.lock();
        let outcome = if is_synced_next {
            self.file.write_uncached_at(records, offset)
        } else {
            self.file.write_at(records, offset)
        };
        if outcome.is_ok() {
            *len = (*len).max(offset + records.len() as u64);
        }
        records.truncate(records_len);
        outcome
    }

    /// Adds zeros if the stream, now at `position`, is about to run out of them. The last sync took
    /// `batch` bytes. They grow with the segment, so a quiet server spends little disk on them.
    pub fn prepare(&self, position: u64, batch: u64) -> io::Result<()> {
        let used = self.offset_of(position);
        let least = batch * LEAST_SYNCS_SERVED;
        if least > MOST_PREPARED || *self.len.lock() > used + SEAL_LEN as u64 + 2 * batch {
            return Ok(());
        }
        let goal = used + (used / 8).max(least).clamp(LEAST_PREPARED, MOST_PREPARED);
        let mut len = self.len.lock();
        let [start, end] = [*len, goal].map(|offset| offset.next_multiple_of(BLOCK as u64));
        if start < end {
            self.file.write_zeros(start..end)?;
            *len = end;
        }
        Ok(())
    }

    pub fn mark_synced(&self, position: u64) -> io::Result<()> {
        self.file.write_at(&checked(&[position]), SYNCED_OFFSET)
    }
}

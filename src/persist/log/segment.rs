//! One file of the log: a header, then a stretch of the change stream.
//!
//! ```text
//! | "BLOOMLOG" | version: 8 | lineage: 8 | start: 8 | CRC-64: 8 | synced: 8 | CRC-64: 8 | records |
//! ```
//!
//! `synced` is rewritten as the log goes: the stream is known to be on disk up to that position.
//! After a power cut it tells damage, which stops start-up, from writes that were never promised.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicBool;

use crate::persist::rdb::crc64;

const MAGIC: u64 = u64::from_le_bytes(*b"BLOOMLOG");
const VERSION: u64 = 1;
pub const HEADER_LEN: u64 = 56;
const SYNCED_OFFSET: u64 = 40;

/// What the log needs of a file. Tests put a faulty disk behind it.
pub trait LogFile: Send + Sync {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;

    fn sync(&self) -> io::Result<()>;
}

impl LogFile for File {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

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
        if version != VERSION {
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
    pub file: Box<dyn LogFile>,
    /// A sync has failed. The next may succeed, but without the pages that this one lost.
    pub has_failed: AtomicBool,
}

impl Segment {
    pub fn write_header(&self, lineage: u64) -> io::Result<()> {
        self.file.write_at(
            &[checked(&[MAGIC, VERSION, lineage, self.start]), checked(&[self.start])].concat(),
            0,
        )
    }

    pub fn write_records(&self, position: u64, records: &[u8]) -> io::Result<()> {
        self.file.write_at(records, HEADER_LEN + position - self.start)
    }

    pub fn mark_synced(&self, position: u64) -> io::Result<()> {
        self.file.write_at(&checked(&[position]), SYNCED_OFFSET)
    }
}

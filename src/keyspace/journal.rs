//! The change stream: checksummed records, each an atomic group of changes.
//!
//! A position is a count of the stream's bytes. The log's files and a replica's link carry these
//! very bytes, and a replica's positions are its primary's.
//!
//! ```text
//! | length: 40 bits | check of length and position: 24 bits | check of payload: 32 bits | payload |
//! ```
//!
//! The length has its own check so that a reader can tell a record that was cut short from one
//! that is damaged. That check covers the position, so no user's data can pose as a record.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

pub const HEADER_LEN: usize = 12;
const LENGTH_BITS: u32 = 40;

#[inline]
fn checked_length(len: u64, position: u64) -> u64 {
    let mixed = (len ^ position.rotate_left(23) ^ 0x626c_6f6f_6d67_6174)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xd6e8_feb8_6659_fd93) >> LENGTH_BITS << LENGTH_BITS | len
}

/// What lies at some position of the stream.
#[derive(Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// Its payload. The record is [`HEADER_LEN`] bytes longer.
    Whole(&'a [u8]),
    /// The input ends before the record does, which has at least this many bytes.
    Incomplete(usize),
    Damaged,
}

impl<'a> Record<'a> {
    pub fn at(position: u64, input: &'a [u8]) -> Self {
        let Some((header, rest)) = input.split_first_chunk::<HEADER_LEN>() else {
            return Self::Incomplete(HEADER_LEN);
        };
        let mut header = header.as_slice();
        let length = bytes::Buf::get_u64_le(&mut header);
        let checksum = bytes::Buf::get_u32_le(&mut header);
        let len = length % (1 << LENGTH_BITS);
        if len == 0 || length != checked_length(len, position) {
            return Self::Damaged;
        }
        match rest.get(..len as usize) {
            None => Self::Incomplete(HEADER_LEN + len as usize),
            Some(payload) if xxh3_64(payload) as u32 == checksum => Self::Whole(payload),
            Some(_) => Self::Damaged,
        }
    }
}

/// The records that have been made and not yet taken by the log.
#[derive(Default)]
#[repr(align(64))]
pub struct Journal {
    pending: Mutex<Vec<u8>>,
    end: AtomicU64,
    records: AtomicU64,
}

impl Journal {
    #[inline]
    pub(super) fn append(&self, payload: &[u8]) {
        let checksum = xxh3_64(payload) as u32;
        let mut pending = self.pending.lock();
        let position = self.end();
        pending.reserve(HEADER_LEN + payload.len());
        pending.extend_from_slice(&checked_length(payload.len() as u64, position).to_le_bytes());
        pending.extend_from_slice(&checksum.to_le_bytes());
        pending.extend_from_slice(payload);
        self.records.store(self.records() + 1, Ordering::Relaxed);
        self.end.store(position + (HEADER_LEN + payload.len()) as u64, Ordering::Release);
    }

    /// Every change that a command can have seen lies before this position.
    #[inline]
    pub fn end(&self) -> u64 {
        self.end.load(Ordering::Acquire)
    }

    /// How many records this process has made.
    pub fn records(&self) -> u64 {
        self.records.load(Ordering::Relaxed)
    }

    /// Moves the pending records to the end of `into`.
    pub fn take(&self, into: &mut Vec<u8>) {
        let mut pending = self.pending.lock();
        if into.is_empty() { std::mem::swap(into, &mut pending) } else { into.append(&mut pending) }
    }

    /// Goes on from another position, after loading. Nothing may be writing.
    pub fn restart_at(&self, position: u64) {
        self.pending.lock().clear();
        self.end.store(position, Ordering::Release);
    }
}

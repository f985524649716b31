//! Replays one segment of the log, and says how it ends.

use std::io::{self, Read};

use super::segment::{SEAL_LEN, read_seal};
use crate::keyspace::journal::{HEADER_LEN, Record};
use crate::keyspace::{Keyspace, WriteError};

const READ_BYTES: u64 = 1 << 20;

/// What lies after the last record that was replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// At most a seal and zeros.
    Nothing,
    /// The start of a write, as a killed process leaves it.
    Torn,
    /// Bytes that are no record, and no record after them.
    Garbage,
    /// Damage, with whole records after it.
    Hole,
    /// A whole record that could not be applied.
    Refused(WriteError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Replayed {
    pub records: u64,
    pub position: u64,
    pub ending: Ending,
    /// How many bytes the ending has, without the zeros after it.
    pub ending_len: u64,
    /// A seal shows that the stream was on disk up to here.
    pub synced: u64,
}

/// Replays the `len` bytes of `records`, which begin at `position` of the stream of `lineage`.
pub fn replay(
    records: impl Read,
    len: u64,
    lineage: u64,
    position: u64,
    keyspace: &Keyspace,
) -> io::Result<Replayed> {
    let mut input = records.take(len);
    let mut buffer = Vec::new();
    let mut at = 0;
    let mut replayed =
        Replayed { records: 0, position, ending: Ending::Nothing, ending_len: 0, synced: 0 };
    loop {
        match Record::at(replayed.position, &buffer[at..]) {
            Record::Whole(payload) => {
                if let Err(error) = keyspace.replay(payload, false) {
                    return Ok(Replayed { ending: Ending::Refused(error), ..replayed });
                }
                at += HEADER_LEN + payload.len();
                replayed.position += (HEADER_LEN + payload.len()) as u64;
                replayed.records += 1;
            }
            Record::Incomplete(needed) if input.limit() > 0 => {
                buffer.drain(..std::mem::take(&mut at));
                let missing = (needed - buffer.len()) as u64;
                if input.by_ref().take(missing.max(READ_BYTES)).read_to_end(&mut buffer)? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            Record::Incomplete(_) | Record::Damaged => {
                input.read_to_end(&mut buffer)?;
                return Ok(with_ending(replayed, lineage, &buffer[at..]));
            }
        }
    }
}

/// `rest` is all that follows the last whole record.
fn with_ending(replayed: Replayed, lineage: u64, rest: &[u8]) -> Replayed {
    let position = replayed.position;
    let len = rest.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    let seal_at = |skip: usize| read_seal(lineage, position + skip as u64, &rest[skip..]);
    let is_record =
        |skip: usize| matches!(Record::at(position + skip as u64, &rest[skip..]), Record::Whole(_));
    let ending = if len == 0 || len <= SEAL_LEN && seal_at(0).is_some() {
        Ending::Nothing
    } else if len <= SEAL_LEN || matches!(Record::at(position, &rest[..len]), Record::Incomplete(_))
    {
        Ending::Torn
    } else if (1..len).any(is_record) {
        Ending::Hole
    } else {
        Ending::Garbage
    };
    let synced = (0..len).filter_map(seal_at).max().unwrap_or(0);
    Replayed { ending, ending_len: len as u64, synced, ..replayed }
}

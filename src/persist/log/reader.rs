//! Replays one segment of the log, and says how it ends.

use std::io::{self, Read};

use crate::keyspace::journal::{HEADER_LEN, Record};
use crate::keyspace::{Keyspace, WriteError};

const READ_BYTES: u64 = 1 << 20;

/// What lies after the last record that was replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Nothing,
    /// The start of a record, as a killed process leaves it.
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
}

/// Replays the `len` bytes of `records`, which begin at `position` of the stream.
pub fn replay(
    records: impl Read,
    len: u64,
    position: u64,
    keyspace: &Keyspace,
) -> io::Result<Replayed> {
    let mut input = records.take(len);
    let mut buffer = Vec::new();
    let mut at = 0;
    let mut replayed = Replayed { records: 0, position, ending: Ending::Nothing };
    replayed.ending = loop {
        match Record::at(replayed.position, &buffer[at..]) {
            Record::Whole(payload) => {
                if let Err(error) = keyspace.replay(payload, false) {
                    break Ending::Refused(error);
                }
                at += HEADER_LEN + payload.len();
                replayed.position += (HEADER_LEN + payload.len()) as u64;
                replayed.records += 1;
            }
            Record::Incomplete(needed) => {
                buffer.drain(..std::mem::take(&mut at));
                let missing = (needed - buffer.len()) as u64;
                if missing > input.limit() {
                    break if buffer.is_empty() && input.limit() == 0 {
                        Ending::Nothing
                    } else {
                        Ending::Torn
                    };
                }
                if input.by_ref().take(missing.max(READ_BYTES)).read_to_end(&mut buffer)? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            Record::Damaged => {
                input.read_to_end(&mut buffer)?;
                let rest = &buffer[at..];
                let is_record = |skip: usize| {
                    matches!(
                        Record::at(replayed.position + skip as u64, &rest[skip..]),
                        Record::Whole(_)
                    )
                };
                break if (1..rest.len()).any(is_record) { Ending::Hole } else { Ending::Garbage };
            }
        }
    };
    Ok(replayed)
}

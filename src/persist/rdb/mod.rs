//! Redis's RDB encoding. One codec serves snapshots, `DUMP` and `RESTORE`, import and full sync.
//!
//! A whole filter in one of RedisBloom's layouts is written as RedisBloom's own module type, so
//! Redis can load it. Any other filter is of our module type, which Redis refuses by name.

mod collection;
mod file;
mod filter;
mod foreign;
mod input;
mod output;
mod packed;
mod payload;
mod sketch;
mod value;

pub use file::{Contents, Origin, read_file, verify_checksum, write_file};
pub use payload::{Payload, dump};

use crate::filter::FilterError;

/// We use nothing newer, and this version opens in every Redis that has modules' types.
const WRITTEN_VERSION: u16 = 9;
/// That of Redis 8.8.
const NEWEST_VERSION: u16 = 14;
/// That of Valkey 9, which counts on from here. It encodes the types that it shares as Redis does.
const VALKEY_VERSION: u16 = 80;

fn is_readable(version: u16) -> bool {
    version <= NEWEST_VERSION || version == VALKEY_VERSION
}

const STRING: u8 = 0;
const MODULE: u8 = 7;

/// Marks a filter that has refused an item: before its key in a file, and after its value in a
/// payload. Redis skips it in both places, so a filter in its layout can still go back.
const LACKS_ITEMS_NOTE: &[u8] = b"bloomgate-lacks-items";

/// Marks a string that is a bitmap, in the same two places.
const BITMAP_NOTE: &[u8] = b"bloomgate-bitmap";

/// The tags of a module value's fields.
mod field {
    pub const END: u64 = 0;
    pub const SIGNED: u64 = 1;
    pub const UNSIGNED: u64 = 2;
    pub const FLOAT: u64 = 3;
    pub const DOUBLE: u64 = 4;
    pub const STRING: u64 = 5;
}

/// A module type's nine-character name and its encoding version.
#[derive(Clone, Copy, PartialEq, Eq)]
struct ModuleType {
    name: [u8; 9],
    version: u64,
}

/// The newest that we read. A filter is written in the oldest version that can hold it.
const NATIVE: ModuleType = ModuleType { name: *b"bloomgate", version: 2 };
const REDIS_BLOOM: ModuleType = ModuleType { name: *b"MBbloom--", version: 4 };
const REDIS_CUCKOO: ModuleType = ModuleType { name: *b"MBbloomCF", version: 4 };

impl ModuleType {
    const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

    const fn id(self) -> u64 {
        let mut id = 0;
        let mut at = 0;
        while at < self.name.len() {
            let mut index = 0;
            while Self::ALPHABET[index] != self.name[at] {
                index += 1;
            }
            id = id << 6 | index as u64;
            at += 1;
        }
        id << 10 | self.version
    }

    fn from_id(id: u64) -> Self {
        Self {
            name: std::array::from_fn(|at| Self::ALPHABET[(id >> (58 - 6 * at)) as usize % 64]),
            version: id % 1024,
        }
    }

    fn is_filter(self) -> bool {
        [NATIVE, REDIS_BLOOM, REDIS_CUCKOO].iter().any(|known| known.name == self.name)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RdbError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("its checksum does not match")]
    Checksum,
    #[error("{0}")]
    Malformed(&'static str),
    #[error("it is of version {0}, which is newer than this Bloomgate")]
    Version(u64),
    #[error("it has a record of type {0}, which this Bloomgate can neither read nor skip")]
    UnknownType(u8),
    #[error(transparent)]
    Filter(#[from] FilterError),
}

type Result<T, E = RdbError> = std::result::Result<T, E>;

pub fn crc64(bytes: &[u8]) -> u64 {
    crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Redis, bytes)
}

fn crc64_digest() -> crc_fast::Digest {
    crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc64Redis)
}

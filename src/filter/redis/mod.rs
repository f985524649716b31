//! RedisBloom's layouts, bit for bit, for filters that come from Redis or must go back to it.
//!
//! The headers here are the ones that `BF.SCANDUMP` and `CF.SCANDUMP` give in Redis.

pub(super) mod bloom;
pub(super) mod cuckoo;
pub(crate) mod murmur;

pub use bloom::{BloomHeader, LayerHeader};
pub use cuckoo::CuckooHeader;

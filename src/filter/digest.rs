//! Items are hashed once; everything after that, the log included, sees only the digest.

use bytemuck::{Pod, Zeroable};

use super::redis::murmur;

/// The 128-bit hash of an item under one filter's [`Hasher`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Digest([u8; 16]);

// SAFETY: a digest is an array of bytes and nothing else, so any bits are one. Deriving these would
// make every user of the library build a parser of Rust.
#[allow(unsafe_code)]
unsafe impl Zeroable for Digest {}
#[allow(unsafe_code)]
unsafe impl Pod for Digest {}

impl Digest {
    /// The low and the high 64 bits.
    #[inline]
    pub fn halves(self) -> (u64, u64) {
        let whole = u128::from_le_bytes(self.0);
        (whole as u64, (whole >> 64) as u64)
    }

    /// Word `index` of an endless stream of hash bits, each word depending on the whole digest.
    #[inline]
    pub(super) fn stream(self, index: u64) -> u64 {
        let (low, high) = self.halves();
        let product = u128::from(low.wrapping_add(index.wrapping_mul(0x9e37_79b9_7f4a_7c15)))
            * u128::from(high ^ index.wrapping_mul(0xd6e8_feb8_6659_fd93));
        (product >> 64) as u64 ^ product as u64
    }
}

/// Maps a uniform `word` to `0..range` without a division.
#[inline]
pub(super) fn reduce(word: u64, range: u64) -> u64 {
    ((u128::from(word) * u128::from(range)) >> 64) as u64
}

/// How a filter turns items into digests. Part of the file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hasher {
    /// XXH3-128 under a seed: every native layout.
    Seeded(u64),
    /// RedisBloom's Bloom filters.
    RedisBloom,
    /// RedisBloom's Bloom filters from before it had 64-bit hashes.
    RedisBloom32,
    /// RedisBloom's cuckoo filters.
    RedisCuckoo,
}

impl Hasher {
    /// Hashes one item.
    #[inline(always)]
    pub fn digest(self, item: &[u8]) -> Digest {
        Digest(u128::to_le_bytes(match self {
            // With the length known to be short, only that branch of XXH3 is inlined here.
            Self::Seeded(seed) if item.len() <= 16 => Self::xxh3(item, seed),
            _ => self.digest_any(item),
        }))
    }

    #[inline(always)]
    fn xxh3(item: &[u8], seed: u64) -> u128 {
        xxhash_rust::xxh3::xxh3_128_with_seed(item, seed)
    }

    /// A `u128` comes back in registers. A digest would pass through memory, and so would the
    /// inlined one beside it, in a way that stalls the processor.
    #[inline(never)]
    fn digest_any(self, item: &[u8]) -> u128 {
        let from_halves = |low: u64, high: u64| u128::from(high) << 64 | u128::from(low);
        match self {
            Self::Seeded(seed) => Self::xxh3(item, seed),
            Self::RedisBloom => {
                let first = murmur::hash64(item, murmur::MULTIPLIER_64);
                from_halves(first, murmur::hash64(item, first))
            }
            Self::RedisBloom32 => {
                let first = murmur::hash32(item, 0x9747_b28c);
                from_halves(first.into(), murmur::hash32(item, first).into())
            }
            Self::RedisCuckoo => from_halves(murmur::hash64(item, 0), 0),
        }
    }
}

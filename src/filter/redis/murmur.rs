//! Austin Appleby's MurmurHash2, in the two widths that RedisBloom's layouts use.

pub const MULTIPLIER_64: u64 = 0xc6a4_a793_5bd1_e995;
pub const MULTIPLIER_32: u32 = 0x5bd1_e995;

fn little_endian(tail: &[u8]) -> u64 {
    tail.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

#[inline]
pub fn hash64(item: &[u8], seed: u64) -> u64 {
    let times = |value: u64| value.wrapping_mul(MULTIPLIER_64);
    let spread = |value: u64| value ^ value >> 47;
    let (words, tail) = item.as_chunks();
    let mut hash = words.iter().fold(seed ^ times(item.len() as u64), |hash, word| {
        times(hash ^ times(spread(times(u64::from_le_bytes(*word)))))
    });
    if !tail.is_empty() {
        hash = times(hash ^ little_endian(tail));
    }
    spread(times(spread(hash)))
}

#[inline]
pub fn hash32(item: &[u8], seed: u32) -> u32 {
    hash32_with_each(item, [seed])[0]
}

/// A word is mixed once for all the seeds, and the rest is done side by side.
#[inline(always)]
pub fn hash32_with_each<const N: usize>(item: &[u8], seeds: [u32; N]) -> [u32; N] {
    let times = |value: u32| value.wrapping_mul(MULTIPLIER_32);
    let (words, tail) = item.as_chunks();
    let mut hashes = seeds;
    hashes.iter_mut().for_each(|hash| *hash ^= item.len() as u32);
    for word in words {
        let word = times(u32::from_le_bytes(*word));
        let mixed = times(word ^ word >> 24);
        hashes.iter_mut().for_each(|hash| *hash = times(*hash) ^ mixed);
    }
    if !tail.is_empty() {
        let tail = little_endian(tail) as u32;
        hashes.iter_mut().for_each(|hash| *hash = times(*hash ^ tail));
    }
    for hash in &mut hashes {
        *hash = times(*hash ^ *hash >> 13);
        *hash ^= *hash >> 15;
    }
    hashes
}

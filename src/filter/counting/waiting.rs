//! The deletes of a counting filter that wait until it is clear which layer holds their item.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};

use crate::filter::kind::{MAX_COUNT, ensure, plus};
use crate::filter::{Digest, FilterError};

/// An entry's share of a tree whose nodes are a little over half full.
const ENTRY_BYTES: usize = 48;

#[derive(Default)]
pub struct Waiting {
    /// How many deletes wait for each digest. Ordered, so that equal filters retry the same one.
    deletes: BTreeMap<Digest, u64>,
    total: u64,
}

impl Waiting {
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn digests(&self) -> usize {
        self.deletes.len()
    }

    pub fn bytes(&self) -> usize {
        self.digests() * ENTRY_BYTES
    }

    pub fn push(&mut self, digest: Digest) {
        let deletes = self.deletes.entry(digest).or_default();
        *deletes = plus(*deletes, 1);
        self.total = plus(self.total, 1);
    }

    /// Takes back one delete of this digest, and returns whether there was one. The entry stays,
    /// even at 0, since an add must not change a filter's memory.
    pub fn take_one(&mut self, digest: Digest) -> bool {
        let Some(deletes @ 1..) = self.deletes.get_mut(&digest) else { return false };
        *deletes -= 1;
        self.total = self.total.saturating_sub(1);
        true
    }

    pub fn remove(&mut self, digest: Digest) {
        self.total = self.total.saturating_sub(self.deletes.remove(&digest).unwrap_or(0));
    }

    /// The first digest from this one on, going round, and how many of its deletes wait.
    pub fn next_from(&self, digest: Digest) -> Option<(Digest, u64)> {
        let next = self.deletes.range(digest..).next().or_else(|| self.deletes.first_key_value());
        next.map(|(&digest, &deletes)| (digest, deletes))
    }

    /// The entries end a header. With none, that is a header of version 1.
    pub fn encode(&self, out: &mut Vec<u8>) {
        for (digest, &deletes) in &self.deletes {
            out.put_slice(bytemuck::bytes_of(digest));
            out.put_u64_le(deletes);
        }
    }

    pub fn decode(input: &mut &[u8]) -> Result<Self, FilterError> {
        let mut waiting = Self::default();
        while !input.is_empty() {
            let mut digest = Digest::default();
            input.try_copy_to_slice(bytemuck::bytes_of_mut(&mut digest))?;
            let deletes = input.try_get_u64_le()?;
            ensure(deletes <= MAX_COUNT && waiting.deletes.insert(digest, deletes).is_none())?;
            waiting.total = plus(waiting.total, deletes);
        }
        Ok(waiting)
    }
}

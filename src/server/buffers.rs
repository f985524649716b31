//! A connection borrows its buffers while it has something in them, so an idle one holds none and
//! thousands of busy ones share a few that stay in the cache.

use std::cell::RefCell;

use crate::engine::Scratch;
use crate::resp::{Reply, Requests};

/// Larger buffers count towards `maxmemory-clients`, and are freed rather than kept.
pub const LARGE_BYTES: usize = 512 << 10;
const SMALL_BATCH_BYTES: usize = 64 << 10;
const POOLED: usize = 128;

#[derive(Default)]
pub struct Buffers {
    pub requests: Requests,
    pub reply: Reply,
    /// How much of the reply has been sent.
    pub sent: usize,
    pub scratch: Scratch,
}

thread_local! {
    #[allow(clippy::vec_box)]
    static POOL: RefCell<Vec<Box<Buffers>>> = const { RefCell::new(Vec::new()) };
}

impl Buffers {
    #[inline]
    pub fn borrow() -> Box<Self> {
        POOL.with_borrow_mut(Vec::pop).unwrap_or_default()
    }

    /// They must be [empty](Self::is_empty).
    #[inline]
    pub fn give_back(self: Box<Self>) {
        if self.bytes() <= LARGE_BYTES {
            POOL.with_borrow_mut(|pool| pool.extend((pool.len() < POOLED).then_some(self)));
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.requests.buffer.is_empty() && self.reply.buffer.is_empty()
    }

    /// Whether a batch that has run should let the other ready connections run before it replies.
    /// One write to the log then serves them all, and replies that go out together cost a tenth
    /// less, which pays only while all of their buffers stay in the cache.
    #[inline]
    pub fn are_worth_holding(&self, clients: usize) -> bool {
        let is_small = self.requests.buffer.len() + self.reply.buffer.len() <= SMALL_BATCH_BYTES;
        clients > 1 && is_small && (clients <= POOLED || !self.scratch.held.is_empty())
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.requests.bytes() + self.reply.buffer.capacity() + self.scratch.changes.capacity()
    }
}

//! Holds stripes for one command, transaction or script, and records what it changes as one group.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::{RwLockReadGuard, RwLockWriteGuard};
use smallvec::SmallVec;

use super::entry::Entry;
use super::eviction::Budget;
use super::memory::Overdraft;
use super::stripe::Stripe;
use super::value::{Value, Variant, WrongType};
use super::{Key, Keyspace, STRIPES, unix_millis};

/// A longer wait for a lock hands the thread's other connections to another thread.
pub const SHORT_WAIT: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
}

/// Whose clock and memory limit count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Authority {
    /// Ours.
    Primary,
    /// A client of a replica: our clock hides expired cache entries. Only the primary may decide
    /// that a protected value has expired or forgotten, since that makes it answer "absent".
    Replica,
    /// Someone else's: nothing expires and nothing is refused for memory.
    Replay,
}

pub(super) enum Guard<'a> {
    Read(RwLockReadGuard<'a, Stripe>),
    Write(RwLockWriteGuard<'a, Stripe>),
}

impl Guard<'_> {
    #[inline]
    pub fn stripe(&self) -> &Stripe {
        match self {
            Self::Read(stripe) => stripe,
            Self::Write(stripe) => stripe,
        }
    }
}

pub(super) type Held<'a> = SmallVec<[(usize, Guard<'a>); 2]>;

pub struct Txn<'a> {
    pub(super) keyspace: &'a Keyspace,
    /// Unix time in milliseconds. It stands still while stripes are held.
    pub now: u64,
    pub authority: Authority,
    pub(super) budget: Budget,
    /// Sorted by stripe.
    pub(super) held: Held<'a>,
    pub(super) changes: &'a mut Vec<u8>,
    /// Where `changes` last spelled a long name.
    pub(super) long_key_at: usize,
    /// Memory promised to allocations that are under way.
    pub(super) reserved: usize,
    pub(super) overdraft: Overdraft,
    /// The databases and names of strings that become bitmaps once their readers let go.
    pub(super) unmarked: Vec<(u8, Box<[u8]>)>,
}

impl Keyspace {
    /// `scratch` is an empty buffer in which to gather the changes.
    pub fn txn<'a>(&'a self, authority: Authority, scratch: &'a mut Vec<u8>) -> Txn<'a> {
        let now = if authority == Authority::Replay { 0 } else { unix_millis() };
        Txn {
            keyspace: self,
            now,
            authority,
            budget: self.budget(),
            held: SmallVec::new(),
            changes: scratch,
            long_key_at: 0,
            reserved: 0,
            overdraft: Overdraft::default(),
            unmarked: Vec::new(),
        }
    }
}

impl Txn<'_> {
    /// Takes in a change of role or of the memory settings.
    pub fn refresh(&mut self, authority: Authority) {
        self.authority = authority;
        self.budget = self.keyspace.budget();
    }

    pub fn read_clock(&mut self) {
        if self.authority != Authority::Replay {
            self.now = unix_millis();
        }
    }

    #[inline]
    pub(super) fn place_of(&self, index: usize) -> Result<usize, usize> {
        match self.held[..] {
            [(only, _)] if only == index => Ok(0),
            _ => self.held.binary_search_by_key(&index, |(held, _)| *held),
        }
    }

    #[inline]
    pub(super) fn stripe(&self, key: Key) -> &Stripe {
        self.held[self.place_of(key.stripe()).expect("the command table declares every key")]
            .1
            .stripe()
    }

    #[inline]
    pub(super) fn stripe_mut(&mut self, key: Key) -> &mut Stripe {
        let at = self.place_of(key.stripe()).expect("the command table declares every key");
        match &mut self.held[at].1 {
            Guard::Write(stripe) => stripe,
            Guard::Read(_) => unreachable!("the command table declares every write"),
        }
    }

    /// Appends the changes to the stream and then lets go of the stripes, in that order so that
    /// the stream has each key's changes in the order in which they happened.
    #[inline]
    pub fn commit(&mut self) {
        if !self.changes.is_empty() {
            self.keyspace.journal.append(self.changes);
            self.changes.clear();
        }
        self.release_reservation();
        self.held.clear();
        if !self.unmarked.is_empty() {
            self.mark_what_was_read();
        }
    }

    pub fn holds_stripes(&self) -> bool {
        !self.held.is_empty()
    }

    /// The size of the changes that wait for the commit.
    pub fn recorded_bytes(&self) -> usize {
        self.changes.len()
    }

    #[inline]
    pub(super) fn can_see(&self, entry: &Entry) -> bool {
        !entry.expiry.has_passed(self.now)
            || self.authority == Authority::Replica && entry.is_protected()
    }

    /// The time to give a filter's checks.
    #[inline]
    pub fn filter_time(&self) -> u64 {
        if self.authority == Authority::Primary { self.now } else { 0 }
    }

    /// The entry, unless it is missing or has expired.
    #[inline]
    pub fn get(&self, key: Key) -> Option<&Entry> {
        self.stripe(key).get(key).filter(|entry| self.can_see(entry))
    }

    /// The value, which counts as used when keys are evicted.
    #[inline]
    pub fn read(&self, key: Key) -> Option<Value<'_>> {
        let entry = self.get(key)?;
        self.budget.note_use(entry, self.now);
        Some(entry.value())
    }

    /// As [`read`](Self::read), for a command that works on one type.
    #[inline]
    pub fn read_as<T: Variant>(&self, key: Key) -> Result<Option<&T::View>, WrongType> {
        self.read(key).map(|value| T::view_of(value).ok_or(WrongType)).transpose()
    }

    /// Sets `changed` when the key is next written.
    pub fn watch(&mut self, key: Key, changed: &Arc<AtomicBool>) {
        self.stripe_mut(key).watch(key, Arc::downgrade(changed));
    }

    /// Visits some entries of a database from `cursor` on, until `visit` returns false. Returns the
    /// cursor to go on from, or 0 at the end. Either every stripe is held, or none.
    pub fn scan(&mut self, db: u8, cursor: u64, mut visit: impl FnMut(&Entry) -> bool) -> u64 {
        let first = cursor as usize % STRIPES;
        let mut left = (cursor as usize / STRIPES).checked_sub(1);
        let holds_all = self.holds_stripes();
        for index in first..STRIPES {
            if !holds_all {
                self.lock_stripe(index, Access::Read);
            }
            let stripe = self.held[if holds_all { index } else { 0 }].1.stripe();
            let most = left.take().unwrap_or(usize::MAX);
            let stopped_at = stripe.table(db).and_then(|table| {
                let mut unvisited = table.range(0..table.len().min(most));
                unvisited.rposition(|entry| self.can_see(entry) && !visit(entry))
            });
            if !holds_all {
                self.held.clear();
            }
            if let Some(left) = stopped_at {
                return ((left + 1) * STRIPES + index) as u64;
            }
        }
        0
    }
}

impl Drop for Txn<'_> {
    fn drop(&mut self) {
        self.commit();
    }
}

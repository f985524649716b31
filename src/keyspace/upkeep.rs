//! Changes that no command asks for: expiry, a window's forgetting, and the end of readiness.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::change::{FilterChange, Generation};
use super::entry::Entry;
use super::txn::{Access, Authority, Txn};
use super::{Key, Keyspace, STRIPES};
use crate::filter::Edit;

impl Keyspace {
    /// Reclaims what is due, going on from the stripe where the last call ran out of `time`.
    /// Time spent on keys that were due counts a tenth, so a backlog is worked off faster.
    pub fn expire_due(&self, time: Duration) {
        let mut scratch = Vec::new();
        let started = Instant::now();
        let mut reclaimed = 0;
        let mut txn = self.txn(Authority::Primary, &mut scratch);
        for _ in 0..STRIPES {
            let index = self.expiry_cursor.fetch_add(1, Relaxed) % STRIPES;
            let is_due =
                self.lock(index).try_read().is_some_and(|stripe| stripe.next_deadline <= txn.now);
            if is_due && let Some(guard) = txn.try_stripe(index, Access::Write, Duration::ZERO) {
                txn.held.push((index, guard));
                reclaimed += txn.expire_held_stripe();
                txn.commit();
                if started.elapsed() > time.saturating_mul(if reclaimed > 10_000 { 10 } else { 1 })
                {
                    break;
                }
            }
        }
    }

    /// For when an add may be missing: ends all readiness and aborts all rebuilds.
    /// Returns the names of the filters that had either.
    pub fn distrust_filters(&self) -> Vec<Vec<u8>> {
        let mut scratch = Vec::new();
        let mut names = Vec::new();
        let mut txn = self.txn(Authority::Replay, &mut scratch);
        for index in 0..STRIPES {
            txn.lock_stripe(index, Access::Write);
            let is_trusted = |entry: &Entry| {
                entry
                    .as_filter()
                    .is_some_and(|stored| stored.is_ready() || stored.rebuild().is_some())
            };
            for (db, name) in txn.held_keys(is_trusted) {
                for change in [FilterChange::AbortRebuild, FilterChange::Ready(false)] {
                    txn.change_filter(Key::new(db, &name), change)
                        .expect("the key is a filter, and neither change allocates");
                }
                names.push(name);
            }
            txn.commit();
        }
        names
    }
}

impl Txn<'_> {
    fn held_keys(&self, mut wanted: impl FnMut(&Entry) -> bool) -> Vec<(u8, Vec<u8>)> {
        let entries = self.held[0].1.stripe().entries();
        entries
            .filter(|(_, entry)| wanted(entry))
            .map(|(db, entry)| (db, entry.name().to_vec()))
            .collect()
    }

    fn expire_held_stripe(&mut self) -> usize {
        let now = self.now;
        let mut next_deadline = u64::MAX;
        let due = self.held_keys(|entry| {
            let deadline = entry.next_deadline();
            next_deadline = next_deadline.min(if deadline > now { deadline } else { u64::MAX });
            deadline <= now
        });
        if let super::txn::Guard::Write(stripe) = &mut self.held[0].1 {
            stripe.next_deadline = next_deadline;
        }
        for (db, name) in &due {
            let key = Key::new(*db, name);
            if self.get(key).is_none() {
                self.delete(key);
                self.keyspace.expired_keys.fetch_add(1, Relaxed);
            } else {
                let forget = FilterChange::Edit(Generation::Current, Edit::Forget(now));
                self.change_filter(key, forget)
                    .expect("only a window is due without having expired");
            }
        }
        due.len()
    }
}

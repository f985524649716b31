//! Takes stripes, so that nobody waits for ever and a long wait stalls no other key.
//!
//! Whoever wants several stripes waits only briefly with some in hand. Then it lets go of them,
//! waits for the busy one alone, and tries again. A script that has begun cannot let go, so of those
//! that may want further stripes only one runs at a time: the one with the *turn*. It waits only for
//! holders that will finish or let go, so no wait goes round in a circle.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use smallvec::SmallVec;

use super::txn::{Access, Authority, Guard, Held, SHORT_WAIT, Txn};
use super::{Key, STRIPES, off_worker};

/// The turn is one more stripe, which has no keys.
pub(super) const TURN: usize = STRIPES;
/// In `Keyspace::awaited_by_stream`, when the stream is not waiting.
pub(super) const NO_STRIPE: usize = usize::MAX;
/// It doubles whenever it runs out, so that a run of long scripts cannot put a command off for ever.
const FIRST_PATIENCE: Duration = Duration::from_micros(200);

/// In the order in which they are taken: the turn first, and then rising.
type Wanted = SmallVec<[u16; 8]>;

#[inline]
fn stripes_of<'k>(keys: impl IntoIterator<Item = Key<'k>>) -> Wanted {
    let mut stripes: Wanted = keys.into_iter().map(|key| key.stripe() as u16).collect();
    if stripes.len() > 1 {
        stripes.sort_unstable();
        stripes.dedup();
    }
    stripes
}

fn stripes_or_all<'k>(keys: Option<impl IntoIterator<Item = Key<'k>>>) -> Wanted {
    keys.map_or_else(|| (0..STRIPES as u16).collect(), stripes_of)
}

impl<'a> Txn<'a> {
    /// Takes the stripes of these keys. Nothing may be held yet.
    #[inline]
    pub fn lock<'k>(&mut self, keys: impl IntoIterator<Item = Key<'k>>, access: Access) {
        self.lock_wanted(&stripes_of(keys), access);
    }

    /// Takes one key's stripe. Nothing may be held yet.
    #[inline]
    pub fn lock_one(&mut self, key: Key, access: Access) {
        self.lock_stripe(key.stripe(), access);
    }

    /// Takes every stripe. Nothing may be held yet.
    pub fn lock_all(&mut self, access: Access) {
        self.lock_wanted(&(0..STRIPES as u16).collect::<Wanted>(), access);
    }

    /// As [`lock`](Self::lock), with the turn to call [`lock_more`](Self::lock_more).
    pub fn lock_with_turn<'k>(&mut self, keys: impl IntoIterator<Item = Key<'k>>, access: Access) {
        let mut wanted = stripes_of(keys);
        wanted.insert(0, TURN as u16);
        self.lock_wanted(&wanted, access);
        self.held.rotate_left(1);
    }

    /// Takes the further stripes of `keys`, or all if there are none. If one of them stays busy for
    /// `wait`, it takes none and returns false. Without the turn, that may be so for ever.
    pub fn lock_more<'k>(
        &mut self,
        keys: Option<impl IntoIterator<Item = Key<'k>>>,
        wait: Duration,
    ) -> bool {
        let mut wanted = stripes_or_all(keys);
        wanted.retain(|index| self.place_of((*index).into()).is_err());
        if wanted.is_empty() {
            return true;
        }
        // A later command of this transaction or script may write to them.
        let access = Access::Write;
        let taken = self
            .take_together(&wanted, access, |txn, index| txn.try_stripe_for(index, access, wait));
        let Some(taken) = taken else { return false };
        self.held.extend(taken);
        self.held.sort_by_key(|(index, _)| *index);
        true
    }

    #[inline]
    pub fn holds(&self, key: Key) -> bool {
        self.place_of(key.stripe()).is_ok()
    }

    pub fn has_turn(&self) -> bool {
        self.place_of(TURN).is_ok()
    }

    /// Whether this server's primary has sent a change that waits for one of our stripes.
    pub fn holds_up_stream(&self) -> bool {
        self.authority == Authority::Replica
            && self.place_of(self.keyspace.awaited_by_stream.load(Relaxed)).is_ok()
    }

    #[inline]
    fn lock_wanted(&mut self, wanted: &[u16], access: Access) {
        if let [only] = *wanted {
            return self.lock_stripe(only.into(), access);
        }
        let taken =
            self.take_together(wanted, access, |txn, index| Some(txn.wait_for(index, access)));
        self.held = taken.expect("the wait does not give up");
    }

    /// `wait_for` waits for one stripe, with none of the others in hand, and may give up.
    #[inline]
    fn take_together(
        &mut self,
        wanted: &[u16],
        access: Access,
        wait_for: impl Fn(&mut Self, usize) -> Option<Guard<'a>>,
    ) -> Option<Held<'a>> {
        let mut taken = Held::with_capacity(wanted.len());
        let mut awaited: Option<(usize, Guard)> = None;
        let mut patience = FIRST_PATIENCE;
        while let Some(&index) = wanted.get(taken.len()) {
            let index = usize::from(index);
            if let Some(held) = awaited.take_if(|(awaited, _)| *awaited == index) {
                taken.push(held);
                continue;
            }
            // With a later stripe in hand, even a brief wait could be for someone who waits for us.
            let wait = if awaited.is_some() { Duration::ZERO } else { patience };
            if let Some(guard) = self.try_stripe_for(index, access, wait) {
                taken.push((index, guard));
                continue;
            }
            taken.clear();
            drop(awaited);
            patience += wait;
            awaited = Some((index, wait_for(self, index)?));
        }
        Some(taken)
    }

    #[inline]
    pub(super) fn lock_stripe(&mut self, index: usize, access: Access) {
        let guard = self
            .try_stripe(index, access, Duration::ZERO)
            .unwrap_or_else(|| self.wait_for(index, access));
        self.held.push((index, guard));
    }

    #[inline]
    pub(super) fn try_stripe(
        &self,
        index: usize,
        access: Access,
        wait: Duration,
    ) -> Option<Guard<'a>> {
        let lock = self.keyspace.lock(index);
        match (if index == TURN { Access::Write } else { access }, wait.is_zero()) {
            (Access::Read, true) => lock.try_read().map(Guard::Read),
            (Access::Write, true) => lock.try_write().map(Guard::Write),
            (Access::Read, false) => lock.try_read_for(wait).map(Guard::Read),
            (Access::Write, false) => lock.try_write_for(wait).map(Guard::Write),
        }
    }

    /// As `try_stripe`, but it leaves the worker if the wait is long.
    #[inline]
    fn try_stripe_for(&self, index: usize, access: Access, wait: Duration) -> Option<Guard<'a>> {
        self.try_stripe(index, access, wait.min(SHORT_WAIT)).or_else(|| {
            let rest = wait.checked_sub(SHORT_WAIT)?;
            off_worker(|| self.try_stripe(index, access, rest))
        })
    }

    #[cold]
    fn wait_for(&mut self, index: usize, access: Access) -> Guard<'a> {
        self.try_stripe(index, access, SHORT_WAIT).unwrap_or_else(|| {
            let lock = self.keyspace.lock(index);
            let tell_holders = |index| {
                if self.authority == Authority::Replay {
                    self.keyspace.awaited_by_stream.store(index, Relaxed);
                }
            };
            tell_holders(index);
            let guard = off_worker(|| match access {
                Access::Read if index != TURN => Guard::Read(lock.read()),
                _ => Guard::Write(lock.write()),
            });
            tell_holders(NO_STRIPE);
            self.read_clock();
            guard
        })
    }
}

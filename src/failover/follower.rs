//! One link to a replica, as its primary sees it.
//!
//! A replica keeps up by passing marks: each time that it passes one, the next is set at the end of
//! the stream. So one that stalls, or only crawls, is soon overdue, and no write waits long for it.

use super::Micros;
use super::decision::ServerId;
use super::io::{Facts, LinkId};
use super::message::{Confirm, Wish};
use crate::config::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Behind,
    /// Writes wait for it from the verdict of this step on.
    Awaited,
    /// Every write that was acknowledged without it lies before this position.
    Reaching(u64),
    /// It has every acknowledged write.
    Current,
}

pub struct Follower {
    pub id: ServerId,
    /// `None` once it has closed, or for a server in sync that has yet to dial us.
    pub link: Option<LinkId>,
    pub address: Option<Address>,
    /// Its latest word.
    pub confirm: Confirm,
    pub heard_at: Micros,
    pub progress: Progress,
    /// It must pass its mark by then.
    pub due: Micros,
    /// It may say "absent" until then.
    pub lease_until: Micros,
    /// A decision that stands has it in sync, or it needs none.
    pub is_admitted: bool,
    mark: u64,
    marked_at: Micros,
}

impl Follower {
    pub fn new(id: ServerId, facts: &Facts) -> Self {
        Self {
            id,
            link: None,
            address: None,
            confirm: Confirm { takes_leases: true, can_lead: true, ..Confirm::default() },
            heard_at: facts.now,
            progress: Progress::Behind,
            due: 0,
            lease_until: 0,
            is_admitted: false,
            mark: facts.end,
            marked_at: facts.now,
        }
    }

    pub fn is_leaving(&self) -> bool {
        self.confirm.wish == Wish::Leave
    }

    /// Whether it could replace us, and wants to be able to.
    pub fn is_eligible(&self) -> bool {
        self.confirm.can_lead && !self.is_leaving()
    }

    pub fn is_awaited(&self, now: Micros) -> bool {
        self.progress != Progress::Behind || now < self.lease_until
    }

    pub fn fall_behind(&mut self) {
        self.progress = Progress::Behind;
        self.is_admitted = false;
    }

    pub fn take_confirm(&mut self, confirm: Confirm, facts: &Facts) {
        self.confirm = confirm;
        self.heard_at = facts.now;
        if self.is_leaving() {
            self.lease_until = 0;
        }
        if self.is_leaving() || !confirm.takes_leases {
            return self.fall_behind();
        }
        let Some(position) = confirm.position.filter(|&position| position >= self.mark) else {
            return;
        };
        // One that is far behind would stall every write from the moment that it joined.
        let is_close = self.progress != Progress::Behind
            || position >= facts.end
            || facts.now.saturating_sub(self.marked_at) <= facts.policy.lease / 2;
        self.mark = facts.end;
        self.marked_at = facts.now;
        if is_close {
            self.due = facts.now.saturating_add(facts.policy.lease);
            if self.progress == Progress::Behind {
                self.progress = Progress::Awaited;
            }
        }
    }

    /// Call it at the start of a step, when the verdict of the one before is in force.
    pub fn begin_step(&mut self, facts: &Facts) {
        if self.progress == Progress::Awaited {
            self.progress = Progress::Reaching(facts.end);
        }
    }

    pub fn advance(&mut self, now: Micros) {
        match self.progress {
            _ if now >= self.due => self.fall_behind(),
            Progress::Reaching(end) if self.confirm.position >= Some(end) => {
                self.progress = Progress::Current;
            }
            _ => {}
        }
    }

    /// Grants a lease that ends by `limit`, and returns its end on the replica's clock. The replica
    /// counts from before its last word, and we from after it, so it stops first.
    pub fn grant(&mut self, now: Micros, limit: Micros) -> Micros {
        if !self.can_be_granted(now, limit) {
            return 0;
        }
        let span = limit.min(self.due) - now;
        // The two clocks may run at slightly different speeds.
        self.lease_until = self.lease_until.max(now.saturating_add(span).saturating_add(span / 20));
        self.confirm.sent_at.saturating_add(span)
    }

    pub fn can_be_granted(&self, now: Micros, limit: Micros) -> bool {
        self.is_admitted && self.link.is_some() && now < limit.min(self.due)
    }

    /// Whether nothing is left to remember of it.
    pub fn is_gone(&self, now: Micros) -> bool {
        self.link.is_none()
            && now >= self.due.max(self.lease_until).max(self.confirm.supports_until)
    }
}

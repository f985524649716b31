//! What a server knows in every role.

use std::sync::Arc;

use super::decision::{Decision, ServerId, Term};
use super::history::History;
use super::io::{Effect, Facts, Following, Jobs, LinkId, Work};
use super::message::Message;
use super::record::{Doing, Record, Standing, Status};
use super::{Micros, outwait};
use crate::config::Address;

const FOLLOWED: usize = 8;

/// The role that a server has been told to have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Orders {
    Lead(Mandate),
    Follow(Address),
}

/// How far a server may go to become the primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mandate {
    /// It was the primary, or was started as one. It gives way to any other.
    Resume,
    /// It may depose this server, but gives way to one that has been promoted since.
    Replace(Option<ServerId>),
    /// As `Replace`, and if that fails it goes on alone.
    Override(Option<ServerId>),
}

/// A reign that is over, though its leases may not be.
pub struct PastReign {
    pub term: Term,
    /// When those end that cannot be recalled.
    pub leases_until: Micros,
    pub recalled: Vec<(LinkId, Micros)>,
    pub confirmed: Option<u64>,
}

pub struct Server {
    pub record: Record,
    pub orders: Orders,
    pub facts: Facts,
    pub effects: Vec<Effect>,
    pub jobs: Jobs,
    pub rng: fastrand::Rng,
    /// When all leases that rest on our word are surely over.
    pub leases_until: Micros,
    pub past_reign: Option<PastReign>,
    /// The history that our data will be part of, once the stream has reached this position.
    pub coming_history: Option<(History, u64)>,
    /// Changes before the stream stops being a continuation of what it was.
    pub generation: u64,
    pub last_job: u64,
}

impl Server {
    pub fn now(&self) -> Micros {
        self.facts.now
    }

    pub fn after(&self, time: Micros) -> Micros {
        self.facts.now.saturating_add(time)
    }

    /// How often servers speak to each other.
    pub fn beat(&self) -> Micros {
        (self.facts.policy.lease / 8).min(250_000)
    }

    pub fn send(&mut self, link: LinkId, message: Message) {
        self.effects.push(Effect::Send(link, message));
    }

    /// To every other server that the decision names.
    pub fn call_group(&mut self, message: &Message) {
        let addresses = self.record.decision.iter().flat_map(|decision| &decision.addresses);
        for (_, address) in addresses.filter(|(id, _)| *id != self.record.id) {
            self.effects.push(Effect::Call(address.clone(), message.clone()));
        }
    }

    pub fn status(&self, doing: Doing) -> Box<Status> {
        Box::new(Status {
            record: self.record.clone(),
            doing,
            position: self.facts.end,
            is_empty: self.facts.is_empty,
            leases_left: self.leases_until.saturating_sub(self.now()),
            ended: self.ended_reign(),
        })
    }

    pub fn ended_reign(&self) -> Option<Term> {
        let reign = self.past_reign.as_ref()?;
        let mut ends = reign.recalled.iter().map(|(_, until)| *until).chain([reign.leases_until]);
        ends.all(|until| until <= self.now()).then_some(reign.term)
    }

    /// A lease of this length may begin now on our word.
    pub fn stand_behind(&mut self, lease: Micros) {
        let until = self.after(outwait(lease));
        // Otherwise a longer one is running, and the record of that covers this one.
        if until >= self.leases_until {
            self.leases_until = until;
            self.record.lease = lease;
        }
    }

    /// Takes in what a server of our group knows.
    pub fn learn(&mut self, other: &Record) {
        if other.epoch() > self.record.epoch() {
            self.record.decision.clone_from(&other.decision);
        }
        self.record.settled = self.record.settled.max(other.settled);
        self.record.promised = self.record.promised.max(self.record.epoch().term);
    }

    /// A new name keeps our old group from counting on promises that we have forgotten.
    pub fn leave_group(&mut self) {
        if self.record.decision.take().is_some() {
            self.record.id = self.rng.u64(..);
        }
        self.record.promised = Term::default();
        self.record.settled = Default::default();
        self.record.is_whole = true;
        self.record.has_synced = false;
        self.past_reign = None;
    }

    pub fn join_group_of(&mut self, member: &Record) {
        self.leave_group();
        self.learn(member);
        self.record.standing = Standing::Member;
    }

    pub fn new_term(&mut self, above: Term) -> Term {
        let number = self.record.promised.max(above).number.saturating_add(1);
        self.record.promised = Term { number, tag: self.rng.u64(..) };
        self.record.promised
    }

    /// Makes this server a group of its own.
    pub fn found_group(&mut self) -> Arc<Decision> {
        let last_writer = self.record.history.0.last().map(|era| era.term);
        self.leave_group();
        let term = self.new_term(last_writer.unwrap_or_default());
        Arc::new(Decision::founding(self.rng.u64(..), term, self.record.id))
    }

    pub fn set_history(&mut self, history: History) {
        self.record.history = history;
        self.coming_history = None;
        self.generation += 1;
    }

    /// Our data is about to be that of `source`.
    pub fn take_offer(&mut self, source: &Status, exact_at: Option<u64>) {
        let history = source.record.history.clone();
        match exact_at {
            // A snapshot may show adds that come after its position.
            Some(position) => {
                self.set_history(History::default());
                self.coming_history = Some((history, position));
            }
            None => self.set_history(history),
        }
    }

    pub fn note_stored(&mut self, position: u64) {
        if let Some((history, _)) = self.coming_history.take_if(|(_, from)| position >= *from) {
            self.set_history(history);
        }
    }

    pub fn start_following(&mut self, primary: Address) {
        let followed = &mut self.record.followed;
        if !followed.contains(&primary) {
            followed.truncate(FOLLOWED - 1);
            followed.insert(0, primary.clone());
        }
        self.last_job += 1;
        self.jobs = Jobs { following: Some(Following { job: self.last_job, primary }), data: None };
    }

    pub fn start_work(&mut self, work: Work) {
        self.last_job += 1;
        self.jobs.data = Some((self.last_job, work));
    }
}

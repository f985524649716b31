//! What the machine's surroundings read after a step.

use super::Machine;
use crate::config::Address;
use crate::failover::follower::Follower;
use crate::failover::io::{Effect, Jobs, LinkId};
use crate::failover::record::{Doing, Record, Standing, Status};
use crate::failover::server::Orders;
use crate::failover::verdict::{Cause, Verdict};
use crate::failover::{Micros, Role, SETTLING};

impl Machine {
    fn doing(&self) -> Doing {
        match &self.role {
            Role::Primary(_) => Doing::Leading,
            Role::Replica(replica) => replica.doing(self.server.now()),
            Role::Candidate(candidate) => candidate.doing(),
            Role::Stranded { .. } | Role::Stopped => Doing::Waiting,
        }
    }

    pub fn verdict(&self) -> Verdict {
        let server = &self.server;
        let verdict = match &self.role {
            Role::Primary(primary) => return primary.verdict(server),
            Role::Replica(replica) => replica.verdict(server),
            Role::Candidate(candidate) => candidate.verdict(server.now()),
            Role::Stranded { since } => {
                let is_disowned = server.record.standing == Standing::Disowned;
                let cause = if is_disowned { Cause::Disowned } else { Cause::NoMajority };
                let is_settling = server.now() < since.saturating_add(SETTLING / 4);
                Verdict { is_settling, ..Verdict::refusing(cause) }
            }
            Role::Stopped => Verdict {
                is_replica: server.record.is_replica,
                ..Verdict::refusing(Cause::Changing)
            },
        };
        let reign = server.past_reign.as_ref();
        let confirmed = reign.and_then(|reign| Some((reign.term, reign.confirmed?)));
        Verdict { confirmed, ..verdict }
    }

    pub fn record(&self) -> &Record {
        &self.server.record
    }

    pub fn jobs(&self) -> &Jobs {
        &self.server.jobs
    }

    pub fn take_effects(&mut self) -> std::vec::Drain<'_, Effect> {
        self.server.effects.drain(..)
    }

    pub fn status(&self) -> Box<Status> {
        self.server.status(self.doing())
    }

    /// A stream that is being sent must end when this changes, before any later byte goes.
    pub fn generation(&self) -> u64 {
        self.server.generation
    }

    /// The primary that it has been told to follow, or has turned to with its group.
    pub fn ordered_primary(&self) -> Option<&Address> {
        match &self.server.orders {
            Orders::Follow(primary) => Some(primary),
            Orders::Lead(_) => None,
        }
    }

    /// Whether it has signed out or stepped down, as far as it can.
    pub fn has_stopped(&self) -> bool {
        matches!(self.role, Role::Stopped)
    }

    pub fn has_recalled_leases(&self) -> bool {
        let mut recalled = self.server.past_reign.iter().flat_map(|reign| &reign.recalled);
        recalled.all(|(_, until)| *until <= self.server.now())
    }

    pub fn follows_on(&self, link: LinkId) -> bool {
        matches!(&self.role, Role::Replica(replica) if replica.address_of(link).is_some())
    }

    /// Whether Sentinel should consider it. One that has never had its primary's data is no use.
    pub fn is_promotable(&self) -> bool {
        let record = &self.server.record;
        record.has_synced && (record.standing == Standing::CopiesRedis || record.address.is_some())
    }

    /// One for each replica that is connected.
    pub fn replicas(&self) -> impl Iterator<Item = &Follower> {
        let linked = || self.followers().iter().filter(|follower| follower.link.is_some());
        linked().filter(move |&follower| {
            linked()
                .rfind(|other| other.id == follower.id)
                .is_some_and(|last| last.link == follower.link)
        })
    }

    pub fn replicas_at(&self, position: u64) -> usize {
        self.replicas().filter(|follower| follower.confirm.position >= Some(position)).count()
    }

    /// Whether time can pass without a tick.
    pub fn is_at_rest(&self) -> bool {
        self.followers().is_empty() && self.verdict().is_alone() && self.server.record.lease == 0
    }

    pub fn holds_replica_lease(&self, now: Micros) -> bool {
        matches!(&self.role, Role::Replica(replica) if replica.holds_lease(now))
    }

    fn followers(&self) -> &[Follower] {
        match &self.role {
            Role::Primary(primary) => &primary.followers,
            _ => &[],
        }
    }

    pub fn replicas_in_sync(&self) -> usize {
        match &self.role {
            Role::Primary(primary) => primary.replicas_in_sync(),
            _ => 0,
        }
    }

    /// How many replicas a primary needs for its lease, or by the operator's setting.
    pub fn replicas_required(&self) -> usize {
        let record = &self.server.record;
        let policy = self.server.facts.policy;
        let of_witnesses = record.decision.as_ref().map_or(0, |decision| {
            decision.witnesses.len() / 2 + usize::from(!decision.witnesses.contains(&record.id))
        });
        match policy.least_replicas {
            _ if record.is_replica || policy.may_go_alone() => 0,
            least => of_witnesses.max(least.unwrap_or(0)),
        }
    }

    /// In a planned failover: whether the heir has been told to take over.
    pub fn handing_over(&self) -> Option<bool> {
        match &self.role {
            Role::Primary(primary) => primary.handing.as_ref().map(|handing| handing.has_told_heir),
            _ => None,
        }
    }
}

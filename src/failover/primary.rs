//! The primary: it proposes decisions, holds a lease from the witnesses, and grants leases within it.

use std::sync::Arc;

use super::decision::{
    Decision, ServerId, Term, Witnesses, choose_witnesses, is_majority, reached_by_majority,
};
use super::follower::{Follower, Progress};
use super::handover::Handing;
use super::io::{Effect, Jobs, LinkId};
use super::message::{Beat, Confirm, Hello, Message, Wish};
use super::record::Doing;
use super::server::{Mandate, Orders, PastReign, Server};
use super::verdict::{Cause, Verdict};
use super::{Micros, SETTLING};
use crate::config::Address;

/// An election that has been won.
#[derive(Clone)]
pub struct Succession {
    pub term: Term,
    pub from: Arc<Decision>,
    /// The voters that have every acknowledged write.
    pub in_sync: Vec<ServerId>,
    /// When all leases of earlier terms are over.
    pub leases_until: Micros,
}

pub struct Primary {
    /// Our latest proposal.
    decision: Arc<Decision>,
    pub followers: Vec<Follower>,
    /// The witnesses of the last decision that stands. Any other needs them, and so does our lease.
    witnesses: Vec<Witnesses>,
    /// In sync by that decision or by any proposal since, each of which may yet come to stand.
    in_sync: Vec<ServerId>,
    /// The term that we followed, and when its leases are over. Their holders cannot hear of our
    /// writes, so none is acknowledged before.
    predecessor: Term,
    inherited_until: Micros,
    confirmed: Option<u64>,
    /// Until when a majority of the witnesses makes any successor wait.
    lease_until: Micros,
    leaseless_since: Option<Micros>,
    next_beat: Micros,
    /// A founder takes no command before this, so that replicas can tell it that it is none.
    pub opens_at: Micros,
    pub handing: Option<Handing>,
}

impl Primary {
    /// Of a new group of one.
    pub fn found(server: &mut Server) -> Self {
        let from = server.found_group();
        let term = server.record.promised;
        let leases_until = server.leases_until;
        Self::succeed(server, Succession { term, from, in_sync: Vec::new(), leases_until })
    }

    pub fn succeed(server: &mut Server, won: Succession) -> Self {
        server.jobs = Jobs::default();
        server.orders = Orders::Lead(Mandate::Resume);
        server.record.note_synced();
        server.record.may_drop_data = false;
        let mut history = server.record.history.clone();
        history.begin(won.term, server.facts.end);
        server.set_history(history);
        // If we restart, they must still be waited out.
        let inherited = won.leases_until.saturating_sub(server.now());
        if won.leases_until > server.leases_until {
            server.stand_behind(inherited);
        }

        let expected = |&id| {
            let mut follower = Follower::new(id, &server.facts);
            follower.due = server.after(server.facts.policy.lease);
            follower
        };
        let mut primary = Self {
            decision: Arc::new(won.from.handed_to(server.record.id, won.term)),
            followers: won.in_sync.iter().map(expected).collect(),
            witnesses: won.from.all_witnesses().cloned().collect(),
            in_sync: Vec::new(),
            predecessor: won.from.epoch.term,
            inherited_until: won.leases_until,
            confirmed: None,
            lease_until: 0,
            leaseless_since: None,
            next_beat: 0,
            opens_at: 0,
            handing: None,
        };
        let mut in_sync = [&won.in_sync[..], &[server.record.id]].concat();
        in_sync.sort_unstable();
        let first = primary.draft(server, in_sync);
        primary.propose(server, first);
        primary
    }

    pub fn term(&self) -> Term {
        self.decision.epoch.term
    }

    /// Whether a decision of ours stands.
    fn is_in_office(&self, server: &Server) -> bool {
        server.record.settled.term == self.term()
    }

    fn links_to(&self, id: ServerId) -> impl Iterator<Item = &Follower> {
        self.followers.iter().filter(move |follower| follower.id == id)
    }

    pub fn position_of(&self, id: ServerId) -> Option<u64> {
        self.links_to(id).map(|follower| follower.confirm.position).max()?
    }

    pub fn follower_on(&mut self, link: LinkId) -> Option<&mut Follower> {
        self.followers.iter_mut().find(|follower| follower.link == Some(link))
    }

    pub fn welcome(&mut self, server: &mut Server, link: LinkId, hello: Hello) {
        let mut follower = Follower::new(hello.status.record.id, &server.facts);
        follower.link = Some(link);
        follower.address = Some(hello.address.clone());
        self.followers.push(follower);
        // A replica on our own machine may know us by a name that is no use to the others.
        if server.record.address.as_ref().is_none_or(Address::is_loopback)
            || !hello.dialed.is_loopback()
        {
            server.record.address = Some(hello.dialed);
        }
        server.send(link, Message::Welcome(server.status(Doing::Leading), hello.address));
        self.next_beat = 0;
    }

    pub fn take_confirm(&mut self, server: &Server, link: LinkId, confirm: Confirm) {
        let Some(follower) = self.follower_on(link) else { return };
        follower.take_confirm(confirm, &server.facts);
        let id = follower.id;
        if confirm.wish == Wish::Lead && self.handing.is_none() {
            self.handing = Some(Handing::on_request(server, id));
        }
        self.note_ended(confirm.ended);
    }

    /// Our predecessor may know sooner than any clock that its leases are over.
    fn note_ended(&mut self, term: Option<Term>) {
        if term == Some(self.predecessor) {
            self.inherited_until = 0;
        }
    }

    pub fn note_closed(&mut self, link: LinkId, is_released: bool) {
        if let Some(follower) = self.follower_on(link) {
            follower.link = None;
            follower.fall_behind();
            if is_released {
                follower.lease_until = 0;
            }
        }
    }

    /// Ends the reign, and calls in the leases that it has granted.
    pub fn step_down(&mut self, server: &mut Server) {
        let mut reign = PastReign {
            term: self.term(),
            leases_until: self.inherited_until,
            recalled: Vec::new(),
            // With nobody to wait for, there was no bound.
            confirmed: self.confirmed.filter(|&position| position < u64::MAX),
        };
        for follower in &self.followers {
            match follower.link {
                Some(link) => {
                    server.send(link, Message::Status(server.status(Doing::Waiting)));
                    reign.recalled.push((link, follower.lease_until));
                }
                None => reign.leases_until = reign.leases_until.max(follower.lease_until),
            }
        }
        server.past_reign = Some(reign);
    }

    pub fn advance(&mut self, server: &mut Server) {
        let now = server.now();
        for follower in &mut self.followers {
            follower.advance(now);
            let silence = server.facts.policy.lease.saturating_mul(4);
            let is_dead = now >= follower.heard_at.saturating_add(silence);
            server.effects.extend(follower.link.take_if(|_| is_dead).map(Effect::Close));
        }
        self.followers.retain(|follower| !follower.is_gone(now));
        self.note_ended(server.ended_reign());
        self.settle(server);
        self.decide(server);
        self.settle(server);
        self.renew_lease(server);
        self.confirm_writes(server);
        self.see_off(server);
        if let Some(handing) = self.handing.take() {
            self.handing = handing.advance(server, self);
        }
        self.beat(server);
    }

    /// Until when a majority of these makes any successor wait. We would tell it so ourselves.
    fn support(&self, server: &Server, witnesses: &[ServerId]) -> Micros {
        reached_by_majority(witnesses, |id| {
            let words = self.links_to(id).map(|follower| follower.confirm.supports_until);
            if id == server.record.id { Micros::MAX } else { words.max().unwrap_or(0) }
        })
    }

    fn witnesses_support(&self, server: &Server) -> Micros {
        self.witnesses.iter().map(|set| self.support(server, set)).min().unwrap_or(Micros::MAX)
    }

    /// The second rule: a proposal counts only once its witnesses have recorded it.
    fn settle(&mut self, server: &mut Server) {
        let epoch = self.decision.epoch;
        let has_recorded = |id| {
            id == server.record.id || self.links_to(id).any(|link| link.confirm.epoch == epoch)
        };
        if server.record.settled != epoch
            && self.decision.all_witnesses().all(|set| is_majority(set, has_recorded))
        {
            server.record.settled = epoch;
            self.witnesses = vec![self.decision.witnesses.clone()];
            self.in_sync.clone_from(&self.decision.in_sync);
            self.next_beat = 0;
        }
    }

    fn decide(&mut self, server: &mut Server) {
        let now = server.now();
        let is_supported = now < self.witnesses_support(server);
        let goes_alone = !is_supported
            && server.facts.policy.may_go_alone()
            && self.followers.iter().all(|link| link.link.is_some() || now >= link.due);
        if goes_alone {
            self.witnesses.clear();
        } else if !is_supported {
            // It may be we who have stalled, and not those who look overdue.
            return;
        }
        let is_wanted = |id| {
            let keeps_up = |link: &Follower| {
                now < link.due
                    && (link.progress == Progress::Current || self.decision.in_sync.contains(&id))
            };
            id == server.record.id
                || server.facts.policy.waits
                    && self.links_to(id).any(keeps_up)
                    && self.is_eligible(id)
        };
        let is_unchanged = self.decision.in_sync.iter().all(|&id| is_wanted(id))
            && self.followers.iter().all(|link| {
                let is_misplaced = link.link.is_some()
                    && self.decision.names(link.id)
                    && self.decision.address_of(link.id) != self.address_of(server, link.id);
                let is_missing = is_wanted(link.id) && !self.decision.in_sync.contains(&link.id);
                let is_unwilling =
                    !self.is_eligible(link.id) && self.decision.witnesses.contains(&link.id);
                !is_misplaced && !is_missing && !is_unwilling
            });
        if is_unchanged && !goes_alone && self.decision.outgoing == self.outgoing(&self.decision) {
            return;
        }
        let ids = self.followers.iter().map(|follower| follower.id).chain([server.record.id]);
        let mut in_sync: Vec<_> = ids.filter(|&id| is_wanted(id)).collect();
        in_sync.sort_unstable();
        in_sync.dedup();
        let draft = self.draft(server, in_sync);
        self.propose(server, draft);
    }

    /// By its latest link.
    fn is_eligible(&self, id: ServerId) -> bool {
        self.links_to(id).last().is_none_or(Follower::is_eligible)
    }

    fn address_of<'a>(&'a self, server: &'a Server, id: ServerId) -> Option<&'a Address> {
        let own = server.record.address.as_ref().filter(|_| id == server.record.id);
        let told = self.links_to(id).filter_map(|follower| follower.address.as_ref()).last();
        own.or(told).or(self.decision.address_of(id))
    }

    fn outgoing(&self, decision: &Decision) -> Vec<Witnesses> {
        self.witnesses.iter().filter(|set| **set != decision.witnesses).cloned().collect()
    }

    fn draft(&self, server: &Server, in_sync: Vec<ServerId>) -> Decision {
        let dropped = self.decision.witnesses.iter().copied().filter(|id| !in_sync.contains(id));
        let tie_breaker = dropped
            .filter(|&id| self.is_eligible(id) && !self.witnesses.is_empty())
            .max_by_key(|&id| self.links_to(id).any(|follower| follower.link.is_some()));
        let witnesses = choose_witnesses(server.record.id, &in_sync, tie_breaker);
        let mut draft = Decision { in_sync, witnesses, ..Decision::clone(&self.decision) };
        draft.epoch.serial += 1;
        draft.outgoing = self.outgoing(&draft);
        let mut named: Vec<_> =
            draft.all_witnesses().flatten().chain(&draft.in_sync).copied().collect();
        named.sort_unstable();
        named.dedup();
        let with_address = |id| Some((id, self.address_of(server, id)?.clone()));
        draft.addresses = named.into_iter().filter_map(with_address).collect();
        draft
    }

    fn propose(&mut self, server: &mut Server, decision: Decision) {
        self.in_sync.extend(&decision.in_sync);
        self.in_sync.sort_unstable();
        self.in_sync.dedup();
        self.decision = Arc::new(decision);
        server.record.decision = Some(Arc::clone(&self.decision));
        self.next_beat = 0;
    }

    /// The third rule.
    fn renew_lease(&mut self, server: &Server) {
        let now = server.now();
        self.lease_until =
            if self.is_in_office(server) { self.witnesses_support(server) } else { 0 };
        self.leaseless_since =
            (now >= self.lease_until).then(|| self.leaseless_since.unwrap_or(now));
        let stands =
            server.record.settled == self.decision.epoch && self.decision.outgoing.is_empty();
        for follower in self.followers.iter_mut().filter(|link| link.progress == Progress::Current)
        {
            // So that a replica which says that it is in sync can also be promoted.
            let is_member = stands && self.decision.in_sync.contains(&follower.id);
            follower.is_admitted |=
                is_member || !follower.is_eligible() || !server.facts.policy.waits;
        }
    }

    pub fn replicas_in_sync(&self) -> usize {
        let admitted = || self.followers.iter().filter(|follower| follower.is_admitted);
        let is_first = |(at, follower): &(usize, &Follower)| {
            !admitted().take(*at).any(|earlier| earlier.id == follower.id)
        };
        admitted().enumerate().filter(is_first).count()
    }

    fn has_enough_replicas(&self, server: &Server) -> bool {
        let policy = server.facts.policy;
        !policy.waits || policy.least_replicas.is_none_or(|least| self.replicas_in_sync() >= least)
    }

    /// The first rule. Holders of leases count too, since they may say "absent".
    fn confirm_writes(&mut self, server: &Server) {
        let now = server.now();
        let so_far = self.confirmed.filter(|&position| position < u64::MAX);
        let holders = self.followers.iter().filter(|link| link.is_awaited(now)).map(|link| link.id);
        let awaited =
            self.in_sync.iter().copied().chain(holders).filter(|&id| id != server.record.id);
        let least = awaited.map(|id| self.position_of(id)).min().unwrap_or(Some(u64::MAX));
        self.confirmed = if !server.facts.policy.waits {
            Some(u64::MAX)
        } else if self.is_in_office(server)
            && now >= self.inherited_until
            && self.has_enough_replicas(server)
        {
            least.max(so_far)
        } else {
            so_far
        };
    }

    pub fn is_drained(&self, server: &Server) -> bool {
        self.confirmed >= Some(server.facts.end)
    }

    fn see_off(&mut self, server: &mut Server) {
        for follower in self.followers.iter_mut().filter(|follower| follower.is_leaving()) {
            let is_needed = self.decision.names(follower.id) || self.in_sync.contains(&follower.id);
            if let Some(link) = follower.link.take_if(|_| !is_needed) {
                server.send(link, Message::Farewell);
                server.effects.push(Effect::Close(link));
            }
        }
    }

    fn beat(&mut self, server: &mut Server) {
        let now = server.now();
        let lease = server.facts.policy.lease;
        // No lease may outlast ours, under these witnesses or under those that we have proposed.
        let limit = self.lease_until.min(self.support(server, &self.decision.witnesses));
        let is_due = now >= self.next_beat;
        if is_due {
            self.next_beat = server.after(server.beat());
            if now >= self.lease_until && self.leaseless_since != Some(now) {
                server.call_group(&Message::Ask);
            }
        }
        for follower in &mut self.followers {
            let lacks_lease = now >= follower.lease_until && follower.can_be_granted(now, limit);
            let Some(link) = follower.link.filter(|_| is_due || lacks_lease) else { continue };
            server.stand_behind(lease);
            let is_news = follower.confirm.epoch != self.decision.epoch;
            let beat = Beat {
                decision: is_news.then(|| Arc::clone(&self.decision)),
                settled: server.record.settled,
                lease,
                supports_until: server.after(lease),
                is_current: follower.progress == Progress::Current,
                granted_until: follower.grant(now, limit.min(server.after(lease))),
            };
            server.send(link, Message::Beat(beat));
        }
    }

    /// Whether another server may have taken our place.
    pub fn is_in_doubt(&self, server: &Server) -> bool {
        server.facts.policy.waits && server.now() >= self.lease_until
    }

    pub fn verdict(&self, server: &Server) -> Verdict {
        let now = server.now();
        let open = Verdict {
            lease_until: if server.facts.policy.waits { self.lease_until } else { Micros::MAX },
            confirmed: self.confirmed.map(|position| (self.term(), position)),
            ..Verdict::alone(self.term())
        };
        let refusing = |cause, is_settling| Verdict { refusal: Some(cause), is_settling, ..open };
        match self.leaseless_since.filter(|_| server.facts.policy.waits) {
            _ if now < self.opens_at => Verdict {
                lease_until: 0,
                doubt: Cause::Changing,
                ..refusing(Cause::Changing, true)
            },
            Some(since) => refusing(Cause::NoMajority, now < since.saturating_add(SETTLING / 4)),
            None if self.handing.is_some() => refusing(Cause::Changing, true),
            None if !self.has_enough_replicas(server) => refusing(Cause::TooFewReplicas, false),
            None => open,
        }
    }
}

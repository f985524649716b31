//! A server that wants to be the primary.
//!
//! First it asks around, which binds nobody, so that a server that cannot win disturbs none. Then
//! it claims a term. Those who promise it stop confirming to the old primary. It needs a majority
//! of the witnesses, so that it has seen every decision that stands, and one server in sync, which
//! has every acknowledged write. It copies what that server has beyond its own position.

use std::sync::Arc;

use super::decision::{Decision, ServerId, Term, is_majority};
use super::history::History;
use super::io::{Declined, Jobs, LinkId, Work};
use super::message::Message;
use super::primary::{Primary, Succession};
use super::record::{Doing, Standing, Status};
use super::replica::Replica;
use super::server::{Mandate, Server};
use super::verdict::{Cause, Verdict};
use super::{Micros, Role, SETTLING};
use crate::config::Address;

/// How long it waits for servers that it could do without.
const PATIENCE: Micros = 100_000;
/// How long an operator's promotion tries for an election before it goes on alone.
const OVERRIDE_AFTER: Micros = 1_000_000;

pub struct Candidate {
    mandate: Mandate,
    began: Micros,
    stage: Stage,
    stage_began: Micros,
    next_round: Micros,
    answers: Vec<Answer>,
    obstacle: Cause,
}

struct Answer {
    status: Status,
    heard_at: Micros,
}

enum Stage {
    Asking,
    Claiming(Term),
    Copying {
        won: Succession,
        source: ServerId,
        until: u64,
        ends_readiness: bool,
    },
    /// Without a succession, it will be a group of its own.
    Sealing(Option<Succession>),
}

/// The server whose data the new primary starts from.
struct Source {
    id: ServerId,
    position: u64,
    address: Option<Address>,
    is_whole: bool,
}

impl Candidate {
    pub fn start(server: &mut Server, mandate: Mandate) -> Self {
        server.jobs = Jobs::default();
        Self {
            mandate,
            began: server.now(),
            stage: Stage::Asking,
            stage_began: server.now(),
            next_round: server.now(),
            answers: Vec::new(),
            obstacle: Cause::NoMajority,
        }
    }

    /// Leaves the group with the data that it has. The group may go on, so readiness ends.
    pub fn secede(server: &mut Server) -> Self {
        let mut candidate = Self::start(server, Mandate::Override(None));
        candidate.seal(server, None, true);
        candidate
    }

    fn enter(&mut self, server: &Server, stage: Stage) {
        self.stage = stage;
        self.stage_began = server.now();
        self.next_round = server.now();
    }

    fn seal(&mut self, server: &mut Server, won: Option<Succession>, ends_readiness: bool) {
        if ends_readiness {
            // That changes the data, outside any term.
            server.set_history(History::default());
        }
        server.start_work(Work::Seal { ends_readiness });
        self.enter(server, Stage::Sealing(won));
    }

    fn start_over(&mut self, server: &mut Server) {
        server.jobs = Jobs::default();
        self.answers.clear();
        self.enter(server, Stage::Asking);
        // At random, so that two candidates do not keep outbidding each other.
        let pause = server.rng.u64(..=server.beat());
        self.next_round = server.after(pause);
        self.stage_began = self.next_round;
    }

    fn term(&self) -> Option<Term> {
        match &self.stage {
            Stage::Claiming(term) => Some(*term),
            Stage::Copying { won, .. } | Stage::Sealing(Some(won)) => Some(won.term),
            Stage::Asking | Stage::Sealing(None) => None,
        }
    }

    pub fn is_seceding(&self) -> bool {
        matches!(self.stage, Stage::Sealing(None))
    }

    pub fn doing(&self) -> Doing {
        let is_asking = matches!(self.stage, Stage::Asking);
        if is_asking && self.mandate == Mandate::Resume { Doing::Waiting } else { Doing::Electing }
    }

    /// What it says to the others at this stage. A replica that dials it gets the same, so that a
    /// restarted primary need not be able to reach its replicas.
    pub fn greet(&self, server: &mut Server, link: LinkId) {
        let status = server.status(self.doing());
        let claims = self.term().is_some();
        server.send(link, if claims { Message::Claim(status) } else { Message::Status(status) });
    }

    pub fn hear(&mut self, server: &mut Server, status: Status) -> Option<Role> {
        if self.is_seceding() || status.record.id == server.record.id {
            return None;
        }
        if server.record.decision.is_none() && status.record.decision.is_some() {
            server.join_group_of(&status.record);
        }
        if !server.record.is_kin(&status.record) {
            return None;
        }
        server.learn(&status.record);
        if self.term().is_some_and(|term| status.record.promised > term) {
            self.start_over(server);
        }
        if matches!(self.stage, Stage::Asking)
            && status.record.epoch().term == server.record.epoch().term
            && status.record.primary() != Some(server.record.id)
            && let Some(primary) = status.live_primary()
        {
            match self.mandate {
                // An operator who detaches a replica does not mean to depose its primary.
                Mandate::Override(_) if status.doing == Doing::Leading => {
                    self.seal(server, None, true);
                }
                Mandate::Override(_) => {}
                Mandate::Replace(replaced) if replaced == status.record.primary() => {}
                Mandate::Replace(_) | Mandate::Resume => {
                    return Some(Role::Replica(Replica::redirected(server, primary.clone())));
                }
            }
        }
        let heard = self.answers.iter().position(|old| old.status.record.id == status.record.id);
        match heard {
            // An answer to an earlier round may come after a promise.
            Some(at) if self.answers[at].status.record.promised > status.record.promised => {}
            Some(at) => self.answers[at] = Answer { status, heard_at: server.now() },
            None => self.answers.push(Answer { status, heard_at: server.now() }),
        }
        None
    }

    pub fn take_offer(
        &mut self,
        server: &mut Server,
        offer: &Status,
        exact_at: Option<u64>,
    ) -> Result<(), Declined> {
        match &self.stage {
            // A source may have restarted with less than it had when it promised.
            Stage::Copying { won, source, ends_readiness, .. }
                if offer.record.id == *source
                    && offer.record.promised == won.term
                    && (offer.record.is_whole || *ends_readiness) =>
            {
                server.take_offer(offer, exact_at);
                Ok(())
            }
            _ => Err(Declined::Outdated),
        }
    }

    pub fn note_stored(&mut self, server: &mut Server, position: u64) {
        if let Stage::Copying { won, until, ends_readiness, .. } = &self.stage
            && position >= *until
        {
            let won = won.clone();
            self.seal(server, Some(won), *ends_readiness);
        }
    }

    pub fn note_lost_data(&mut self, server: &mut Server) {
        if !self.is_seceding() {
            self.start_over(server);
        }
    }

    pub fn take_office(&mut self, server: &mut Server) -> Option<Role> {
        let Stage::Sealing(won) = &mut self.stage else { return None };
        Some(Role::Primary(match won.take() {
            Some(won) => Primary::succeed(server, won),
            None => {
                server.record.standing = Standing::Member;
                Primary::found(server)
            }
        }))
    }

    pub fn advance(&mut self, server: &mut Server) {
        let now = server.now();
        let memory = server.facts.policy.lease.max(4 * PATIENCE);
        self.answers.retain(|answer| now < answer.heard_at.saturating_add(memory));
        if self.term().is_some_and(|term| server.record.promised != term) {
            self.start_over(server);
        }
        match &self.stage {
            Stage::Asking => self.consider_claim(server),
            Stage::Claiming(term) => self.count_promises(server, *term, memory),
            Stage::Copying { source, ends_readiness, .. } => {
                let is_there = |status: &Status| {
                    status.record.id == *source && (status.record.is_whole || *ends_readiness)
                };
                if !self.answers.iter().any(|answer| is_there(&answer.status)) {
                    self.start_over(server);
                }
            }
            Stage::Sealing(_) => {}
        }
        if now >= self.next_round && !self.is_seceding() {
            self.next_round = server.after(server.beat());
            let claim = self.term().map(|_| Message::Claim(server.status(self.doing())));
            server.call_group(&claim.unwrap_or(Message::Ask));
        }
    }

    fn has_waited(&self, server: &Server) -> bool {
        server.now() >= self.stage_began.saturating_add(PATIENCE.min(server.beat()))
    }

    fn is_overdue(&self, server: &Server) -> bool {
        server.now() >= self.began.saturating_add(OVERRIDE_AFTER)
    }

    /// An operator's setting lets a primary go on without its witnesses.
    fn needs_no_witness(&self, server: &Server) -> bool {
        server.facts.policy.may_go_alone()
            && server.record.primary() == Some(server.record.id)
            && self.is_overdue(server)
    }

    /// Whether these servers, with this one, are enough; and if so, whose data counts.
    fn assess(&self, server: &Server, others: &[&Status]) -> Result<Source, Cause> {
        let decision = server.record.decision.as_ref().ok_or(Cause::NoSource)?;
        let own = server.status(self.doing());
        // Our own comes last, so that it wins a tie.
        let all = || others.iter().copied().chain([&*own]);
        let agrees = |id| all().any(|status| status.record.id == id);
        let needs_no_witness = self.needs_no_witness(server);
        if !needs_no_witness && !decision.all_witnesses().all(|set| is_majority(set, agrees)) {
            return Err(Cause::NoMajority);
        }
        let in_sync = all().filter(|status| decision.in_sync.contains(&status.record.id));
        let best = in_sync
            .max_by_key(|status| (status.record.is_whole, status.mark(), status.position))
            .ok_or(Cause::NoSource)?;
        // If all of them have lost writes, no waiting will bring those back.
        let is_best_of_all = needs_no_witness || decision.in_sync.iter().all(|&id| agrees(id));
        if !best.record.is_whole && !is_best_of_all {
            return Err(Cause::NoSource);
        }
        Ok(Source {
            id: best.record.id,
            position: best.position,
            address: best.record.address.clone(),
            is_whole: best.record.is_whole,
        })
    }

    fn consider_claim(&mut self, server: &mut Server) {
        let answers: Vec<_> = self.answers.iter().map(|answer| &answer.status).collect();
        let has_answered = |id| id == server.record.id || answers.iter().any(|s| s.record.id == id);
        let mut named = server.record.decision.iter().flat_map(|decision| &decision.addresses);
        let has_heard_enough = named.all(|(id, _)| has_answered(*id)) || self.has_waited(server);
        let gives_way = self.mandate == Mandate::Resume
            && answers.iter().any(|status| status.doing == Doing::Electing);
        match self.assess(server, &answers) {
            Ok(_) if has_heard_enough && !gives_way => {
                let highest = answers.iter().map(|status| status.record.promised).max();
                let term = server.new_term(highest.unwrap_or_default());
                self.enter(server, Stage::Claiming(term));
            }
            Ok(_) => {}
            Err(_) if matches!(self.mandate, Mandate::Override(_)) && self.is_overdue(server) => {
                self.seal(server, None, true);
            }
            Err(cause) => self.obstacle = cause,
        }
    }

    fn count_promises(&mut self, server: &mut Server, term: Term, give_up_after: Micros) {
        let answers = self.answers.iter();
        let promises: Vec<_> =
            answers.filter(|answer| answer.status.record.promised == term).collect();
        let statuses: Vec<_> = promises.iter().map(|answer| &answer.status).collect();
        let is_complete = promises.len() == self.answers.len() || self.has_waited(server);
        let (Ok(source), Some(decision), true) =
            (self.assess(server, &statuses), &server.record.decision, is_complete)
        else {
            if server.now() >= self.stage_began.saturating_add(give_up_after) {
                self.start_over(server);
            }
            return;
        };
        let won = Succession {
            term,
            from: Arc::clone(decision),
            in_sync: still_in_sync(decision, &statuses),
            leases_until: promises
                .iter()
                .map(|answer| answer.heard_at.saturating_add(with_drift(answer.status.leases_left)))
                .fold(server.leases_until, Micros::max),
        };
        let ends_readiness = !source.is_whole;
        match source.address.filter(|_| source.id != server.record.id) {
            Some(address) => {
                server.start_work(Work::Copy(address));
                let until = source.position;
                self.enter(
                    server,
                    Stage::Copying { won, source: source.id, until, ends_readiness },
                );
            }
            None if source.id == server.record.id => self.seal(server, Some(won), ends_readiness),
            None => self.start_over(server),
        }
    }

    pub fn verdict(&self, now: Micros) -> Verdict {
        let cause = match self.stage {
            Stage::Asking => self.obstacle,
            Stage::Copying { .. } => Cause::Copying,
            Stage::Claiming(_) | Stage::Sealing(_) => Cause::Changing,
        };
        let is_settling = now < self.began.saturating_add(SETTLING);
        Verdict { is_settling, ..Verdict::refusing(cause) }
    }
}

fn still_in_sync(decision: &Decision, promises: &[&Status]) -> Vec<ServerId> {
    let whole = promises.iter().filter(|status| status.record.is_whole);
    whole.map(|status| status.record.id).filter(|id| decision.in_sync.contains(id)).collect()
}

/// A time that another server has measured, as long as it can be on our clock.
fn with_drift(time: Micros) -> Micros {
    time.saturating_add(time / 20)
}

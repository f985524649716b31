//! Hands each event to the role that it concerns, and changes the role.

use super::follower::Follower;
use super::handover::Handing;
use super::history::History;
use super::io::{By, Declined, Effect, Event, Facts, Jobs, LinkId};
use super::message::{Hello, Message};
use super::primary::{Primary, Succession};
use super::record::{Doing, Record, Standing, Status};
use super::replica::Replica;
use super::server::{Mandate, Orders, PastReign, Server};
use super::verdict::{Cause, Verdict};
use super::{Micros, Role, SETTLING, outwait};
use crate::config::Address;

/// What a server finds when it starts.
pub struct Start {
    pub record: Option<Record>,
    /// The primary that its settings name.
    pub primary: Option<Address>,
    /// Its data may lack what it has confirmed.
    pub may_lack_writes: bool,
    /// Its directory is a copy, so the original may be running.
    pub is_copy: bool,
    /// How long a founder waits for replicas to say that it is none.
    pub founders_pause: Micros,
    pub seed: u64,
}

pub struct Machine {
    server: Server,
    role: Role,
}

impl Machine {
    pub fn start(start: Start, facts: Facts) -> Self {
        let mut rng = fastrand::Rng::with_seed(start.seed);
        let mut record = start.record.unwrap_or_default();
        if record.id == 0 {
            record.id = rng.u64(..);
        }
        if start.may_lack_writes {
            record.note_loss();
            record.history = History::default();
        }
        if start.is_copy {
            if record.is_alone() && !record.is_replica {
                record = Record::default();
            } else {
                record.standing = Standing::Copy;
            }
            record.id = rng.u64(..);
        }
        // Someone has written `replicaof` into the settings of a server that has always stood
        // alone. On any other, that line may be left over from before a failover.
        let has_stood_alone =
            record.standing == Standing::Founder && record.address.is_none() && !record.is_replica;
        record.may_drop_data |= start.primary.is_some() && has_stood_alone;

        let leases_until = facts.now.saturating_add(outwait(record.lease));
        let past_reign = (record.primary() == Some(record.id)).then(|| PastReign {
            term: record.epoch().term,
            leases_until,
            recalled: Vec::new(),
            confirmed: None,
        });
        let mut server = Server {
            record,
            orders: start.primary.map_or(Orders::Lead(Mandate::Resume), Orders::Follow),
            facts,
            effects: Vec::new(),
            jobs: Jobs::default(),
            rng,
            leases_until,
            past_reign,
            coming_history: None,
            generation: 0,
            last_job: 0,
        };
        let role = first_role(&mut server, start.founders_pause);
        let mut machine = Self { server, role };
        machine.advance(true);
        machine
    }

    /// Afterwards: put the record on disk, then the verdict in force, then carry out the effects.
    pub fn step(&mut self, event: Event, facts: Facts) -> Result<(), Declined> {
        self.server.facts = facts;
        if let Role::Primary(primary) = &mut self.role {
            primary.followers.iter_mut().for_each(|follower| follower.begin_step(&facts));
        }
        let is_tick = matches!(event, Event::Tick);
        let outcome = self.handle(event);
        self.advance(is_tick);
        outcome
    }

    fn handle(&mut self, event: Event) -> Result<(), Declined> {
        let server = &mut self.server;
        match (event, &mut self.role) {
            (Event::Received(link, message), _) => self.receive(link, message),
            (Event::Closed(link), Role::Primary(primary)) => primary.note_closed(link, false),
            (Event::Closed(link), Role::Replica(replica)) if replica.address_of(link).is_some() => {
                replica.drop_link(server);
            }
            (Event::Tick | Event::Closed(_), _) => {}

            (Event::Promote(by), _) => self.promote(by),
            (Event::Follow(primary, by), _) => self.follow(primary, by),
            (Event::Awaited, Role::Replica(replica)) => replica.hurry(server),
            (Event::HandOver(order), Role::Primary(primary)) if primary.handing.is_none() => {
                primary.handing = Some(Handing::on_command(server, primary, &order)?);
            }
            (Event::HandOver(_), Role::Primary(_)) => return Err(Declined::HandingOver),
            (Event::HandOver(_), _) => return Err(Declined::NotPrimary),
            (Event::AbortHandOver, Role::Primary(primary)) if primary.handing.is_some() => {
                primary.handing = None;
            }
            (Event::AbortHandOver, _) => return Err(Declined::NotHandingOver),
            (Event::Stop, Role::Stopped) => {}
            (Event::Stop, _) => self.obey(None, true),
            (Event::Resume, Role::Stopped) => self.change_role(Role::as_ordered),
            (Event::Awaited | Event::Resume, _) => {}

            (Event::Dialed { job, link, address }, Role::Replica(replica))
                if server.jobs.has(job) =>
            {
                replica.note_dialed(server, link, address);
            }
            (Event::Dialed { link, .. }, _) => server.effects.push(Effect::Close(link)),
            (Event::FoundRedis { job }, Role::Replica(replica)) if server.jobs.has(job) => {
                replica.note_redis(server)?;
            }
            (Event::RedisLink { job, is_up }, Role::Replica(replica)) if server.jobs.has(job) => {
                replica.note_redis_link(server, is_up);
            }
            (Event::Offered { job, source, exact_at }, role) if server.jobs.has(job) => {
                match role {
                    Role::Replica(replica) => replica.take_offer(server, &source, exact_at)?,
                    Role::Candidate(candidate) => {
                        candidate.take_offer(server, &source, exact_at)?
                    }
                    _ => return Err(Declined::Outdated),
                }
            }
            (Event::Stored { job, position }, role) if server.jobs.has(job) => {
                server.note_stored(position);
                match role {
                    Role::Replica(replica) => replica.note_stored(server, position),
                    Role::Candidate(candidate) => candidate.note_stored(server, position),
                    _ => {}
                }
            }
            (Event::Sealed { job }, Role::Candidate(candidate)) if server.jobs.has(job) => {
                if let Some(role) = candidate.take_office(server) {
                    self.role = role;
                }
            }
            (Event::LostData, role) => {
                server.record.note_loss();
                server.set_history(History::default());
                match role {
                    Role::Replica(replica) => replica.drop_link(server),
                    Role::Candidate(candidate) => candidate.note_lost_data(server),
                    _ => {}
                }
            }
            (
                Event::FoundRedis { .. }
                | Event::RedisLink { .. }
                | Event::Offered { .. }
                | Event::Stored { .. }
                | Event::Sealed { .. },
                _,
            ) => return Err(Declined::Outdated),
        }
        Ok(())
    }

    fn advance(&mut self, is_tick: bool) {
        let server = &mut self.server;
        if let Role::Replica(replica) = &mut self.role
            && let Some(role) = replica.advance(server, is_tick)
        {
            self.role = role;
        }
        match &mut self.role {
            Role::Primary(primary) => primary.advance(server),
            Role::Candidate(candidate) => candidate.advance(server),
            Role::Replica(_) | Role::Stranded { .. } | Role::Stopped => {}
        }
        let was_last_primary = Some(server.record.promised) == server.ended_reign();
        if server.now() >= server.leases_until
            || was_last_primary && matches!(self.role, Role::Stopped)
        {
            server.record.lease = 0;
            server.leases_until = 0;
        }
        server.record.is_replica = matches!(server.orders, Orders::Follow(_));
    }

    fn change_role(&mut self, next: impl FnOnce(&mut Server) -> Role) {
        match &mut self.role {
            Role::Primary(primary) => primary.step_down(&mut self.server),
            Role::Replica(replica) => replica.drop_link(&mut self.server),
            Role::Candidate(_) | Role::Stranded { .. } | Role::Stopped => {}
        }
        self.role = next(&mut self.server);
    }

    /// Takes up new orders, or stops. A replica first has a word with its primary, if it can.
    fn obey(&mut self, promoted_by: Option<By>, stops: bool) {
        let stops = stops
            || matches!(self.role, Role::Stopped)
            || matches!(&self.role, Role::Replica(replica) if replica.is_stopping());
        if let Role::Replica(replica) = &mut self.role
            && replica.wind_down(&mut self.server, promoted_by.filter(|_| !stops), stops)
        {
            return;
        }
        self.change_role(if stops { Role::stopped } else { Role::as_ordered });
    }

    fn promote(&mut self, by: By) {
        let record = &self.server.record;
        // Nothing is known of what an asynchronous primary has acknowledged, nor ever will be.
        let is_hopeless =
            !self.server.facts.policy.waits || record.standing == Standing::CopiesRedis;
        let by = if is_hopeless { By::Operator } else { by };
        match (&mut self.role, by) {
            (Role::Primary(primary), By::Operator)
                if primary.verdict(&self.server).lease_until > self.server.now() =>
            {
                self.server.record.standing = Standing::Member;
                return;
            }
            (Role::Primary(primary), By::Operator) if primary.opens_at > self.server.now() => {
                self.server.record.standing = Standing::Member;
                return;
            }
            (Role::Primary(_) | Role::Stranded { .. }, By::Sentinel) => return,
            (Role::Candidate(candidate), _) if candidate.is_seceding() => return,
            _ => {}
        }
        self.server.orders = Orders::Lead(match by {
            By::Sentinel => Mandate::Replace(record.primary()),
            By::Operator => Mandate::Override(record.primary()),
        });
        self.obey(Some(by), false);
    }

    fn follow(&mut self, primary: Address, by: By) {
        let orders = Orders::Follow(primary);
        let is_known = std::mem::replace(&mut self.server.orders, orders.clone()) == orders;
        let is_in_sync =
            matches!(&self.role, Role::Replica(replica) if replica.holds_lease(self.server.now()));
        // Leave to drop the data is for this primary only, and lapses once it has welcomed us.
        if !(is_known && (is_in_sync || by == By::Sentinel)) {
            let record = &mut self.server.record;
            record.may_drop_data = by == By::Operator || record.standing == Standing::CopiesRedis;
        }
        if !is_known {
            self.obey(None, false);
        }
    }

    fn doing(&self) -> Doing {
        match &self.role {
            Role::Primary(_) => Doing::Leading,
            Role::Replica(replica) => replica.doing(self.server.now()),
            Role::Candidate(candidate) => candidate.doing(),
            Role::Stranded { .. } | Role::Stopped => Doing::Waiting,
        }
    }

    fn send_status(&mut self, link: LinkId) {
        let status = self.status();
        self.server.send(link, Message::Status(status));
    }

    fn receive(&mut self, link: LinkId, message: Message) {
        let server = &mut self.server;
        let next = match (message, &mut self.role) {
            (Message::Release, role) => {
                if let Role::Primary(primary) = role {
                    primary.note_closed(link, true);
                }
                if let Some(reign) = &mut server.past_reign {
                    reign.recalled.retain(|(own, _)| *own != link);
                }
                None
            }
            (_, Role::Stopped) => None,
            (Message::Ask, _) => return self.send_status(link),
            (Message::Claim(status), _) => return self.take_claim(link, &status),
            (Message::Hello(hello), _) => return self.take_hello(link, *hello),
            (message, Role::Replica(replica)) if replica.address_of(link).is_some() => {
                replica.hear(server, message)
            }
            (Message::Status(status), Role::Candidate(candidate)) => {
                candidate.hear(server, *status)
            }
            (Message::Status(status), Role::Primary(_)) => return self.check_reign(&status),
            (Message::Confirm(confirm), Role::Primary(primary)) => {
                primary.take_confirm(server, link, confirm);
                None
            }
            _ => None,
        };
        if let Some(role) = next {
            self.role = role;
        }
    }

    /// A server that has promised a later term will never confirm to us again.
    fn check_reign(&mut self, other: &Status) {
        let record = &self.server.record;
        if matches!(self.role, Role::Primary(_))
            && record.is_kin(&other.record)
            && other.record.promised > record.promised
        {
            self.change_role(Role::as_ordered);
        }
    }

    fn take_claim(&mut self, link: LinkId, candidate: &Status) {
        let term = candidate.record.promised;
        let (dialed, is_bound) = match &self.role {
            Role::Replica(replica) => (replica.address_of(link), replica.is_stopping()),
            Role::Candidate(candidate) => (None, candidate.is_seceding()),
            Role::Primary(_) => (None, false),
            Role::Stranded { .. } | Role::Stopped => (None, true),
        };
        let address = dialed.or(candidate.record.address.as_ref()).cloned();
        let is_kin = self.server.record.is_kin(&candidate.record);
        if let Some(address) = address.filter(|_| is_kin && !is_bound) {
            if term > self.server.record.promised {
                let (was_primary, is_unasked) = match &self.role {
                    Role::Primary(primary) => {
                        (true, !primary.handing.as_ref().is_some_and(|own| own.is_own))
                    }
                    _ => (false, true),
                };
                self.server.record.promised = term;
                self.change_role(|server| {
                    Role::Replica(Replica::pledged(server, address, is_unasked))
                });
                // Writes may have been acknowledged since the facts were read, so a primary's
                // position counts only from its next step. Its `Hello` will carry it.
                if was_primary {
                    return;
                }
            } else if term == self.server.record.promised
                && let Role::Replica(replica) = &mut self.role
            {
                replica.renew_pledge(&self.server);
            }
        }
        self.send_status(link);
        if let Role::Replica(replica) = &mut self.role
            && replica.address_of(link).is_some()
        {
            replica.drop_link(&mut self.server);
        }
    }

    fn take_hello(&mut self, link: LinkId, hello: Hello) {
        self.check_reign(&hello.status);
        self.check_place(&hello);
        let own = self.status();
        let server = &mut self.server;
        match &mut self.role {
            Role::Primary(primary)
                if hello.status.may_follow(&own) && hello.status.record.id != own.record.id =>
            {
                primary.welcome(server, link, hello);
            }
            Role::Candidate(candidate) => {
                server.record.address.get_or_insert(hello.dialed);
                candidate.greet(server, link);
                if let Some(role) = candidate.hear(server, hello.status) {
                    self.role = role;
                }
            }
            _ => self.send_status(link),
        }
    }

    /// A replica may know that the server at our address had writes which we lack. With nothing
    /// of our own to lose, we fetch them as any candidate does.
    fn check_place(&mut self, hello: &Hello) {
        let own = self.status();
        let theirs = &hello.status.record;
        let is_stranded = matches!(self.role, Role::Stranded { .. });
        if is_stranded && own.record.standing == Standing::Upgraded {
            if hello.status.mark().is_some_and(|mark| own.record.history.holds(mark, own.position))
            {
                self.server.record.standing = Standing::Member;
                self.change_role(|server| Role::Primary(Primary::found(server)));
            }
            return;
        }
        let Some(decision) = &theirs.decision else { return };
        let has_nothing = own.is_empty && own.position == 0;
        let was_here =
            has_nothing || decision.addresses.iter().any(|(_, address)| *address == hello.dialed);
        if is_stranded && was_here {
            if own.record.standing == Standing::Copy && own.record.is_kin(theirs) {
                self.server.record.standing = Standing::Member;
            } else if has_nothing {
                self.server.join_group_of(theirs);
                self.server.set_history(History::default());
            } else {
                return;
            }
            self.server.record.address = Some(hello.dialed.clone());
            self.change_role(Role::as_ordered);
        } else if matches!(self.role, Role::Primary(_))
            && was_here
            && !hello.status.may_follow(&own)
        {
            let is_rolled_back = own.record.decision.is_some_and(|own| own.group == decision.group);
            if own.record.standing == Standing::Founder || is_rolled_back {
                self.server.record.standing = Standing::Disowned;
                self.change_role(Role::as_ordered);
            }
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

/// A server that knows of no other needs no election.
fn first_role(server: &mut Server, founders_pause: Micros) -> Role {
    let record = &mut server.record;
    if server.orders != Orders::Lead(Mandate::Resume) || !record.is_alone() {
        return Role::as_ordered(server);
    }
    // It came from a primary, which may have gone on.
    if record.is_replica && record.decision.is_none() && !server.facts.is_empty {
        record.standing = Standing::Disowned;
    }
    if matches!(record.standing, Standing::Disowned | Standing::Upgraded) {
        return Role::as_ordered(server);
    }
    Role::Primary(match record.decision.clone() {
        Some(from) => {
            let term = server.new_term(from.epoch.term);
            let leases_until = server.leases_until;
            Primary::succeed(server, Succession { term, from, in_sync: Vec::new(), leases_until })
        }
        None => {
            record.standing = Standing::Founder;
            let mut primary = Primary::found(server);
            primary.opens_at = server.after(founders_pause);
            primary
        }
    })
}

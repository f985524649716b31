//! Hands each event to the role that it concerns, and changes the role.

mod peers;
mod start;
mod view;

pub use start::Start;

use super::Role;
use super::handover::Handing;
use super::history::History;
use super::io::{By, Declined, Effect, Event, Facts};
use super::record::Standing;
use super::server::{Mandate, Orders, Server};
use crate::config::Address;

pub struct Machine {
    server: Server,
    role: Role,
}

impl Machine {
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
                let outcome = replica.note_redis(server);
                // A Sentinel that watches the Redis which we have taken over from keeps sending us back.
                if outcome.is_err() && server.record.primary() == Some(server.record.id) {
                    server.orders = Orders::Lead(Mandate::Resume);
                    self.change_role(Role::as_ordered);
                }
                outcome?;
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
            (Role::Primary(primary), By::Operator) if !primary.is_in_doubt(&self.server) => {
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
}

//! A server that follows a primary: it records its decisions, confirms its stream and holds a lease.

use super::candidate::Candidate;
use super::decision::{ServerId, Term};
use super::history::History;
use super::io::{By, Declined, Effect, LinkId, Work};
use super::message::{Beat, Confirm, Hello, Message, Wish};
use super::record::{Doing, Standing, Status};
use super::server::{Mandate, Orders, Server};
use super::verdict::{Cause, Verdict};
use super::{Micros, Role, SETTLING};
use crate::config::Address;

/// Sentinel sees a promotion within about a second, and takes another before all its answers name
/// the new primary. Clients are served best if the old one works until halfway through that.
const HEIR_WAIT_ONCE_SEEN: Micros = 550_000;
const HEIR_WAIT: Micros = 1_700_000;

pub struct Replica {
    primary: Address,
    link: Option<Upstream>,
    lease_until: Micros,
    plan: Plan,
    /// Why we may have no lease.
    doubt: Cause,
}

struct Upstream {
    id: LinkId,
    /// The primary and its term, once it has welcomed us.
    reign: Option<(ServerId, Term)>,
    heard_at: Micros,
    /// The primary's, which may differ from our setting.
    lease: Micros,
    supports_until: Micros,
    position: Option<u64>,
}

enum Plan {
    Stay,
    /// We have promised a candidate its term. If it falls silent, we go back to our orders.
    Pledged {
        since: Micros,
        until: Micros,
        is_unasked: bool,
    },
    /// We have been promoted while our primary is well, and will ask it to hand over.
    Inherit {
        at: Micros,
    },
    /// We are signing out of the group.
    Leave {
        until: Micros,
        stops: bool,
    },
}

impl Replica {
    pub fn start(server: &mut Server, primary: Address) -> Self {
        server.start_following(primary.clone());
        Self { primary, link: None, lease_until: 0, plan: Plan::Stay, doubt: Cause::OutOfSync }
    }

    /// Follows a primary that nobody has told it to, since its group does.
    pub fn redirected(server: &mut Server, primary: Address) -> Self {
        if matches!(server.orders, Orders::Lead(_)) {
            server.effects.push(Effect::Deposed);
        }
        server.orders = Orders::Follow(primary.clone());
        Self::start(server, primary)
    }

    /// `is_unasked` unless our own `FAILOVER` has made the candidate one.
    pub fn pledged(server: &mut Server, candidate: Address, is_unasked: bool) -> Self {
        let plan = Plan::Pledged { since: server.now(), until: pledge_end(server), is_unasked };
        Self { plan, ..Self::start(server, candidate) }
    }

    pub fn renew_pledge(&mut self, server: &Server) -> bool {
        let Plan::Pledged { until, .. } = &mut self.plan else { return false };
        *until = pledge_end(server);
        true
    }

    /// The address that we dialed, if that is this link.
    pub fn address_of(&self, link: LinkId) -> Option<&Address> {
        self.link.as_ref().is_some_and(|own| own.id == link).then_some(&self.primary)
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.plan, Plan::Leave { stops: true, .. })
    }

    pub fn doing(&self, now: Micros) -> Doing {
        match self.plan {
            Plan::Pledged { .. } | Plan::Inherit { .. } => Doing::Electing,
            Plan::Stay | Plan::Leave { .. } => Doing::Following {
                primary: self.primary.clone(),
                has_lease: now < self.lease_until,
            },
        }
    }

    pub fn drop_link(&mut self, server: &mut Server) {
        self.lease_until = 0;
        server.jobs.data = None;
        if let Some(link) = self.link.take() {
            server.send(link.id, Message::Release);
            server.effects.push(Effect::Close(link.id));
        }
    }

    /// Whether the primary has spoken within the last three beats.
    fn is_linked(&self, now: Micros) -> bool {
        self.link.as_ref().is_some_and(|link| {
            link.reign.is_some() && now < link.heard_at.saturating_add(link.lease / 8 * 3)
        })
    }

    pub fn note_dialed(&mut self, server: &mut Server, link: LinkId, address: Address) {
        self.drop_link(server);
        self.link = Some(Upstream {
            id: link,
            reign: None,
            heard_at: server.now(),
            lease: server.facts.policy.lease,
            supports_until: 0,
            position: None,
        });
        let status = *server.status(self.doing(server.now()));
        let hello = Hello { status, address, dialed: self.primary.clone() };
        server.send(link, Message::Hello(Box::new(hello)));
    }

    /// For a message on the link to our primary.
    pub fn hear(&mut self, server: &mut Server, message: Message) -> Option<Role> {
        self.link.as_mut()?.heard_at = server.now();
        match message {
            Message::Welcome(status, address) => self.take_welcome(server, &status, address),
            Message::Beat(beat) => self.take_beat(server, beat),
            Message::Status(status) => return self.take_rebuff(server, &status),
            Message::Farewell => return self.finish_leaving(server, true),
            Message::TakeOver if !matches!(self.plan, Plan::Leave { .. }) => {
                let mandate = Mandate::Replace(server.record.primary());
                server.orders = Orders::Lead(mandate);
                self.drop_link(server);
                return Some(Role::Candidate(Candidate::start(server, mandate)));
            }
            _ => {}
        }
        None
    }

    fn take_welcome(&mut self, server: &mut Server, primary: &Status, address: Address) {
        let may_follow = server.status(Doing::Waiting).may_follow(primary);
        self.doubt = if may_follow { Cause::OutOfSync } else { Cause::KeepsData };
        let term = primary.record.epoch().term;
        let is_kin = server.record.is_kin(&primary.record);
        if !may_follow || is_kin && term < server.record.promised {
            return self.drop_link(server);
        }
        let id = server.record.id;
        if is_kin {
            server.learn(&primary.record);
        } else {
            server.join_group_of(&primary.record);
        }
        server.record.standing = Standing::Member;
        server.record.may_drop_data = false;
        server.record.address = Some(address);
        if let Plan::Pledged { is_unasked, .. } = self.plan {
            if is_unasked && matches!(server.orders, Orders::Lead(_)) {
                server.effects.push(Effect::Deposed);
            }
            server.orders = Orders::Follow(self.primary.clone());
            self.plan = Plan::Stay;
        }
        match &mut self.link {
            Some(link) if server.record.id == id => {
                link.reign = Some((primary.record.id, term));
                server.start_work(Work::Copy(self.primary.clone()));
            }
            // The primary knows us by the name that we had in our old group.
            _ => self.drop_link(server),
        }
    }

    /// The server that we dialed is no primary, or not one for us.
    fn take_rebuff(&mut self, server: &mut Server, status: &Status) -> Option<Role> {
        self.drop_link(server);
        if !server.record.is_kin(&status.record) {
            self.doubt = match status.doing {
                Doing::Following { .. } => Cause::FollowsReplica,
                _ if server.status(Doing::Waiting).may_follow(status) => Cause::OutOfSync,
                _ => Cause::KeepsData,
            };
            return None;
        }
        self.doubt = Cause::OutOfSync;
        let (Doing::Following { primary, has_lease }, Plan::Stay) = (&status.doing, &self.plan)
        else {
            return None;
        };
        let was_primary = server.record.primary() == Some(server.record.id)
            && server.record.epoch() >= status.record.epoch();
        if was_primary && server.record.address.as_ref() == Some(primary) {
            // Each follows the other, as after a FAILOVER and a restart with the old settings.
            server.orders = Orders::Lead(Mandate::Resume);
            return Some(Role::Candidate(Candidate::start(server, Mandate::Resume)));
        }
        let is_other = status.record.primary() != Some(server.record.id);
        (*has_lease && is_other).then(|| Role::Replica(Self::redirected(server, primary.clone())))
    }

    fn take_beat(&mut self, server: &mut Server, beat: Beat) {
        let Some(link) = self.link.as_mut().filter(|link| link.reign.is_some()) else { return };
        link.lease = beat.lease;
        link.supports_until = beat.supports_until;
        server.stand_behind(beat.lease);
        if let Some(decision) = beat.decision.filter(|new| new.epoch > server.record.epoch()) {
            server.record.decision = Some(decision);
        }
        server.record.settled = server.record.settled.max(beat.settled);
        if beat.is_current {
            server.record.note_synced();
        }
        if !matches!(self.plan, Plan::Leave { .. }) {
            self.lease_until = self.lease_until.max(beat.granted_until);
        }
        self.confirm(server);
    }

    fn confirm(&self, server: &mut Server) {
        let Some(link) = self.link.as_ref().filter(|link| link.reign.is_some()) else { return };
        let policy = server.facts.policy;
        let confirm = Confirm {
            epoch: server.record.epoch(),
            position: link.position,
            supports_until: link.supports_until,
            sent_at: server.now(),
            takes_leases: policy.waits,
            can_lead: policy.waits && policy.can_lead,
            wish: match self.plan {
                Plan::Leave { .. } => Wish::Leave,
                Plan::Inherit { at } if server.now() >= at => Wish::Lead,
                _ => Wish::Stay,
            },
            ended: server.ended_reign(),
        };
        server.send(link.id, Message::Confirm(confirm));
    }

    pub fn take_offer(
        &mut self,
        server: &mut Server,
        source: &Status,
        exact_at: Option<u64>,
    ) -> Result<(), Declined> {
        let reign = Some((source.record.id, source.record.epoch().term));
        let link = self.link.as_mut().filter(|link| link.reign == reign);
        let link = link.filter(|_| source.doing == Doing::Leading).ok_or(Declined::Outdated)?;
        link.position = None;
        server.take_offer(source, exact_at);
        Ok(())
    }

    pub fn note_stored(&mut self, server: &mut Server, position: u64) {
        // Until then the data is not that of its position.
        if let Some(link) = self.link.as_mut().filter(|_| server.coming_history.is_none()) {
            link.position = Some(position);
            if !server.facts.policy.waits {
                server.record.note_synced();
            }
            self.confirm(server);
        }
    }

    pub fn note_redis(&mut self, server: &mut Server) -> Result<(), Declined> {
        let is_copy = server.record.standing == Standing::CopiesRedis;
        // Release 0.1 kept no note of which kind its primary was.
        let may_follow = is_copy
            || server.record.standing == Standing::UpgradedReplica
            || server.status(Doing::Waiting).is_expendable();
        self.doubt = if may_follow { Cause::OutOfSync } else { Cause::KeepsData };
        if !may_follow {
            return Err(Declined::KeepsData);
        }
        if !is_copy {
            server.leave_group();
            server.record.standing = Standing::CopiesRedis;
            server.record.may_drop_data = true;
        }
        server.set_history(History::default());
        Ok(())
    }

    /// Redis never waits for us, so a link that is up is as near to a lease as we can get.
    pub fn note_redis_link(&mut self, server: &mut Server, is_up: bool) {
        self.lease_until = if is_up { Micros::MAX } else { 0 };
        if is_up {
            server.record.note_synced();
        }
    }

    /// Call it when the orders have changed, or for a stop. Returns false if the new role need
    /// not wait for a word with the primary.
    pub fn wind_down(&mut self, server: &mut Server, promoted_by: Option<By>, stops: bool) -> bool {
        if !self.is_linked(server.now()) {
            return false;
        }
        let has_lease = self.holds_lease(server.now());
        self.plan = match (promoted_by, &self.plan) {
            (Some(By::Sentinel), Plan::Inherit { .. }) => return true,
            (Some(By::Sentinel), _) if has_lease => Plan::Inherit { at: server.after(HEIR_WAIT) },
            (Some(By::Sentinel), _) => return false,
            (_, &Plan::Leave { until, .. }) => Plan::Leave { until, stops },
            _ => {
                self.lease_until = 0;
                // Long enough for the primary to drop a dead server with our vote.
                let lease = self.link.as_ref().map_or(0, |link| link.lease);
                Plan::Leave { until: server.after(lease.saturating_add(lease / 2)), stops }
            }
        };
        self.confirm(server);
        true
    }

    pub fn hurry(&mut self, server: &Server) {
        if let Plan::Inherit { at } = &mut self.plan {
            *at = server.after(HEIR_WAIT_ONCE_SEEN).min(*at);
        }
    }

    fn finish_leaving(&mut self, server: &mut Server, is_signed_out: bool) -> Option<Role> {
        let Plan::Leave { stops, .. } = self.plan else { return None };
        self.drop_link(server);
        Some(match server.orders {
            _ if stops => Role::stopped(server),
            Orders::Lead(Mandate::Override(_)) if is_signed_out => {
                // No lease rests on our word any more.
                server.leases_until = 0;
                Role::Candidate(Candidate::secede(server))
            }
            _ => Role::as_ordered(server),
        })
    }

    pub fn advance(&mut self, server: &mut Server, is_tick: bool) -> Option<Role> {
        let now = server.now();
        server.record.may_drop_data |= !server.facts.policy.waits;
        if self.link.as_ref().is_some_and(|link| now >= link.heard_at.saturating_add(silence(link)))
        {
            self.drop_link(server);
        }
        let is_over = match self.plan {
            Plan::Stay => false,
            Plan::Pledged { until, .. } => now >= until,
            Plan::Leave { until, .. } if now >= until || !self.is_linked(now) => {
                return self.finish_leaving(server, false);
            }
            Plan::Leave { .. } => false,
            Plan::Inherit { at } => {
                if is_tick && now >= at {
                    self.confirm(server);
                }
                now >= at.saturating_add(2 * server.beat()) || !self.is_linked(now)
            }
        };
        is_over.then(|| {
            self.drop_link(server);
            Role::as_ordered(server)
        })
    }

    pub fn verdict(&self, server: &Server) -> Verdict {
        let is_replica = matches!(server.orders, Orders::Follow(_));
        let doubt = if is_replica { self.doubt } else { Cause::Changing };
        let is_recent = match self.plan {
            Plan::Pledged { since, .. } => server.now() < since.saturating_add(SETTLING),
            _ => true,
        };
        Verdict {
            is_replica,
            refusal: Some(if is_replica { Cause::ReadOnly } else { Cause::Changing }),
            lease_until: if server.facts.policy.waits { self.lease_until } else { Micros::MAX },
            is_settling: !is_replica && is_recent,
            ..Verdict::refusing(doubt)
        }
    }

    pub fn holds_lease(&self, now: Micros) -> bool {
        now < self.lease_until
    }
}

fn pledge_end(server: &Server) -> Micros {
    server.after(4 * server.beat())
}

/// After this a link is dialed afresh: one across a healed partition may take long to wake up.
fn silence(link: &Upstream) -> Micros {
    link.lease.saturating_mul(2)
}

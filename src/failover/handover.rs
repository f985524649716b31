//! A planned failover, from the primary's side: pause writes, let them drain, and tell the heir.
//!
//! The heir then wins an ordinary election, so nothing here bears on the promise. The pause only
//! spares clients the errors of writes that were under way.

use super::Micros;
use super::decision::ServerId;
use super::io::{Declined, HandOver};
use super::message::Message;
use super::primary::Primary;
use super::server::Server;

/// For the commands that had been admitted when the pause began.
const LEAST_PAUSE: Micros = 5_000;

pub struct Handing {
    heir: ServerId,
    began: Micros,
    until: Micros,
    is_forced: bool,
    pub has_told_heir: bool,
    /// `FAILOVER` asked for it, rather than the heir.
    pub is_own: bool,
}

impl Handing {
    pub fn on_request(server: &Server, heir: ServerId) -> Self {
        Self {
            heir,
            began: server.now(),
            until: server.after(server.beat()),
            is_forced: true,
            has_told_heir: false,
            is_own: false,
        }
    }

    pub fn on_command(
        server: &Server,
        primary: &Primary,
        order: &HandOver,
    ) -> Result<Self, Declined> {
        let heir = primary
            .followers
            .iter()
            .filter(|follower| follower.link.is_some() && follower.confirm.position.is_some())
            .filter(|follower| match &order.to {
                Some(address) => follower.address.as_ref() == Some(address),
                None => follower.is_eligible() || !server.facts.policy.waits,
            })
            .max_by_key(|follower| (follower.is_admitted, follower.confirm.position))
            .ok_or(Declined::NoSuchReplica)?;
        Ok(Self {
            until: server.after(order.patience),
            is_forced: order.is_forced,
            is_own: true,
            ..Self::on_request(server, heir.id)
        })
    }

    /// `None` once it has been given up.
    pub fn advance(mut self, server: &mut Server, primary: &Primary) -> Option<Self> {
        let is_late = server.now() >= self.until;
        let is_ready = server.now() >= self.began.saturating_add(LEAST_PAUSE)
            && primary.is_drained(server)
            && primary.position_of(self.heir) >= Some(server.facts.end);
        if !self.has_told_heir && (is_ready || is_late && self.is_forced) {
            let mut links = primary.followers.iter().filter(|follower| follower.id == self.heir);
            server.send(links.rfind(|follower| follower.link.is_some())?.link?, Message::TakeOver);
            self.has_told_heir = true;
            self.until = server.after(4 * server.beat());
            return Some(self);
        }
        (!is_late).then_some(self)
    }
}

//! What a server does with a message from another, whatever its role.

use super::Machine;
use crate::failover::Role;
use crate::failover::history::History;
use crate::failover::io::LinkId;
use crate::failover::message::{Hello, Message};
use crate::failover::primary::Primary;
use crate::failover::record::{Standing, Status};
use crate::failover::replica::Replica;

impl Machine {
    fn send_status(&mut self, link: LinkId) {
        let status = self.status();
        self.server.send(link, Message::Status(status));
    }

    pub(super) fn receive(&mut self, link: LinkId, message: Message) {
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
            if theirs.standing == Standing::UpgradedReplica && hello.status.may_follow(&own) {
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
}

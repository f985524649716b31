//! Whether this server may acknowledge a write and may say "absent", and why not.
//!
//! A *group* is a primary and the replicas that could replace it. It keeps four rules:
//!
//! 1. A write is acknowledged once it is on the disk of every server that is *in sync*.
//! 2. Who is in sync, and who is the primary, change only by a decision that witnesses have
//!    recorded under a rising epoch. A timeout, or Sentinel, only proposes one.
//! 3. A server says "absent" only under a lease, which any later primary waits out.
//! 4. No server gives up acknowledged writes to follow a primary that lacks them, unless an
//!    operator says so.
//!
//! [`Machine`] has no I/O and no clock: events and [`Facts`] go in, and a [`Record`] to keep, a
//! [`Verdict`] to obey, and [`Effect`]s and [`Jobs`] to carry out come out. `node::group` runs it
//! in the server, and `tests/simulation` among simulated faults.

mod candidate;
mod decision;
mod follower;
mod handover;
mod history;
mod io;
mod machine;
mod message;
mod primary;
mod record;
mod replica;
mod server;
mod verdict;

pub use decision::Term;
pub use history::{Era, History, Mark};
pub use io::{By, Declined, Effect, Event, Facts, HandOver, Jobs, LinkId, Policy, Work};
pub use machine::{Machine, Start};
pub use message::Message;
pub use record::{Record, Standing, Status};
pub use verdict::{Cause, Verdict};

use candidate::Candidate;
use server::{Mandate, Orders, Server};

/// A time or a span, in microseconds.
pub type Micros = u64;

/// How long commands wait for a change of role before they are refused.
const SETTLING: Micros = 2_000_000;

/// A quarter more than the lease, since it may be counted on two other clocks that both run slow.
fn outwait(lease: Micros) -> Micros {
    lease.saturating_add(lease / 4)
}

enum Role {
    Primary(primary::Primary),
    Replica(replica::Replica),
    Candidate(Candidate),
    /// Told to lead, but only an operator or a replica's word can show that it may.
    Stranded {
        since: Micros,
    },
    Stopped,
}

impl Role {
    fn as_ordered(server: &mut Server) -> Self {
        let is_stranded = matches!(
            server.record.standing,
            Standing::Copy | Standing::Upgraded | Standing::Disowned
        );
        let is_lost = is_stranded || server.record.decision.is_none() || !server.facts.policy.waits;
        match server.orders.clone() {
            Orders::Follow(primary) => Self::Replica(replica::Replica::start(server, primary)),
            Orders::Lead(Mandate::Override(_)) if is_lost => {
                Self::Candidate(Candidate::secede(server))
            }
            Orders::Lead(_) if is_stranded => {
                server.jobs = Jobs::default();
                Self::Stranded { since: server.now() }
            }
            Orders::Lead(mandate) => Self::Candidate(Candidate::start(server, mandate)),
        }
    }

    fn stopped(server: &mut Server) -> Self {
        server.jobs = Jobs::default();
        Self::Stopped
    }
}

//! From what a data directory remembers to a server's first role.

use super::Machine;
use crate::config::Address;
use crate::failover::history::History;
use crate::failover::io::{Facts, Jobs};
use crate::failover::primary::{Primary, Succession};
use crate::failover::record::{Record, Standing};
use crate::failover::server::{Mandate, Orders, PastReign, Server};
use crate::failover::{Micros, Role, outwait};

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
        // Only the others can tell it whether it is still the primary.
        let has_led = !record.is_replica && record.primary() == Some(record.id);
        let primary =
            start.primary.filter(|primary| !(has_led && record.followed.contains(primary)));

        let leases_until = facts.now.saturating_add(outwait(record.lease));
        let past_reign = (record.primary() == Some(record.id)).then(|| PastReign {
            term: record.epoch().term,
            leases_until,
            recalled: Vec::new(),
            confirmed: None,
        });
        let mut server = Server {
            record,
            orders: primary.map_or(Orders::Lead(Mandate::Resume), Orders::Follow),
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

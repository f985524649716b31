//! One simulated server: its disk, its clock, and what the process holds in memory.

use bloomgate::internals::config::Address;
use bloomgate::internals::failover::{Facts, Machine, Micros, Policy, Record, Term, Verdict};

pub const LEASE: Micros = 2_000_000;

/// A set of items, each a bit.
pub type Items = u128;

#[derive(Clone, Default)]
pub struct Data {
    /// One item at each position.
    pub stream: Vec<u8>,
    /// What the last full sync brought, which may show more than the stream up to its position.
    pub snapshot: Items,
    pub snapshot_position: usize,
    pub items: Items,
}

impl Data {
    pub fn append(&mut self, item: u8) {
        self.stream.push(item);
        self.items |= 1 << item;
    }

    pub fn truncate(&mut self, len: usize) {
        self.stream.truncate(len.max(self.snapshot_position));
        let logged = self.stream[self.snapshot_position..].iter();
        self.items = logged.fold(self.snapshot, |items, item| items | 1 << item);
    }

    pub fn end(&self) -> u64 {
        self.stream.len() as u64
    }
}

pub struct Write {
    pub reign: Term,
    pub position: u64,
    pub item: u8,
}

pub struct Process {
    pub machine: Machine,
    pub verdict: Verdict,
    pub unacknowledged: Vec<Write>,
    /// The jobs that have been begun.
    pub following: Option<u64>,
    pub data_job: Option<u64>,
    pub is_syncing: bool,
    pub is_stopping: bool,
}

pub struct Host {
    pub process: Option<Process>,
    /// Counts the starts, so that nothing meant for one process reaches the next.
    pub run: u32,
    pub record: Option<Record>,
    pub data: Data,
    pub synced: usize,
    pub may_lack_writes: bool,
    pub disk_is_full: bool,
    /// `replicaof` in its settings.
    pub primary: Option<Address>,
    pub policy: Policy,
    pub paused_until: Micros,
    /// Parts in a thousand, against true time.
    pub clock_rate: u64,
    /// Only a sabotaged clock loses the time of a pause.
    pub clock_loss: Micros,
    /// It has been a member of the clients' group since it was last wiped.
    pub has_joined: bool,
    /// Sentinel learns of a replica from its primary.
    pub is_known: bool,
}

pub fn address(host: usize) -> Address {
    Address { host: String::new(), port: host as u16 }
}

impl Host {
    pub fn clock(&self, now: Micros) -> Micros {
        let now = if self.clock_loss > 0 { now.max(self.paused_until) } else { now };
        (1_000_000 + now - self.clock_loss) * self.clock_rate / 1000
    }

    pub fn facts(&self, now: Micros) -> Facts {
        Facts {
            now: self.clock(now),
            end: self.data.end(),
            is_empty: self.data.items == 0,
            policy: self.policy,
        }
    }

    pub fn group(&self) -> Option<u64> {
        let record = self.process.as_ref().map(|process| process.machine.record());
        Some(record.or(self.record.as_ref())?.decision.as_ref()?.group)
    }
}

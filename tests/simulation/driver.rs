//! What a server does around its machine, as `node::group` and `replication` do in the real one.

use bloomgate::internals::failover::{
    Declined, Effect, Event, LinkId, Machine, Start, Verdict, Work,
};

use crate::host::Process;
use crate::network::{Packet, Purpose};
use crate::world::{Action, CALM_START, Failure, Sabotage, World};

impl World {
    pub fn start(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        if host.process.is_some() {
            return;
        }
        let start = Start {
            record: host.record.clone(),
            primary: host.primary.clone(),
            may_lack_writes: host.may_lack_writes,
            is_copy: false,
            founders_pause: 150_000,
            seed: self.rng.u64(..),
        };
        let machine = Machine::start(start, host.facts(self.now));
        host.run += 1;
        host.synced = host.data.stream.len();
        host.process = Some(Process {
            verdict: machine.verdict(),
            machine,
            unacknowledged: Vec::new(),
            following: None,
            data_job: None,
            is_syncing: false,
            is_stopping: false,
        });
        self.trace(format_args!("{index} starts"));
        self.carry_out(index);
        self.later(index, 10_000, Action::Tick);
    }

    pub fn step(&mut self, index: usize, event: Event) -> Result<(), Declined> {
        self.trace(format_args!("{index} {event:?}"));
        let host = &mut self.hosts[index];
        let facts = host.facts(self.now);
        let outcome = host.process.as_mut().expect("it is running").machine.step(event, facts);
        self.carry_out(index);
        outcome
    }

    pub fn is_recorded(&self, host: usize) -> bool {
        !self.hosts[host].disk_is_full
            || self.hosts[host].record.as_ref() == Some(self.machine(host).record())
    }

    /// What the real server does after each step, in the same order.
    fn carry_out(&mut self, index: usize) {
        let is_recorded = self.is_recorded(index);
        let host = &mut self.hosts[index];
        let process = host.process.as_mut().expect("it is running");
        let record = process.machine.record();
        let skips = self.sabotage == Some(Sabotage::ForgetsRecord) && self.now > CALM_START;
        if is_recorded && !skips && host.record.as_ref() != Some(record) {
            host.record = Some(record.clone());
            host.may_lack_writes = false;
        }
        let group = record.decision.as_ref().map(|decision| decision.group);
        host.has_joined |= is_recorded && group.is_some() && group == self.group;
        host.is_known |= host.has_joined;
        let verdict = process.machine.verdict();
        let verdict = if is_recorded { verdict } else { verdict.unrecorded() };
        let is_news = Verdict { lease_until: 0, confirmed: None, ..verdict }
            != Verdict { lease_until: 0, confirmed: None, ..process.verdict };
        process.verdict = verdict;
        let effects: Vec<_> = process.machine.take_effects().collect();
        if is_news {
            self.trace(format_args!("{index} => {verdict:?}"));
        }
        for effect in effects {
            match effect {
                Effect::Send(link, message) if is_recorded => {
                    self.send(link, Packet::Control(message))
                }
                Effect::Send(link, _) | Effect::Close(link) => self.close(link),
                Effect::Call(to, message) if is_recorded => {
                    if let Some(link) = self.dial(index, to.port.into(), Purpose::Call) {
                        self.send(link, Packet::Control(message));
                    }
                }
                Effect::Call(..) | Effect::Deposed => {}
            }
        }
        if is_recorded {
            self.take_up_jobs(index);
        }
        self.acknowledge(index);
    }

    fn take_up_jobs(&mut self, host: usize) {
        let process = self.hosts[host].process.as_mut().expect("it is running");
        let jobs = process.machine.jobs();
        let following = jobs.following.as_ref().map(|following| following.job);
        let data = jobs.data.as_ref().map(|(job, _)| *job);
        let seal = jobs.data.as_ref().and_then(|(_, work)| match work {
            Work::Seal { ends_readiness } => Some(*ends_readiness),
            Work::Copy(_) => None,
        });
        if std::mem::replace(&mut process.following, following) != following {
            following.into_iter().for_each(|job| self.later(host, 1000, Action::Dial(job)));
        }
        let process = self.hosts[host].process.as_mut().expect("it is running");
        let old = std::mem::replace(&mut process.data_job, data);
        if old == data {
            return;
        }
        if let Some(old) = old {
            self.close_all(host, |connection, end| {
                (connection.purpose, end) == (Purpose::Copy(old), 0)
            });
        }
        match (data, seal) {
            (Some(job), Some(ends_readiness)) => {
                if ends_readiness && !self.needed_operator {
                    self.end_readiness(host);
                }
                let sync_time = self.rng.u64(100..20_000);
                self.later(host, sync_time, Action::Seal(job));
            }
            (Some(job), None) => self.later(host, 500, Action::Copy(job)),
            (None, _) => {}
        }
    }

    /// The promise then starts afresh. Only a disk that has lost synced writes can excuse that.
    fn end_readiness(&mut self, host: usize) {
        if !self.has_lost_tail {
            self.failure = Some(Failure::ReadinessEnded { host });
        }
        self.acknowledged &= self.hosts[host].data.items;
    }

    pub fn begin_copy(&mut self, host: usize, job: u64) {
        let machine = self.machine(host);
        let Some((_, Work::Copy(source))) =
            machine.jobs().data.as_ref().filter(|data| data.0 == job)
        else {
            return;
        };
        let mark = machine.record().history.mark(self.hosts[host].data.end());
        match self.dial(host, source.port.into(), Purpose::Copy(job)) {
            Some(link) => self.send(link, Packet::Request(mark)),
            None => self.later(host, 250_000, Action::Copy(job)),
        }
    }

    pub fn start_sync(&mut self, host: usize, copy: Option<(u64, LinkId)>) {
        let len = self.hosts[host].data.stream.len();
        let mut time = self.rng.u64(100..20_000);
        if self.sabotage == Some(Sabotage::ConfirmsUnsynced)
            && let Some((job, _)) = copy
        {
            let _ = self.step(host, Event::Stored { job, position: len as u64 });
            time += 1_000_000;
        }
        self.later(host, time, Action::Synced { len, copy });
    }

    pub fn finish_sync(&mut self, index: usize, len: usize, copy: Option<(u64, LinkId)>) {
        match copy {
            // The data may have been replaced since.
            Some((_, link)) if self.owner(link).is_none() => return,
            Some((job, _)) => {
                let host = &mut self.hosts[index];
                host.synced = host.synced.max(len);
                let position = host.synced as u64;
                let _ = self.step(index, Event::Stored { job, position });
            }
            None => {
                let host = &mut self.hosts[index];
                host.synced = host.data.stream.len();
                host.process.as_mut().expect("it is running").is_syncing = false;
            }
        }
        self.acknowledge(index);
    }
}

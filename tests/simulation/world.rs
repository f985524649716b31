//! The servers and their clients in simulated time, and the promise that they must keep.

use std::collections::BTreeMap;

use bloomgate::internals::failover::{
    Declined, Effect, Event, LinkId, Machine, Micros, Policy, Start, Term, Verdict, Work,
};

use crate::host::{Data, Host, Items, LEASE, Process, Write, address};
use crate::network::{Connection, Feed, Packet, Purpose};

const CALM_START: Micros = 600_000;
const FAULTY_TIME: Micros = 12_000_000;
const TICK: Micros = 120_000;
/// The rest are for the writes after the faults.
const ITEMS_AMONG_FAULTS: u8 = 100;

/// A rule that is broken on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    AcknowledgesAlone,
    ConfirmsUnsynced,
    TimeoutDecides,
    ForgetsRecord,
    ClockStops,
    FollowsAnyone,
}

#[derive(Debug)]
#[allow(dead_code, reason = "the fields are for the message")]
pub enum Failure {
    FalseAbsent { host: usize, lacks: Items },
    ReadinessEnded { host: usize },
    NoService,
}

pub enum Action {
    Deliver(LinkId, Packet),
    /// For one run of one host.
    On(usize, u32, Box<Action>),
    Tick,
    Tell(Event),
    Dial(u64),
    Copy(u64),
    Snapshot {
        link: LinkId,
        cut: usize,
        generation: u64,
    },
    Synced {
        len: usize,
        copy: Option<(u64, LinkId)>,
    },
    Seal(u64),
    /// A clean stop waits no longer.
    Exit,
    Start(usize),
    Write,
    Fault,
    FreeDisk(usize),
    Break(LinkId),
}

pub struct World {
    pub rng: fastrand::Rng,
    pub now: Micros,
    agenda: BTreeMap<(Micros, u64), Action>,
    last_action: u64,
    pub hosts: Vec<Host>,
    pub connections: Vec<Connection>,
    pub feeds: Vec<Feed>,
    pub cut_until: [[Micros; 5]; 5],
    /// How many packets in a thousand are very late.
    pub lateness: u16,
    pub has_faults: bool,
    pub sabotage: Option<Sabotage>,
    /// The group that clients use. A wiped server that nobody has reached is another.
    pub group: Option<u64>,
    pub acknowledged: Items,
    next_item: u8,
    pub reigns: Vec<Term>,
    /// The server that has lost its disk, or some of what was on it.
    pub bereft: Option<u64>,
    pub has_lost_tail: bool,
    pub needed_operator: bool,
    failure: Option<Failure>,
    is_traced: bool,
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let servers = [2, 3, 5][seed as usize % 3];
        let reader = (rng.u8(..4) == 0).then_some(servers - 1);
        let host = |index| Host {
            process: None,
            run: 0,
            record: None,
            data: Data::default(),
            synced: 0,
            may_lack_writes: false,
            disk_is_full: false,
            primary: (index > 0).then(|| address(0)),
            policy: Policy {
                lease: if rng.u8(..8) == 0 { LEASE / 2 } else { LEASE },
                waits: true,
                can_lead: Some(index) != reader,
                least_replicas: (sabotage == Some(Sabotage::TimeoutDecides)).then_some(0),
            },
            paused_until: 0,
            clock_rate: rng.u64(980..=1020),
            clock_loss: 0,
            has_joined: false,
            is_known: index == 0,
        };
        Self {
            hosts: (0..servers).map(host).collect(),
            lateness: [0, 2, 20][rng.usize(..3)],
            rng,
            now: 0,
            agenda: BTreeMap::new(),
            last_action: 0,
            connections: Vec::new(),
            feeds: Vec::new(),
            cut_until: Default::default(),
            has_faults: false,
            sabotage,
            group: None,
            acknowledged: 0,
            next_item: 0,
            reigns: Vec::new(),
            bereft: None,
            has_lost_tail: false,
            needed_operator: false,
            failure: None,
            is_traced: std::env::var_os("SIMULATION_TRACE").is_some(),
        }
    }

    pub fn run(&mut self) -> Result<(), Failure> {
        (0..self.hosts.len()).for_each(|host| self.start(host));
        self.group = self.hosts[0].group();
        self.has_faults = true;
        self.at(0, Action::Write);
        let first_fault = self.rng.u64(..2 * CALM_START);
        self.at(first_fault, Action::Fault);
        self.run_for(FAULTY_TIME)?;
        self.has_faults = false;
        self.recover()
    }

    pub fn run_for(&mut self, time: Micros) -> Result<(), Failure> {
        let end = self.now + time;
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= end) {
            self.now = next.key().0;
            let action = next.remove();
            self.act(action);
            self.check()?;
        }
        self.now = end;
        Ok(())
    }

    /// A paused server counts too, since it may answer the moment that it wakes.
    fn check(&mut self) -> Result<(), Failure> {
        for (index, host) in self.hosts.iter().enumerate() {
            let lacks = self.acknowledged & !host.data.items;
            if lacks != 0
                && let Some(process) = &host.process
                && process.verdict.may_say_absent(host.clock(self.now)).is_ok()
                && host.has_joined
            {
                return Err(Failure::FalseAbsent { host: index, lacks });
            }
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    pub fn trace(&self, what: std::fmt::Arguments) {
        if self.is_traced {
            println!("{:>9.3} {what}", self.now as f64 / 1000.0);
        }
    }

    pub fn trace_servers(&self) {
        for (index, host) in self.hosts.iter().enumerate() {
            let state = host.process.as_ref().map(|it| (it.verdict, it.machine.status()));
            self.trace(format_args!("{index} ends as {state:?}"));
        }
    }

    pub fn at(&mut self, time: Micros, action: Action) {
        self.last_action += 1;
        self.agenda.insert((time, self.last_action), action);
    }

    /// Unless the host has been restarted by then.
    pub fn later(&mut self, host: usize, delay: Micros, action: Action) {
        self.at(self.now + delay, Action::On(host, self.hosts[host].run, Box::new(action)));
    }

    pub fn machine(&self, host: usize) -> &Machine {
        &self.hosts[host].process.as_ref().expect("the host is running").machine
    }

    fn act(&mut self, action: Action) {
        let host = match &action {
            Action::Deliver(link, _) => self.owner(*link),
            Action::On(host, run, _) => Some(*host).filter(|&host| self.hosts[host].run == *run),
            Action::Start(host) => return self.start(*host),
            Action::Write => return self.write(),
            Action::Fault => return self.cause_fault(),
            Action::FreeDisk(host) => return self.hosts[*host].disk_is_full = false,
            Action::Break(link) => return self.close(*link),
            _ => unreachable!("it needs a host"),
        };
        let Some(host) = host.filter(|&host| self.hosts[host].process.is_some()) else { return };
        if self.now < self.hosts[host].paused_until {
            return self.at(self.hosts[host].paused_until, action);
        }
        match action {
            Action::Deliver(link, packet) => self.deliver(host, link, packet),
            Action::On(.., action) => self.act_on(host, *action),
            _ => unreachable!("it has no host"),
        }
        let process = self.hosts[host].process.as_ref();
        if process.is_some_and(|process| process.is_stopping && process.machine.has_stopped()) {
            self.end_process(host);
        }
    }

    fn act_on(&mut self, host: usize, action: Action) {
        match action {
            Action::Tick => {
                let _ = self.step(host, Event::Tick);
                let pause = self.rng.u64(TICK / 2..TICK);
                self.later(host, pause, Action::Tick);
            }
            Action::Tell(event) => drop(self.step(host, event)),
            Action::Exit => self.end_process(host),
            Action::Dial(job) => self.dial_primary(host, job),
            Action::Copy(job) => self.begin_copy(host, job),
            Action::Snapshot { link, cut, generation } => {
                self.send_snapshot(host, link, cut, generation);
            }
            Action::Synced { len, copy } => self.finish_sync(host, len, copy),
            Action::Seal(job) if self.machine(host).jobs().has(job) => {
                self.hosts[host].synced = self.hosts[host].data.stream.len();
                let _ = self.step(host, Event::Sealed { job });
            }
            _ => {}
        }
    }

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

    fn begin_copy(&mut self, host: usize, job: u64) {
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

    fn finish_sync(&mut self, index: usize, len: usize, copy: Option<(u64, LinkId)>) {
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

    /// Tries every server, as clients with old and new addresses would. Some writes are repeated.
    fn write(&mut self) {
        if !self.has_faults {
            return;
        }
        for host in 0..self.hosts.len() {
            let unanswered = !self.acknowledged & ((1 << self.next_item) - 1);
            if unanswered != 0 && self.rng.u8(..4) == 0 {
                self.try_write(host, unanswered.ilog2() as u8);
            } else if self.next_item < ITEMS_AMONG_FAULTS && self.try_write(host, self.next_item) {
                self.next_item += 1;
            }
        }
        let pause = self.rng.u64(1000..300_000);
        self.at(self.now + pause, Action::Write);
    }

    pub fn try_write(&mut self, index: usize, item: u8) -> bool {
        let host = &mut self.hosts[index];
        let clock = host.clock(self.now);
        let is_reachable = host.group() == self.group && self.now >= host.paused_until;
        let Some(process) = host.process.as_mut().filter(|_| is_reachable) else { return false };
        let (Ok(()), Some(reign)) = (process.verdict.may_write(clock), process.verdict.reign)
        else {
            return false;
        };
        // An item that is there already leaves no record.
        if host.data.items & 1 << item == 0 {
            host.data.append(item);
        }
        process.unacknowledged.push(Write { reign, position: host.data.end(), item });
        if !std::mem::replace(&mut process.is_syncing, true) {
            self.start_sync(index, None);
        }
        self.trace(format_args!("{index} takes item {item}"));
        self.feed(index);
        true
    }

    fn acknowledge(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        let Some(process) = &mut host.process else { return };
        let verdict = process.verdict;
        process.unacknowledged.retain(|write| {
            let outcome = match self.sabotage {
                Some(Sabotage::AcknowledgesAlone) => Some(Ok(())),
                _ => verdict.outcome(write.reign, write.position),
            };
            if outcome == Some(Ok(())) && host.synced as u64 >= write.position {
                self.acknowledged |= 1 << write.item;
                if !self.reigns.contains(&write.reign) {
                    self.reigns.push(write.reign);
                }
                return false;
            }
            !matches!(outcome, Some(Err(_)))
        });
    }
}

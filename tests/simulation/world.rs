//! The servers and their clients in simulated time, and the promise that they must keep.

use std::collections::BTreeMap;

use bloomgate::internals::failover::{Event, LinkId, Machine, Micros, Policy, Term};

use crate::host::{Data, Host, Items, LEASE, address};
use crate::network::{Connection, Feed, Packet};

pub const CALM_START: Micros = 600_000;
const FAULTY_TIME: Micros = 12_000_000;
const TICK: Micros = 120_000;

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
    pub next_item: u8,
    pub reigns: Vec<Term>,
    /// The server that has lost its disk, or some of what was on it.
    pub bereft: Option<u64>,
    pub has_lost_tail: bool,
    pub needed_operator: bool,
    pub failure: Option<Failure>,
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
}

//! Runs the failover machine: gives it the facts, keeps its record, and publishes its verdict.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::{Notify, mpsc, watch};

use super::{Node, announce, membership};
use crate::config::{Address, RequiredReplicas};
use crate::failover::{
    Cause, Declined, Effect, Event, Facts, Jobs, LinkId, Machine, Message, Micros, Policy, Record,
    Term, Verdict,
};
use crate::keyspace::{Counter, off_worker};

/// Between tries at a state file that cannot be written.
const RECORD_RETRY: Micros = 100_000;

/// The clock of leases. It goes on while the machine is suspended.
#[inline]
pub fn now() -> Micros {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec as Micros * 1_000_000 + time.tv_nsec as Micros / 1000
}

/// What the machine wants done that needs a socket.
pub enum Errand {
    Call(Address, Message),
    CloseClients,
}

pub struct Replica {
    pub address: Address,
    /// `None` during its full sync.
    pub position: Option<u64>,
    pub silence: Duration,
}

pub struct Group {
    /// `None` until the data has been loaded.
    driver: Mutex<Option<Driver>>,
    pub verdict: watch::Sender<Verdict>,
    pub jobs: watch::Sender<Jobs>,
    generation: AtomicU64,
    /// Woken after each step.
    stepped: Notify,
    /// Held while changes are made that no client asked for: a primary's, or expiry and eviction.
    changing: Mutex<()>,
    errands: mpsc::UnboundedSender<Errand>,
    pub errand_queue: tokio::sync::Mutex<mpsc::UnboundedReceiver<Errand>>,
}

struct Driver {
    machine: Machine,
    /// What the state file has.
    recorded: Option<Record>,
    next_try: Micros,
    links: BTreeMap<LinkId, mpsc::UnboundedSender<Message>>,
    last_link: LinkId,
}

impl Group {
    pub(super) fn new(is_replica: bool) -> Self {
        let (errands, errand_queue) = mpsc::unbounded_channel();
        // Only the role shows, since no command reaches the data while it is being loaded.
        let verdict = if is_replica {
            Verdict { is_replica, doubt: Cause::OutOfSync, ..Verdict::refusing(Cause::ReadOnly) }
        } else {
            Verdict::alone(Term::default())
        };
        Self {
            driver: Mutex::default(),
            verdict: watch::Sender::new(verdict),
            jobs: watch::Sender::default(),
            generation: AtomicU64::new(0),
            stepped: Notify::new(),
            changing: Mutex::default(),
            errands,
            errand_queue: errand_queue.into(),
        }
    }

    /// Its holder may be writing the state file.
    fn driver(&self) -> MutexGuard<'_, Option<Driver>> {
        self.driver.try_lock().unwrap_or_else(|| off_worker(|| self.driver.lock()))
    }

    /// `None` while the data is being loaded.
    pub fn look<T>(&self, look: impl FnOnce(&Machine) -> T) -> Option<T> {
        self.driver().as_ref().map(|driver| look(&driver.machine))
    }

    pub async fn becomes(&self, wanted: impl Fn(&Machine) -> bool) {
        loop {
            let stepped = self.stepped.notified();
            if self.look(&wanted) == Some(true) {
                return;
            }
            stepped.await;
        }
    }

    /// See [`Machine::generation`].
    pub fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    /// A link's messages end when the machine closes it.
    pub fn open_link(&self) -> Option<(LinkId, mpsc::UnboundedReceiver<Message>)> {
        let mut driver = self.driver();
        let driver = driver.as_mut()?;
        let (sender, receiver) = mpsc::unbounded_channel();
        driver.last_link += 1;
        driver.links.insert(driver.last_link, sender);
        Some((driver.last_link, receiver))
    }

    /// Keeps all other changes of the data out for as long as the result lives.
    pub fn hold_data(&self) -> MutexGuard<'_, ()> {
        self.changing.try_lock().unwrap_or_else(|| off_worker(|| self.changing.lock()))
    }

    /// As [`hold_data`](Self::hold_data), unless the job is over.
    pub fn hold_for(&self, job: u64) -> Option<MutexGuard<'_, ()>> {
        Some(self.hold_data()).filter(|_| self.jobs.borrow().has(job))
    }

    /// As [`hold_data`](Self::hold_data), if this server may write.
    pub fn hold_as_primary(&self) -> Option<MutexGuard<'_, ()>> {
        self.changing.try_lock().filter(|_| self.verdict.borrow().may_write(now()).is_ok())
    }

    /// How many replicas have the stream up to `position`.
    pub fn replicas_at(&self, position: u64) -> usize {
        self.look(|machine| machine.replicas_at(position)).unwrap_or(0)
    }
}

impl Node {
    #[inline]
    pub fn verdict(&self) -> Verdict {
        *self.group.verdict.borrow()
    }

    /// Those that are connected.
    pub fn replicas(&self) -> Vec<Replica> {
        let list = |machine: &Machine| {
            let replicas = machine.replicas().filter_map(|follower| {
                Some(Replica {
                    address: follower.address.clone()?,
                    position: follower.confirm.position,
                    silence: Duration::from_micros(now().saturating_sub(follower.heard_at)),
                })
            });
            replicas.collect()
        };
        self.group.look(list).unwrap_or_default()
    }

    fn facts(&self) -> Facts {
        let settings = self.settings();
        Facts {
            now: now(),
            end: self.keyspace.journal.end(),
            is_empty: self.keyspace.totals.get(Counter::Keys) == 0,
            policy: Policy {
                lease: Micros::from(settings.replica_ack_timeout) * 1000,
                waits: settings.replica_ack,
                can_lead: settings.replica_priority > 0,
                least_replicas: match settings.required_replicas {
                    RequiredReplicas::Auto => None,
                    RequiredReplicas::Exactly(count) => Some(count as usize),
                },
            },
        }
    }

    /// Takes up what the data directory remembers, once that is loaded.
    pub(super) fn join_group(&self, founders_pause: Micros) -> anyhow::Result<()> {
        let start = membership::read(self, founders_pause)?;
        let mut driver = self.group.driver();
        let driver = driver.insert(Driver {
            machine: Machine::start(start, self.facts()),
            recorded: None,
            next_try: 0,
            links: BTreeMap::new(),
            last_link: 0,
        });
        self.carry_out(driver);
        Ok(())
    }

    /// Takes one step of the machine. It blocks if that changes the state file.
    pub fn tell(&self, event: Event) -> Result<(), Declined> {
        let mut driver = self.group.driver();
        let driver = driver.as_mut().ok_or(Declined::Outdated)?;
        if let Event::Closed(link) = event {
            driver.links.remove(&link);
        }
        let outcome = driver.machine.step(event, self.facts());
        let is_recorded = self.carry_out(driver);
        outcome.and(if is_recorded { Ok(()) } else { Err(Declined::Unrecorded) })
    }

    /// In this order: nothing may rest on a record that is not on disk, and no other server may
    /// hear of a step while our clients still act on the one before.
    fn carry_out(&self, driver: &mut Driver) -> bool {
        let is_recorded = self.keep_record(driver).is_ok();
        let machine = &mut driver.machine;
        self.group.generation.store(machine.generation(), SeqCst);
        if machine.ordered_primary() != self.settings().replica_of.as_ref() {
            let primary = machine.ordered_primary().cloned();
            announce::orders(primary.as_ref());
            self.change_settings(|settings| settings.replica_of = primary);
        }

        let verdict = if is_recorded { machine.verdict() } else { machine.verdict().unrecorded() };
        let before = self.verdict();
        if verdict != before {
            self.group.verdict.send_replace(verdict);
            announce::verdict(&before, &verdict);
        }
        let no_jobs = Jobs::default();
        let jobs = if is_recorded { machine.jobs() } else { &no_jobs };
        if *self.group.jobs.borrow() != *jobs {
            self.group.jobs.send_replace(jobs.clone());
        }

        // A send fails only if its link or the process is ending.
        for effect in machine.take_effects() {
            match effect {
                Effect::Send(link, message) if is_recorded => {
                    let _ = driver.links.get(&link).map(|link| link.send(message));
                }
                Effect::Send(link, _) | Effect::Close(link) => drop(driver.links.remove(&link)),
                Effect::Call(address, message) if is_recorded => {
                    let _ = self.group.errands.send(Errand::Call(address, message));
                }
                Effect::Call(..) => {}
                Effect::Deposed => drop(self.group.errands.send(Errand::CloseClients)),
            }
        }
        self.group.stepped.notify_waiters();
        is_recorded
    }

    fn keep_record(&self, driver: &mut Driver) -> io::Result<()> {
        let record = driver.machine.record();
        if driver.recorded.as_ref() == Some(record) {
            return Ok(());
        }
        if now() < driver.next_try {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        off_worker(|| membership::write(self, record))
            .inspect_err(|_| driver.next_try = now() + RECORD_RETRY)?;
        announce::record(driver.recorded.as_ref(), record);
        driver.recorded = Some(record.clone());
        Ok(())
    }
}

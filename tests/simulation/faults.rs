//! What goes wrong, and what Sentinel and an operator do at the worst of times.

use bloomgate::internals::failover::{By, Event, HandOver, LinkId, Micros};

use crate::host::{Data, LEASE, address};
use crate::world::{Action, Sabotage, World};

impl World {
    /// Short, about a lease, or long.
    fn some_time(&mut self) -> Micros {
        let most = [LEASE / 10, 2 * LEASE, 4 * LEASE][self.rng.usize(..3)];
        self.rng.u64(1..most)
    }

    pub fn cause_fault(&mut self) {
        if !self.has_faults {
            return;
        }
        let leader = |host: &usize| {
            self.hosts[*host]
                .process
                .as_ref()
                .is_some_and(|process| process.verdict.reign.is_some())
        };
        let leader = (0..self.hosts.len()).find(leader);
        let anyone = self.rng.usize(..self.hosts.len());
        let host = leader.filter(|_| self.rng.u8(..4) == 0).unwrap_or(anyone);
        let kind = self.rng.u8(..24);
        self.trace(format_args!("fault {kind} on {host}"));
        match kind {
            0..=3 => self.partition(),
            4..=5 => self.break_connection(),
            6..=7 => self.pause(host),
            8..=9 => self.kill(host, false),
            10 => self.kill(host, true),
            11 => (0..self.hosts.len()).for_each(|host| self.kill(host, true)),
            12..=13 => self.stop(host),
            14 => self.wipe(host),
            15 => self.lose_tail(host),
            16 => {
                self.hosts[host].disk_is_full = true;
                let until = self.now + self.some_time();
                self.at(until, Action::FreeDisk(host));
            }
            17 => {
                let order = HandOver { to: None, patience: LEASE, is_forced: self.rng.bool() };
                self.later(host, 0, Action::Tell(Event::HandOver(order)));
            }
            _ => self.promote_as_sentinel(anyone),
        }
        // Faults come in bursts, so that they hit what the last one has set off.
        let most = if self.rng.bool() { LEASE / 8 } else { LEASE };
        let pause = self.rng.u64(..most);
        self.at(self.now + pause, Action::Fault);
    }

    /// Cuts the servers into two sides, or only some of the ways between those.
    fn partition(&mut self) {
        let side = self.rng.u8(..);
        let is_partial = self.rng.u8(..3) == 0;
        let until = self.now + self.some_time();
        for one in 0..self.hosts.len() {
            for other in 0..one {
                if (side >> one ^ side >> other) & 1 == 1 && (!is_partial || self.rng.bool()) {
                    self.cut_until[one][other] = until;
                    self.cut_until[other][one] = until;
                }
            }
        }
    }

    /// What is sent from now on is lost, and each end finds out in its own time.
    fn break_connection(&mut self) {
        let open: Vec<_> = (0..self.connections.len())
            .filter(|&index| self.connections[index].is_open == [true; 2])
            .collect();
        if let Some(index) = self.rng.choice(open) {
            self.sever(index);
        }
    }

    fn sever(&mut self, index: usize) {
        self.connections[index].is_severed = true;
        for end in 0..2 {
            let noticed_at = self.now + self.some_time();
            self.at(noticed_at, Action::Break((2 * index + end) as LinkId));
        }
    }

    fn pause(&mut self, host: usize) {
        let time = self.some_time();
        let host = &mut self.hosts[host];
        if host.paused_until <= self.now {
            host.paused_until = self.now + time;
            if self.sabotage == Some(Sabotage::ClockStops) {
                host.clock_loss += time;
            }
        }
    }

    pub fn end_process(&mut self, host: usize) {
        self.trace(format_args!("{host} ends"));
        self.close_all(host, |_, _| true);
        self.hosts[host].process = None;
        let restart = self.now + self.some_time();
        self.at(restart, Action::Start(host));
    }

    fn kill(&mut self, index: usize, is_power_cut: bool) {
        if self.hosts[index].process.is_none() {
            return;
        }
        if is_power_cut {
            let host = &mut self.hosts[index];
            host.data.truncate(self.rng.usize(host.synced..=host.data.stream.len()));
            for at in 0..self.connections.len() {
                let connection = &self.connections[at];
                if connection.hosts.contains(&index) && connection.is_open.contains(&true) {
                    self.sever(at);
                }
            }
        }
        self.end_process(index);
    }

    fn stop(&mut self, host: usize) {
        if let Some(process) = &mut self.hosts[host].process {
            process.is_stopping = true;
            self.later(host, 0, Action::Tell(Event::Stop));
            self.later(host, 2 * LEASE, Action::Exit);
        }
    }

    fn wipe(&mut self, index: usize) {
        // Before that, new servers could make a group with the wiped one that nobody knew to be false.
        let is_formed = self.acknowledged != 0 && self.hosts.iter().all(|host| host.has_joined);
        if self.bereft.is_none() && is_formed {
            self.bereft = self.hosts[index].record.as_ref().map(|record| record.id);
            self.kill(index, true);
            self.hosts[index].record = None;
            self.hosts[index].has_joined = false;
            self.hosts[index].data = Data::default();
        }
    }

    /// As a power cut does under `appendfsync everysec`. Another server must have been in sync.
    fn lose_tail(&mut self, index: usize) {
        let Some(id) = self.hosts[index].record.as_ref().map(|record| record.id) else { return };
        let mut decisions =
            self.hosts.iter().filter_map(|host| host.record.as_ref()?.decision.as_ref());
        if self.bereft.is_none() && decisions.all(|decision| decision.in_sync != [id]) {
            self.bereft = Some(id);
            self.has_lost_tail = true;
            self.kill(index, true);
            let host = &mut self.hosts[index];
            host.data.truncate(self.rng.usize(..=host.data.stream.len()));
            host.may_lack_writes = true;
        }
    }

    /// Sentinel may choose any server, and its word to the others may be late or never come.
    fn promote_as_sentinel(&mut self, chosen: usize) {
        if self.hosts[chosen].policy.can_lead && self.hosts[chosen].is_known {
            self.order(chosen, None, By::Sentinel, 0);
            let seen_after = self.rng.u64(..LEASE / 2);
            self.later(chosen, seen_after, Action::Tell(Event::Awaited));
            for other in (0..self.hosts.len()).filter(|&other| other != chosen) {
                if self.hosts[other].is_known && self.rng.u8(..3) > 0 {
                    let delay = self.some_time();
                    self.order(other, Some(chosen), By::Sentinel, delay);
                }
            }
        }
    }

    /// `REPLICAOF`, which is written to the settings only sometimes.
    pub fn order(&mut self, host: usize, primary: Option<usize>, by: By, delay: Micros) {
        let primary = primary.map(address);
        if self.rng.u8(..4) > 0 {
            self.hosts[host].primary.clone_from(&primary);
        }
        let by = if self.sabotage == Some(Sabotage::FollowsAnyone) && primary.is_some() {
            By::Operator
        } else {
            by
        };
        let event = primary.map_or(Event::Promote(by), |primary| Event::Follow(primary, by));
        self.later(host, delay, Action::Tell(event));
    }
}

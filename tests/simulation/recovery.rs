//! After the faults: Sentinel does its usual work, and service must return.

use bloomgate::internals::failover::{By, Cause, Micros};

use crate::host::{LEASE, address};
use crate::world::{Failure, World};

const ROUND: Micros = LEASE / 4;
/// Faults that have begun take up to four leases to end.
const ROUNDS: u8 = 80;
/// How long Sentinel puts up with a primary that is none.
const DOWN_AFTER_ROUNDS: u8 = 8;
const LAST_ITEM: u8 = 127;

impl World {
    pub fn recover(&mut self) -> Result<(), Failure> {
        match self.serve_under_sentinel() {
            Err(Failure::NoService) if self.has_lost_what_it_cannot_spare() => self.call_operator(),
            outcome => outcome,
        }
    }

    fn claims_to_lead(&self, host: usize) -> bool {
        self.hosts[host].process.as_ref().is_some_and(|process| {
            !process.verdict.is_replica && process.verdict.doubt != Cause::Disowned
        })
    }

    fn serve_under_sentinel(&mut self) -> Result<(), Failure> {
        let hosts = 0..self.hosts.len();
        let mut watched = hosts.clone().find(|&host| self.claims_to_lead(host)).unwrap_or(0);
        let mut down_for = 0;
        for _ in 0..ROUNDS {
            down_for = if self.claims_to_lead(watched) { 0 } else { down_for + 1 };
            let is_fit = |&host: &usize| {
                let host = &self.hosts[host];
                host.policy.can_lead && host.process.is_some() && host.group() == self.group
            };
            let fit: Vec<_> = hosts.clone().filter(is_fit).collect();
            if down_for > DOWN_AFTER_ROUNDS
                && let Some(chosen) = self.rng.choice(fit)
            {
                watched = chosen;
                down_for = 0;
                self.order(watched, None, By::Sentinel, 0);
            } else if down_for == 0 {
                for host in hosts.clone().filter(|&host| host != watched) {
                    let process = self.hosts[host].process.as_ref();
                    let primary = process.map(|process| process.machine.ordered_primary());
                    if primary.is_some_and(|primary| primary != Some(&address(watched))) {
                        self.order(host, Some(watched), By::Sentinel, 0);
                    }
                }
            }
            if self.is_whole_again()? {
                return Ok(());
            }
        }
        Err(Failure::NoService)
    }

    /// Whether a new write is acknowledged, and then every server answers checks.
    fn is_whole_again(&mut self) -> Result<bool, Failure> {
        for host in 0..self.hosts.len() {
            self.try_write(host, LAST_ITEM);
        }
        self.run_for(ROUND)?;
        let all_answer = self.hosts.iter().all(|host| {
            let verdict = host.process.as_ref().map(|process| process.verdict);
            host.group() == self.group
                && verdict
                    .is_some_and(|verdict| verdict.may_say_absent(host.clock(self.now)).is_ok())
        });
        Ok(all_answer && self.acknowledged & 1 << LAST_ITEM != 0)
    }

    /// Whether the wiped server was the only one in sync, or had the casting vote.
    fn has_lost_what_it_cannot_spare(&self) -> bool {
        let records = || self.hosts.iter().filter_map(|host| host.record.as_ref());
        let Some(wiped) = self.bereft.filter(|&id| records().all(|record| record.id != id)) else {
            return false;
        };
        let decisions = records().filter_map(|record| record.decision.as_ref());
        let latest =
            decisions.filter(|decision| Some(decision.group) == self.group).max_by_key(|d| d.epoch);
        latest.is_none_or(|decision| {
            decision.in_sync == [wiped] || decision.all_witnesses().any(|set| *set == [wiped])
        })
    }

    /// Types what the errors say. That ends readiness, so the promise starts afresh.
    fn call_operator(&mut self) -> Result<(), Failure> {
        self.needed_operator = true;
        let can_lead = (0..self.hosts.len()).filter(|&host| self.hosts[host].policy.can_lead);
        let chosen = can_lead.max_by_key(|&host| self.hosts[host].data.end()).unwrap_or(0);
        let kept = std::mem::take(&mut self.acknowledged);
        self.order(chosen, None, By::Operator, 0);
        self.run_for(2 * LEASE)?;
        self.group = self.hosts[chosen].group();
        self.acknowledged = kept & self.hosts[chosen].data.items;
        self.hosts.iter_mut().for_each(|host| host.has_joined = false);
        for host in (0..self.hosts.len()).filter(|&host| host != chosen) {
            self.order(host, Some(chosen), By::Operator, 0);
        }
        for _ in 0..ROUNDS {
            if self.is_whole_again()? {
                return Ok(());
            }
        }
        Err(Failure::NoService)
    }
}

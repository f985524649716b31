//! Writes, and their acknowledgement.

use crate::host::Write;
use crate::world::{Action, Sabotage, World};

/// The rest are for the writes after the faults.
const ITEMS_AMONG_FAULTS: u8 = 100;

impl World {
    /// Tries every server, as clients with old and new addresses would. Some writes are repeated.
    pub fn write(&mut self) {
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

    pub fn acknowledge(&mut self, index: usize) {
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

//! When a primary grants a replica its lease.
//!
//! Each grant sets a mark at the stream's end, and the next needs the replica to have passed it.
//! So a replica that stalls, or only crawls, loses its lease, and no write waits long for it.

use std::time::{Duration, Instant};

pub struct Lease {
    mark: u64,
    marked_at: Instant,
    /// Writes wait for the replica until then.
    pub until: Option<Instant>,
}

impl Lease {
    pub fn new(now: Instant, stream_end: u64) -> Self {
        Self { mark: stream_end, marked_at: now, until: None }
    }

    /// The replica has applied the stream up to `applied`, and asks. Returns whether it may have one.
    pub fn ask(&mut self, now: Instant, applied: u64, stream_end: u64, duration: Duration) -> bool {
        if applied < self.mark {
            return false;
        }
        // One that is far behind would stall every write from the moment that it joined.
        let is_close =
            self.until.is_some() || applied >= stream_end || now - self.marked_at <= duration / 2;
        self.mark = stream_end;
        self.marked_at = now;
        if is_close {
            // The two machines' clocks may run at slightly different speeds.
            self.until = self.until.max(Some(now + duration + duration / 20));
        }
        is_close
    }
}

#[cfg(test)]
#[test]
fn a_replica_joins_only_when_close_and_stays_only_while_it_keeps_up() {
    let start = Instant::now();
    let duration = Duration::from_secs(2);
    let at = |millis| start + Duration::from_millis(millis);
    let mut lease = Lease::new(start, 1000);
    assert!(!lease.ask(at(100), 999, 2000, duration), "it has not reached the mark");
    assert!(!lease.ask(at(5000), 1000, 9000, duration), "it took too long to reach it");
    assert!(lease.ask(at(5200), 9000, 9500, duration));
    assert_eq!(lease.until, Some(at(7300)));
    assert!(
        !lease.ask(at(5400), 9400, 9900, duration),
        "it lacks writes that waited at the last grant"
    );
    assert_eq!(lease.until, Some(at(7300)));
}

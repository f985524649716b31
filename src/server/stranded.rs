//! Decides when to compact: when much more memory is resident than is in use.

use std::time::{Duration, Instant};

use crate::node::{Node, Phase, process};

const TICK: Duration = Duration::from_millis(100);
/// Stranded memory is worth a pass once it is this share of what is in use, and `LEAST_BYTES`.
const SHARE_DIVISOR: usize = 12;
const LEAST_BYTES: usize = 8 << 20;
/// What is stranded may be no key's, such as a script's memory. So each pass that leaves too much
/// doubles the wait for the next, within these bounds.
const SHORTEST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(600);

fn stranded_bytes(node: &Node) -> usize {
    process::resident_bytes().saturating_sub(node.used_memory())
}

fn tolerated_bytes(node: &Node) -> usize {
    (node.used_memory() / SHARE_DIVISOR).max(LEAST_BYTES)
}

pub fn reclaim(node: &Node) {
    let mut wait = SHORTEST_WAIT;
    let mut next_try = Instant::now();
    // The least that has been stranded since the last pass. Growth beyond it ends the wait.
    let mut left_over = 0;
    loop {
        std::thread::sleep(TICK);
        let stranded = stranded_bytes(node);
        let tolerated = tolerated_bytes(node);
        left_over = stranded.min(left_over);
        if stranded <= tolerated || stranded > left_over + tolerated {
            wait = SHORTEST_WAIT;
        } else if Instant::now() < next_try {
            continue;
        }
        if stranded > tolerated && node.phase() == Phase::Serving {
            give_back(node);
            left_over = stranded_bytes(node);
            next_try = Instant::now() + wait;
            wait = (wait * 2).min(LONGEST_WAIT);
        }
    }
}

fn give_back(node: &Node) {
    // Pages that are empty already need no pass.
    mimalloc::collect(true);
    let before = stranded_bytes(node);
    if before > tolerated_bytes(node) {
        let started = Instant::now();
        node.keyspace.compact();
        mimalloc::collect(true);
        log::debug!(
            "compacted in {:.3?}; unused resident memory went from {before} to {} bytes",
            started.elapsed(),
            stranded_bytes(node)
        );
    }
}

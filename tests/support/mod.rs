//! Starts the real binary and talks to it. Shared by every integration test and the benchmarks.
#![allow(dead_code, unused_imports)]

mod certificates;
mod network;
mod server;
mod wire;

use std::time::{Duration, Instant};

pub use certificates::Certificates;
pub use network::Network;
pub use server::{Server, binary, free_port};
pub use wire::{Connection, Reply, encode};

/// Far longer than anything takes, so that a slow machine fails no test.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds, and panics with `what` if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The items `prefix:first` and so on.
pub fn items(prefix: &str, numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("{prefix}:{number}")).collect()
}

pub fn repository_path(relative: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

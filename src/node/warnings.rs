//! Keeps warnings about filters to one each, and to a number that an operator can read.

use std::time::{Duration, Instant};

use ahash::AHashMap;
use parking_lot::Mutex;

use crate::keyspace::Key;

/// A few lookups while a guard is being loaded are no news.
const UNREADY_LOOKUPS: usize = 1000;
const MOST_GUARDS: usize = 1024;
const GROWTH_WARNINGS_A_MINUTE: usize = 20;

#[derive(Default)]
pub struct Warnings {
    unready_lookups: Mutex<AHashMap<(u8, u64), usize>>,
    growth: Mutex<Vec<Instant>>,
}

fn identify(key: Key) -> (u8, u64) {
    (key.db, xxhash_rust::xxh3::xxh3_64(key.name))
}

impl Warnings {
    pub fn note_unready_guard(&self, key: Key, lookups: usize) {
        let mut counts = self.unready_lookups.lock();
        if counts.len() >= MOST_GUARDS {
            counts.retain(|_, count| *count >= UNREADY_LOOKUPS);
            if counts.len() >= MOST_GUARDS / 2 {
                counts.clear();
            }
        }
        let count = counts.entry(identify(key)).or_default();
        if *count < UNREADY_LOOKUPS && *count + lookups >= UNREADY_LOOKUPS {
            log::warn!(
                "BF.GUARD keeps meeting {key}, which is missing or not ready, so every lookup reaches the database; fill it with `bloomgate load`"
            );
        }
        *count = count.saturating_add(lookups);
    }

    /// If it is ever not ready again, that is news again.
    pub fn guard_became_ready(&self, key: Key) {
        self.unready_lookups.lock().remove(&identify(key));
    }

    /// A million small filters may all outgrow their capacity together.
    pub fn note_outgrown(&self, key: Key, capacity: u64) {
        let mut recent = self.growth.lock();
        recent.retain(|at| at.elapsed() < Duration::from_secs(60));
        if recent.len() < GROWTH_WARNINGS_A_MINUTE {
            recent.push(Instant::now());
            log::warn!(
                "{key} has outgrown its capacity of {capacity}: it goes on growing, but one reserved larger would be smaller and faster"
            );
        }
    }
}

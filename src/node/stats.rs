//! Counters for `INFO` and the metrics. Each thread counts on cache lines of its own.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

/// Room for every row of the command table.
pub const MAX_COMMANDS: usize = 320;
/// Scripts can make up error codes without end.
const MAX_ERROR_CODES: usize = 128;
const RATE_SAMPLES: usize = 16;

#[derive(Clone, Copy)]
pub enum Stat {
    Connections,
    RejectedConnections,
    InputBytes,
    OutputBytes,
    KeyHits,
    KeyMisses,
    FilterChecks,
    AbsentAnswers,
    FilterAdds,
    RefusedAdds,
    /// `BF.GUARD` calls that met no ready filter.
    UnguardedLookups,
    FullSyncs,
    PartialSyncs,
    RefusedPartialSyncs,
    InputLimitDisconnections,
    OutputLimitDisconnections,
}

const STATS: usize = Stat::OutputLimitDisconnections as usize + 1;

#[derive(Clone, Copy)]
pub enum CommandStat {
    Calls,
    Nanos,
    /// Refused before running.
    Rejected,
    Failed,
}

#[repr(align(128))]
pub struct Shard {
    general: [AtomicU64; STATS],
    commands: [[AtomicU64; 4]; MAX_COMMANDS],
}

impl Shard {
    #[inline]
    pub fn add(&self, stat: Stat, amount: usize) {
        if amount > 0 {
            self.general[stat as usize].fetch_add(amount as u64, Relaxed);
        }
    }

    #[inline]
    pub fn add_to_command(&self, command: usize, stat: CommandStat, amount: u64) {
        self.commands[command][stat as usize].fetch_add(amount, Relaxed);
    }
}

/// Counts kept in plain memory for the length of a batch.
#[derive(Default)]
pub struct Tally([usize; STATS]);

impl Tally {
    #[inline]
    pub fn add(&mut self, stat: Stat, amount: usize) {
        self.0[stat as usize] += amount;
    }

    #[inline]
    pub fn flush(&mut self, shard: &Shard) {
        for (counter, amount) in shard.general.iter().zip(std::mem::take(&mut self.0)) {
            if amount > 0 {
                counter.fetch_add(amount as u64, Relaxed);
            }
        }
    }
}

/// Per second, over the last moments.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    pub commands: f64,
    pub input_bytes: f64,
    pub output_bytes: f64,
}

pub struct Stats {
    shards: Box<[Shard]>,
    errors: Mutex<BTreeMap<String, u64>>,
    samples: Mutex<VecDeque<(Instant, [u64; 3])>>,
    pub peak_memory: AtomicUsize,
}

impl Default for Stats {
    fn default() -> Self {
        let shard = |_| Shard {
            general: Default::default(),
            commands: std::array::from_fn(|_| Default::default()),
        };
        let shards = (0..std::thread::available_parallelism().map_or(1, usize::from) * 2)
            .map(shard)
            .collect();
        Self {
            shards,
            errors: Mutex::default(),
            samples: Mutex::default(),
            peak_memory: AtomicUsize::new(0),
        }
    }
}

impl Stats {
    /// This thread's counters.
    #[inline]
    pub fn local(&self) -> &Shard {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        &self.shards[THREAD.with(|thread| *thread) % self.shards.len()]
    }

    pub fn get(&self, stat: Stat) -> u64 {
        self.shards.iter().map(|shard| shard.general[stat as usize].load(Relaxed)).sum()
    }

    pub fn of_command(&self, command: usize, stat: CommandStat) -> u64 {
        self.shards.iter().map(|shard| shard.commands[command][stat as usize].load(Relaxed)).sum()
    }

    pub fn total_calls(&self) -> u64 {
        (0..MAX_COMMANDS).map(|command| self.of_command(command, CommandStat::Calls)).sum()
    }

    /// Counts error replies by their first word. RedisBloom's that have no code count as `ERR`.
    pub fn count_errors(&self, message: &str, count: usize) {
        let is_code = |word: &&str| {
            (1..=32).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_uppercase())
        };
        let code = message.split(' ').next().filter(is_code).unwrap_or("ERR");
        let mut errors = self.errors.lock();
        let code =
            if errors.len() < MAX_ERROR_CODES || errors.contains_key(code) { code } else { "ERR" };
        *errors.entry(code.into()).or_default() += count as u64;
    }

    pub fn errors(&self) -> BTreeMap<String, u64> {
        self.errors.lock().clone()
    }

    /// Call it at a steady pace.
    pub fn sample(&self) {
        let mut samples = self.samples.lock();
        samples.truncate(RATE_SAMPLES - 1);
        samples.push_front((
            Instant::now(),
            [self.total_calls(), self.get(Stat::InputBytes), self.get(Stat::OutputBytes)],
        ));
    }

    pub fn rates(&self) -> Rates {
        let samples = self.samples.lock();
        let Some(((now, new), (then, old))) =
            samples.front().zip(samples.back()).filter(|_| samples.len() > 1)
        else {
            return Rates::default();
        };
        let rate =
            |at: usize| new[at].saturating_sub(old[at]) as f64 / (*now - *then).as_secs_f64();
        Rates { commands: rate(0), input_bytes: rate(1), output_bytes: rate(2) }
    }

    pub fn reset(&self) {
        let counters = self
            .shards
            .iter()
            .flat_map(|shard| shard.general.iter().chain(shard.commands.as_flattened()));
        counters.for_each(|counter| counter.store(0, Relaxed));
        self.errors.lock().clear();
        self.samples.lock().clear();
        self.peak_memory.store(0, Relaxed);
    }
}

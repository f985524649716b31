//! Measures Bloomgate beside a peer, such as Redis with RedisBloom, and prints Markdown tables.

#[path = "../../tests/support/mod.rs"]
mod support;

mod cache;
mod contender;
mod durable;
mod footprint;
mod latency;
mod load;
mod throughput;
mod workloads;

use clap::{Parser, ValueEnum};

use contender::Contender;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Suite {
    /// Wall-clock time for each item, when every write waits for the disk
    Durable,
    /// Server CPU for each item, on the workloads that have a target
    Targets,
    /// The same on many other shapes and interfaces
    Survey,
    /// Resident memory
    Memory,
    /// Saving, restarting, copying, full sync and bulk loading
    Storage,
    /// Open-loop latency, also during snapshots and large deletes
    Latency,
    /// Hit rates under eviction
    Cache,
    /// What waiting for a replica costs
    Replicas,
}

#[derive(Parser)]
pub struct Options {
    /// The peer's command line, such as "redis-server --loadmodule /path/to/redisbloom.so"
    #[arg(long, env = "BLOOMGATE_PEER")]
    peer: Option<String>,
    /// Only the rows whose name contains this
    #[arg(long, default_value = "")]
    only: String,
    /// Alternating turns, of which the median counts
    #[arg(long, default_value_t = 3)]
    turns: usize,
    #[arg(value_enum, default_value = "targets")]
    suites: Vec<Suite>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    /// Bloomgate and then the peer, if there is one, each with these further settings.
    fn contenders(&self, settings: &[&str]) -> Vec<Contender> {
        let peer = self.peer.iter().map(|command| Contender::peer(command, settings));
        [Contender::bloomgate(settings)].into_iter().chain(peer).collect()
    }

    fn wants(&self, row: &str) -> bool {
        self.only.split('|').any(|part| row.contains(part))
    }

    /// Gives each contender its turns, alternating, and returns the medians of what `turn` measures.
    fn medians<const N: usize>(
        &self,
        contenders: &mut [Contender],
        mut turn: impl FnMut(&mut Contender) -> [f64; N],
    ) -> Vec<[f64; N]> {
        let rounds: Vec<Vec<_>> =
            (0..self.turns).map(|_| contenders.iter_mut().map(&mut turn).collect()).collect();
        let median = |who: usize, figure: usize| {
            let mut values: Vec<f64> = rounds.iter().map(|round| round[who][figure]).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        (0..contenders.len()).map(|who| std::array::from_fn(|figure| median(who, figure))).collect()
    }
}

fn heading(columns: &[&str]) {
    println!("\n| {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len() - 1));
}

/// The peer's figure, ours, and their ratio, as cells.
fn compared(figures: impl IntoIterator<Item = f64>, decimals: usize) -> String {
    match figures.into_iter().collect::<Vec<_>>()[..] {
        [ours, peer] => format!("{peer:.decimals$} | {ours:.decimals$} | {:.2}", peer / ours),
        [ours] => format!("- | {ours:.decimals$} | -"),
        _ => unreachable!("there is Bloomgate and at most one peer"),
    }
}

fn main() {
    let options = Options::parse();
    contender::pin_thread(contender::LOAD_CORE);
    for suite in &options.suites {
        match suite {
            Suite::Durable => durable::run(&options),
            Suite::Targets => throughput::run(&options, workloads::targets()),
            Suite::Survey => throughput::run(&options, workloads::survey()),
            Suite::Memory => footprint::memory(&options),
            Suite::Storage => footprint::storage(&options),
            Suite::Latency => latency::run(&options),
            Suite::Cache => cache::run(&options),
            Suite::Replicas => throughput::replicas(&options),
        }
    }
}

//! `bloomgate load`: fills or rebuilds a filter on a running server.
//!
//! A load that ends well leaves a filter whose "absent" turns users away. So where the input can
//! be read in two ways, both readings go in or the load is refused: an extra item costs a query,
//! a missing one costs a user. Items may be secrets, and appear in no message.

mod arguments;
mod batch;
mod exec;
mod file;
mod postgres;
mod report;
mod server;
mod source;
mod spool;
mod text;

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub use arguments::Arguments;
use server::{Endpoint, Server, Stats};
use source::Source;

const SMALLEST_CAPACITY: u64 = 1_000;
/// For a source that cannot be counted and a filter that gives no hint. The filter grows past it.
const UNKNOWN_COUNT: u64 = 1_000_000;

pub fn run(arguments: Arguments) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(load(&arguments));
    // After a failure, a thread may still be waiting for input that never comes.
    runtime.shutdown_background();
    outcome
}

async fn load(arguments: &Arguments) -> Result<()> {
    let started = Instant::now();
    let mut interrupts = Interrupts::catch()?;
    let endpoint = Endpoint::parse(arguments)?;
    let source = interrupts.or(Source::open(arguments)).await?;
    let mut server = interrupts.or(Server::connect(&endpoint, &arguments.filter)).await?;
    let old = interrupts.or(server.stats()).await?;
    let items = if arguments.append {
        ensure!(old.is_some(), "there is no such filter to append to; load it without --append");
        interrupts.or(append(source, &mut server)).await?
    } else {
        require_consent(arguments, old.as_ref())?;
        rebuild(arguments, source, old, &endpoint, &mut server, &mut interrupts).await?
    };
    // The load has succeeded, whether or not the server goes on to describe the result.
    let stats = server.stats().await.ok().flatten();
    report::summary(arguments, items, stats, started.elapsed());
    Ok(())
}

/// Leaves readiness alone: nothing says that the filter and the source together are the whole set.
async fn append(source: Source, server: &mut Server) -> Result<u64> {
    let tally = source.pour(server, None, None).await?;
    ensure!(tally.items > 0, "the source is empty");
    Ok(tally.items)
}

async fn rebuild(
    arguments: &Arguments,
    source: Source,
    old: Option<Stats>,
    endpoint: &Endpoint,
    server: &mut Server,
    interrupts: &mut Interrupts,
) -> Result<u64> {
    let (source, count) = match arguments.capacity {
        Some(_) => (source, None),
        None => interrupts.or(source.counted()).await?,
    };
    // A filter that cannot grow was given room for adds that the source does not have yet.
    let least = match &old {
        Some(old) if !interrupts.or(server.can_grow()).await? => old.capacity,
        _ => 0,
    };
    let capacity =
        arguments.capacity.unwrap_or_else(|| default_capacity(count, old.as_ref()).max(least));

    // Not interruptible: without the token, the rebuild could not be aborted.
    let (old, token) = server.begin(capacity, arguments.error).await?;
    if old.as_ref().is_some_and(|old| old.rebuilding) {
        eprintln!("bloomgate: this load supersedes a rebuild that was in progress");
    }
    let fill = async {
        // Again, since an add may have arrived while the source was being counted.
        require_consent(arguments, old.as_ref())?;
        let tally = source.pour(server, Some(token), count).await?;
        ensure!(tally.items > 0, "the source is empty");
        let old_items = old.as_ref().map_or(0, |old| old.items);
        ensure!(
            arguments.force || tally.new >= old_items.div_ceil(2),
            "the source has {} distinct items, under half of the filter's {old_items}; \
             pass --force if that is right",
            tally.new
        );
        Ok(tally.items)
    };
    let outcome = match interrupts.or(fill).await {
        Ok(items) => server.commit(token).await.map(|()| items),
        failure => failure,
    };
    if outcome.is_err() {
        // The first connection may be halfway through a request. Should this fail as well, the
        // next generation stays hidden until another load supersedes it.
        let abort =
            async { Server::connect(endpoint, &arguments.filter).await?.abort(token).await };
        let _ = interrupts.or(abort).await;
    }
    outcome
}

fn require_consent(arguments: &Arguments, old: Option<&Stats>) -> Result<()> {
    let is_live = arguments.postgres.is_some() || arguments.exec.is_some();
    match old {
        Some(Stats { items: items @ 1.., .. }) if !is_live && !arguments.replace => bail!(
            "the filter holds {items} items, and a file lacks any that were added since its \
             export; pass --append to keep them or --replace to drop them"
        ),
        _ => Ok(()),
    }
}

/// A quarter more than is expected.
fn default_capacity(count: Option<u64>, old: Option<&Stats>) -> u64 {
    let expected = count.unwrap_or(match old {
        Some(old) if old.ready => old.items,
        Some(old) => old.items.max(UNKNOWN_COUNT),
        None => UNKNOWN_COUNT,
    });
    (expected + expected / 4).max(SMALLEST_CAPACITY)
}

struct Interrupts {
    interrupt: Signal,
    terminate: Signal,
}

impl Interrupts {
    fn catch() -> Result<Self> {
        let catch = |kind| signal(kind).context("cannot catch signals");
        Ok(Self {
            interrupt: catch(SignalKind::interrupt())?,
            terminate: catch(SignalKind::terminate())?,
        })
    }

    /// A signal wins a tie, since it may be what ended the program that feeds standard input.
    async fn or<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            _ = self.interrupt.recv() => bail!("interrupted by SIGINT"),
            _ = self.terminate.recv() => bail!("interrupted by SIGTERM"),
            outcome = work => outcome,
        }
    }
}

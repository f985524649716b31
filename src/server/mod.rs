//! Runs a server: its listeners, its connections and its background work.

mod background;
mod buffers;
pub mod connection;
mod http;
mod listen;
mod socket;
mod stranded;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{Settings, tls};
use crate::node::{Node, Phase};
use crate::persist::Machine;
use crate::replication;

/// For the log, snapshots, listeners and the HTTP port, so that clients cannot take them all.
const RESERVED_DESCRIPTORS: u64 = 128;

/// A few of the tries that a replica makes to reach a primary that has gone.
const FOUNDERS_PAUSE: Duration = Duration::from_millis(150);

/// A script can nest 200 library calls of about 9 KB each, and a codec 1,000 deep under those.
const STACK_BYTES: usize = 6 << 20;

/// A file that reaches its size limit must fail a write, not end the process. Call it before
/// anything is logged. The handler outlives the runtime that installs it.
pub fn survive_file_size_limit() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _within = runtime.enter();
    Ok(signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).map(drop)?)
}

/// Serves until a signal or `SHUTDOWN`.
pub fn run(mut settings: Settings, config_file: Option<PathBuf>) -> Result<()> {
    end_process_on_panic();
    crate::commands::load_users(&mut settings)?;
    fit_clients_to_descriptors(&mut settings);
    // Each client that waits long for a lock takes a thread, and the workers must not run out.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .max_blocking_threads(settings.max_clients as usize + 512)
        .thread_stack_size(STACK_BYTES)
        .build()?;
    let outcome = runtime.block_on(serve(settings, config_file));
    // The process ends next. Were the runtime stopped first, a task that is back from blocking work
    // would find its timers gone, and panic.
    std::mem::forget(runtime);
    outcome
}

/// A panic may leave half a transaction in memory, or take a thread that others rely on. The log
/// has only whole transactions, so the safe way on is to start again from it. The hook runs before
/// unwinding would commit or unlock anything. Lua's errors are no panics, and do not come here.
fn end_process_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        log::error!("stopping at once because of a bug; start the server again: {panic}");
        std::process::abort();
    }));
}

fn fit_clients_to_descriptors(settings: &mut Settings) {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let most = descriptors.saturating_sub(RESERVED_DESCRIPTORS).max(descriptors / 2);
    if u64::from(settings.max_clients) > most {
        log::warn!(
            "maxclients is lowered to {most}, since the process may open only {descriptors} files"
        );
        settings.max_clients = most as u32;
    }
}

async fn serve(settings: Settings, config_file: Option<PathBuf>) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let link_tls = settings.tls_replication.then(|| tls::replica_config(&settings)).transpose()?;
    let (listeners, _socket_file) = listen::Listeners::bind(&settings)?;
    let node = Arc::new(Node::open(settings, config_file, Machine::default())?);
    let addresses = listeners.describe();
    listeners.accept_all(&node);

    let stopping = Arc::clone(&node);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            // If it fails it says why, and the server goes on.
            let _ = stopping.shut_down(None, false).await;
        }
    });
    let loading = Arc::clone(&node);
    tokio::select! {
        loaded = tokio::task::spawn_blocking(move || loading.load(FOUNDERS_PAUSE)) => loaded??,
        () = node.phase_becomes(|phase| phase == Phase::Stopped) => return Ok(()),
    }
    log::info!("Bloomgate {} is ready on {addresses}", env!("CARGO_PKG_VERSION"));

    let housekeeping = Arc::clone(&node);
    std::thread::Builder::new()
        .name("upkeep".into())
        .spawn(move || background::keep_house(&housekeeping))?;
    let compacting = Arc::clone(&node);
    std::thread::Builder::new()
        .name("compact".into())
        .spawn(move || stranded::reclaim(&compacting))?;
    tokio::spawn(background::save_when_due(Arc::clone(&node)));
    tokio::select! {
        fatal = tokio::spawn(replication::run_jobs(Arc::clone(&node), link_tls)) => Err(fatal?),
        () = node.phase_becomes(|phase| phase == Phase::Stopped) => Ok(()),
    }
}

//! What all connections and background tasks of one server share.

mod announce;
mod channels;
mod clients;
mod group;
mod lifecycle;
mod mail;
mod membership;
pub mod process;
mod scripts;
mod slowlog;
mod stats;
mod upstream;
mod warnings;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::{Mutex, RwLock};

pub use channels::Subscribers;
pub use clients::{Client, ClientKind, Profile};
pub use group::{Errand, now};
pub use lifecycle::{Phase, REPLICA_WAIT};
pub use scripts::{LongScript, Sha};
pub use slowlog::SlowCommand;
#[cfg(test)]
pub use stats::MAX_COMMANDS;
pub use stats::{CommandStat, Shard, Stat, Tally};
pub use upstream::{LinkState, Upstream};

use crate::access::{Need, User};
use crate::config::Settings;
use crate::keyspace::{Budget, Keyspace};
use crate::persist::{Machine, Storage, random_u64};

pub struct Node {
    pub keyspace: Arc<Keyspace>,
    pub storage: Arc<Storage>,
    settings: RwLock<Arc<Settings>>,
    settings_version: AtomicU64,
    /// Held while the log is brought in line with changed settings.
    reconfiguring: Mutex<()>,
    pub config_file: Option<PathBuf>,
    pub run_id: String,
    pub started: Instant,
    /// Resident before any data was loaded.
    pub startup_memory: usize,
    lifecycle: lifecycle::Lifecycle,
    pub group: group::Group,
    pub upstream: Mutex<Upstream>,
    pub clients: clients::Clients,
    pub channels: Subscribers,
    pub patterns: Subscribers,
    pub monitors: channels::Monitors,
    pub scripts: scripts::Scripts,
    pub stats: stats::Stats,
    pub slowlog: Mutex<slowlog::Slowlog>,
    pub warnings: warnings::Warnings,
}

/// Forty hexadecimal digits, as Redis's run ids are.
fn random_id() -> String {
    format!("{:016x}{:016x}{:08x}", random_u64(), random_u64(), random_u64() as u32)
}

impl Node {
    /// Locks the data directory. The node answers `-LOADING` until [`load`](Self::load) is done.
    pub fn open(
        settings: Settings,
        config_file: Option<PathBuf>,
        machine: Machine,
    ) -> anyhow::Result<Self> {
        let keyspace = Arc::new(Keyspace::default());
        let node = Self {
            storage: Arc::new(Storage::open(&settings, Arc::clone(&keyspace), machine)?),
            keyspace,
            group: group::Group::new(settings.replica_of.is_some()),
            upstream: Mutex::default(),
            settings: RwLock::new(Arc::new(settings)),
            settings_version: AtomicU64::new(0),
            reconfiguring: Mutex::default(),
            config_file,
            run_id: random_id(),
            started: Instant::now(),
            startup_memory: process::resident_bytes(),
            lifecycle: Default::default(),
            clients: Default::default(),
            channels: Default::default(),
            patterns: Default::default(),
            monitors: Default::default(),
            scripts: Default::default(),
            stats: Default::default(),
            slowlog: Default::default(),
            warnings: Default::default(),
        };
        node.change_settings(|_| {});
        Ok(node)
    }

    pub fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.read())
    }

    /// Changes with the settings, so that connections can keep theirs until it does.
    #[inline]
    pub fn settings_version(&self) -> u64 {
        self.settings_version.load(Ordering::Acquire)
    }

    pub fn change_settings<T>(&self, change: impl FnOnce(&mut Settings) -> T) -> T {
        let mut current = self.settings.write();
        let settings = Arc::make_mut(&mut current);
        let outcome = settings.change(change);
        self.keyspace.set_budget(Budget {
            max_bytes: settings.max_memory.bytes(),
            policy: settings.eviction,
            evicts_protected: settings.evict_expiring_filters,
        });
        self.storage.log.backlog.set_sizes(settings.backlog_size.0, settings.output_limits.replica);
        log::set_max_level(settings.log_level.filter());
        self.settings_version.fetch_add(1, Ordering::Release);
        outcome
    }

    /// For a change that may concern the log. If the log cannot follow, nothing changes. It blocks.
    pub fn change_settings_and_log(&self, change: impl Fn(&mut Settings)) -> std::io::Result<()> {
        let _one_at_a_time = self.reconfiguring.lock();
        let current = self.settings();
        let mut wanted = Settings::clone(&current);
        change(&mut wanted);
        self.storage
            .reconfigure(&wanted)
            .inspect_err(|_| drop(self.storage.reconfigure(&current)))?;
        self.change_settings(change);
        Ok(())
    }

    /// The program itself, the data, the clients' large buffers and the replicas' backlog.
    pub fn used_memory(&self) -> usize {
        let backlog = self.storage.log.backlog.range().map_or(0, |range| range.end - range.start);
        let used = self.startup_memory
            + self.keyspace.used_bytes()
            + self.clients.buffer_bytes()
            + backlog as usize;
        self.stats.peak_memory.fetch_max(used, Ordering::Relaxed);
        used
    }

    /// Closes the clients whose user is gone, has lost a channel that they listen to, or may no
    /// longer be their kind of client. The one that made the change closes itself, after its reply.
    pub fn close_clients_without_rights(
        &self,
        changer: &Client,
        may_be: fn(&User, ClientKind) -> bool,
    ) {
        let users = &self.settings().users;
        let close_unless = |client: &Client, may_stay: &dyn Fn(&User) -> bool| {
            let user = users.get(client.profile.lock().user().as_bytes());
            if client.id != changer.id && !user.is_some_and(|user| may_stay(user)) {
                client.kill();
            }
        };
        for client in self.clients.all() {
            let kind = client.profile.lock().kind;
            close_unless(&client, &|user| may_be(user, kind));
        }
        for (channel, clients) in self.channels.0.read().iter() {
            let may_listen = |user: &User| user.channels.allow(channel, Need::all());
            clients.values().for_each(|client| close_unless(client, &may_listen));
        }
        for (pattern, clients) in self.patterns.0.read().iter() {
            let may_listen = |user: &User| user.channels.allow_pattern(pattern);
            clients.values().for_each(|client| close_unless(client, &may_listen));
        }
    }
}

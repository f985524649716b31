//! What one connection's commands remember between them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::queue::{Queue, Watch};
use super::table::Table;
use crate::access::{Need, User};
use crate::config::Settings;
use crate::failover::Mark;
use crate::node::{Client, ClientKind, Node, Profile};
use crate::resp::Limits;

const MAX_ARGUMENTS: usize = 1 << 24;
/// Requests decoded at a time, which bounds how long one client keeps its worker.
const BATCH_REQUESTS: usize = 1024;

/// What a command asks of its connection, which does it before running anything more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Interrupt {
    Close,
    /// Replies with the number of replicas that have the client's writes, once there are enough.
    AwaitReplicas {
        wanted: usize,
        timeout: Option<Duration>,
    },
    Shutdown {
        save: Option<bool>,
        now: bool,
    },
    /// Runs the next command once the server's role has settled.
    AwaitVerdict,
    /// From now on the connection carries the failover machine's messages.
    JoinGroup,
    /// From now on it carries our data to a server that has it up to this mark.
    Replicate(Option<Mark>),
    /// Sends a snapshot and closes.
    Backup,
}

/// What a replica says of itself before it asks for the stream.
#[derive(Clone, Debug, Default)]
pub struct Announcement {
    pub is_bloomgate: bool,
    pub ip: Option<String>,
}

/// Who sends a session's commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Client,
    /// It came when `maxclients` was reached, and may stay only if it is another server.
    PastLimit,
    /// A Redis primary that we follow. Its commands must be applied as they were there.
    RedisUpstream,
}

pub struct Session {
    pub table: &'static Table,
    pub node: Arc<Node>,
    pub client: Arc<Client>,
    pub settings: Arc<Settings>,
    settings_version: u64,
    pub db: u8,
    pub resp3: bool,
    pub authenticated: bool,
    pub user: Arc<User>,
    /// Whether the user's rules forbid anything, so that its requests must be checked.
    pub(super) is_restricted: bool,
    origin: Origin,
    /// The first command of a Redis upstream that failed here, and why.
    pub refused: Option<(&'static str, super::Error)>,
    /// The databases and names of the filters that a Redis upstream's commands have created.
    pub created_filters: Vec<(u8, Vec<u8>)>,
    pub queue: Option<Queue>,
    pub watch: Watch,
    pub channels: BTreeSet<Vec<u8>>,
    pub patterns: BTreeSet<Vec<u8>>,
    pub subscribed_bytes: usize,
    pub monitoring: bool,
    /// The database, name and stamp of the filter in RedisBloom's layout that it is dumping.
    pub dump: Option<(u8, Vec<u8>, u32)>,
    pub announcement: Announcement,
    /// It has promoted this server as Sentinel does.
    pub has_promoted: bool,
    /// It is a Sentinel, and names this server as the primary.
    pub takes_us_for_primary: bool,
    /// The position of the change stream after this client's last write.
    pub last_write: u64,
    pub interrupt: Option<Interrupt>,
}

impl Session {
    pub fn new(table: &'static Table, node: Arc<Node>, client: Arc<Client>) -> Self {
        let settings_version = node.settings_version();
        let settings = node.settings();
        Self {
            authenticated: settings.users.are_open(),
            user: Arc::clone(settings.users.default_user()),
            is_restricted: !settings.users.default_user().is_unrestricted(),
            table,
            node,
            client,
            settings,
            settings_version,
            db: 0,
            resp3: false,
            origin: Origin::Client,
            refused: None,
            created_filters: Vec::new(),
            queue: None,
            watch: Watch::default(),
            channels: BTreeSet::new(),
            patterns: BTreeSet::new(),
            subscribed_bytes: 0,
            monitoring: false,
            dump: None,
            announcement: Announcement::default(),
            has_promoted: false,
            takes_us_for_primary: false,
            last_write: 0,
            interrupt: None,
        }
    }

    /// For a Redis primary's stream, whose filters get the defaults in `settings`.
    pub fn of_redis_upstream(
        table: &'static Table,
        node: Arc<Node>,
        settings: Settings,
        db: u8,
    ) -> Self {
        let mut session = Self::new(table, node, Arc::default());
        session.settings = Arc::new(settings);
        session.db = db;
        session.origin = Origin::RedisUpstream;
        session.authenticated = true;
        session.is_restricted = false;
        session
    }

    pub fn past_limit(mut self) -> Self {
        self.origin = Origin::PastLimit;
        self
    }

    #[inline]
    pub fn is_past_limit(&self) -> bool {
        self.origin == Origin::PastLimit
    }

    #[inline]
    pub fn is_redis_upstream(&self) -> bool {
        self.origin == Origin::RedisUpstream
    }

    #[inline]
    pub fn refresh_settings(&mut self) {
        let version = self.node.settings_version();
        if version != self.settings_version && !self.is_redis_upstream() {
            self.settings_version = version;
            self.settings = self.node.settings();
            self.authenticated |= self.settings.users.are_open();
            self.refresh_user();
        }
    }

    /// Whoever changed the users has closed the clients that they shut out, but may have missed one
    /// that was just then logging in or subscribing.
    #[cold]
    fn refresh_user(&mut self) {
        let current = self.settings.users.get(self.user.name.as_bytes()).filter(|user| {
            self.channels.iter().all(|channel| user.channels.allow(channel, Need::all()))
                && self.patterns.iter().all(|pattern| user.channels.allow_pattern(pattern))
        });
        match current {
            Some(user) => self.act_as(Arc::clone(user)),
            None => {
                self.act_as(Arc::new(User::powerless(&self.user.name)));
                self.stop_listening();
                self.interrupt = Some(Interrupt::Close);
            }
        }
    }

    fn act_as(&mut self, user: Arc<User>) {
        self.is_restricted = !user.is_unrestricted();
        self.user = user;
    }

    /// Returns false, and changes nothing, if there is no such user with this password.
    pub fn log_in(&mut self, name: &[u8], password: &[u8]) -> bool {
        let Some(user) = self.settings.users.log_in(name, password).cloned() else { return false };
        self.client.profile.lock().logged_in_as = Some(user.name.clone());
        self.authenticated = true;
        self.act_as(user);
        true
    }

    pub fn log_out(&mut self) {
        self.client.profile.lock().logged_in_as = None;
        self.authenticated = self.settings.users.are_open();
        self.act_as(Arc::clone(self.settings.users.default_user()));
    }

    /// Before authentication, just enough for `AUTH` and `HELLO`, and one request at a time so
    /// that those pipelined after it get the ordinary limits.
    #[inline]
    pub fn limits(&self) -> Limits {
        if self.authenticated {
            Limits {
                bulk_bytes: self.settings.max_bulk.0,
                arguments: MAX_ARGUMENTS,
                ahead: BATCH_REQUESTS,
            }
        } else {
            Limits { bulk_bytes: 16 << 10, arguments: 10, ahead: 1 }
        }
    }

    #[inline]
    pub fn input_limit(&self) -> usize {
        if self.authenticated { self.settings.input_limit.0 } else { 256 << 10 }
    }

    /// The memory that the client has made us hold between commands.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.queue.as_ref().map_or(0, Queue::bytes) + self.watch.bytes + self.subscribed_bytes
    }

    #[inline]
    pub fn is_in_transaction(&self) -> bool {
        self.queue.is_some()
    }

    #[inline]
    pub fn subscriptions(&self) -> usize {
        self.channels.len() + self.patterns.len()
    }

    /// Brings what other clients see of this one up to date.
    pub fn publish_profile(&self) {
        let mut profile = self.client.profile.lock();
        let kind = match self.subscriptions() {
            _ if self.monitoring => ClientKind::Monitor,
            0 => ClientKind::Normal,
            _ => ClientKind::Subscriber,
        };
        let channels = self.channels.len();
        let patterns = self.patterns.len();
        let queued = self.queue.as_ref().map(Queue::commands);
        *profile = Profile {
            kind,
            db: self.db,
            resp3: self.resp3,
            channels,
            patterns,
            queued,
            ..std::mem::take(&mut profile)
        };
    }

    pub fn stop_listening(&mut self) {
        std::mem::take(&mut self.channels)
            .iter()
            .for_each(|name| self.node.channels.remove(name, &self.client));
        std::mem::take(&mut self.patterns)
            .iter()
            .for_each(|name| self.node.patterns.remove(name, &self.client));
        self.subscribed_bytes = 0;
        if std::mem::take(&mut self.monitoring) {
            self.node.monitors.set(&self.client, false);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.stop_listening();
        self.node.clients.remove(&self.client);
    }
}

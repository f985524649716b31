//! The one table of settings. Flags, the file, `CONFIG`, `--help` and the docs all come from it.

use std::path::PathBuf;

use super::memory::MemoryLimit;
use super::users::UserLine;
use super::values::*;
use super::{Mutability, Setting, tls};
use crate::access::{NewChannels, Users};

macro_rules! settings {
    ($(
        #[doc = $help:literal]
        $mutability:ident $name:literal $(| $alias:literal)* => $field:ident: $type:ty = $default:literal $(, $check:expr)?;
    )*) => {
        /// The value of every setting.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Settings {
            $(#[doc = $help] pub $field: $type,)*
            /// As the configuration file had them at start-up.
            pub user_lines: Vec<UserLine>,
            /// Kept here so that a change reaches the connections as that of a setting does.
            pub users: Users,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self {
                    $($field: Value::parse($default).expect(concat!("the default of ", $name)),)*
                    user_lines: Vec::new(),
                    users: Users::default(),
                }
            }
        }

        pub static SETTINGS: &[Setting] = &[$(Setting {
            name: $name,
            aliases: &[$($alias),*],
            help: $help.trim_ascii(),
            default: $default,
            mutability: Mutability::$mutability,
            get: |settings| settings.$field.render(),
            spell: |settings| settings.$field.spell(),
            is_list: <$type>::IS_LIST,
            set: |settings, text| {
                let value = settings.$field.updated(text)?;
                $(($check as fn(&$type) -> Result<(), String>)(&value)?;)?
                settings.$field = value;
                Ok(())
            },
        },)*];
    };
}

fn rate_from(least: f64, rate: f64) -> Result<(), String> {
    if (least..1.0).contains(&rate) {
        Ok(())
    } else {
        Err(format!("must be at least {least:e} and less than 1"))
    }
}

settings! {
    /// Addresses to listen on. `*` is all of them; one that starts with `-` may be missing.
    Fixed "bind" => bind: Words = "127.0.0.1 -::1";
    /// The TCP port, or 0 for none.
    Fixed "port" => port: u16 = "6379";
    /// The path of a Unix socket to listen on.
    Fixed "unixsocket" => unix_socket: Option<PathBuf> = "";
    /// The Unix socket's permissions.
    Fixed "unixsocketperm" => unix_socket_mode: Mode = "700";
    /// The port of the dashboard, `/metrics` and `/health`, or 0 for none.
    Fixed "http-port" => http_port: u16 = "0";
    /// Without a password, serve only clients on this machine.
    Live "protected-mode" => protected_mode: bool = "yes";
    /// The password of the default user.
    Live "requirepass" => password: Option<String> = "";
    /// A file of ACL users, in place of `user` lines. A relative path starts at `dir`.
    Fixed "aclfile" => acl_file: Option<PathBuf> = "";
    /// The channels of a user whose rules name none: resetchannels or allchannels.
    Fixed "acl-pubsub-default" => new_channels: NewChannels = "resetchannels";

    /// The TLS port, or 0 for none.
    Fixed "tls-port" => tls_port: u16 = "0";
    /// This server's certificate chain, in PEM.
    Fixed "tls-cert-file" => tls_cert_file: Option<PathBuf> = "";
    /// This server's private key, in PEM.
    Fixed "tls-key-file" => tls_key_file: Option<PathBuf> = "";
    /// The authorities that sign the certificates of clients and of a primary, in PEM.
    Fixed "tls-ca-cert-file" => tls_ca_cert_file: Option<PathBuf> = "";
    /// Whether TLS clients must show a certificate: yes, optional or no.
    Fixed "tls-auth-clients" => tls_auth_clients: ClientCertificates = "yes";
    /// The TLS versions to accept.
    Fixed "tls-protocols" => tls_protocols: Words = "TLSv1.2 TLSv1.3", |names| tls::versions(names).map(drop);
    /// Whether this server reaches its primary and its group through TLS.
    Fixed "tls-replication" => tls_replication: bool = "no";
    /// The name that their certificates must have, if not the address that is dialled. Sentinel gives addresses.
    Live "tls-replication-name" => tls_replication_name: Option<String> = "", |name| name.as_deref().map_or(Ok(()), tls::check_name);

    /// The most clients at a time.
    Live "maxclients" => max_clients: u32 = "10000", |count| within(count, 1..=1_000_000);
    /// Close a client that has been idle for this many seconds, or 0 never to.
    Live "timeout" => timeout: u32 = "0";
    /// Seconds of silence before TCP checks that a client is still there, or 0 never to.
    Live "tcp-keepalive" => tcp_keepalive: u16 = "300";
    /// The longest argument or string.
    Live "proto-max-bulk-len" => max_bulk: Bytes = "512mb", |size| within(&size.0, 1 << 20..=1 << 30);
    /// The most input that may wait for one client, a transaction's queue included.
    Live "client-query-buffer-limit" => input_limit: Bytes = "1gb", |size| within(&size.0, 1 << 20..=3 << 29);
    /// The most output that may wait for one client of each class.
    Live "client-output-buffer-limit" => output_limits: OutputLimits = "normal 1gb 0 0 replica 256mb 0 0 pubsub 32mb 0 0";
    /// The most memory for the large buffers of all clients together.
    Live "maxmemory-clients" => clients_memory: MemoryLimit = "15%";

    /// The data directory.
    Fixed "dir" => dir: PathBuf = ".";
    /// Take a snapshot after so many seconds and so many changes, in pairs; empty for never.
    Live "save" => save: SaveSchedule = "3600 1 300 100 60 10000";
    /// Whether every change is logged before it is acknowledged.
    Live "appendonly" => append_only: bool = "yes";
    /// When the log is forced to disk: always (before each reply), everysec or no. The last two are faster, but a power cut loses the latest writes.
    Live "appendfsync" => fsync: Fsync = "always";
    /// Take a snapshot when the log outgrows this percentage of the last one, or 0 never to.
    Live "auto-aof-rewrite-percentage" => rewrite_percentage: u32 = "100";
    /// Never take a snapshot for a log smaller than this.
    Live "auto-aof-rewrite-min-size" => rewrite_min_size: Bytes = "256mb";
    /// The Redis snapshot in `dir` to import if there is no Bloomgate data yet.
    Fixed "dbfilename" => redis_snapshot: PathBuf = "dump.rdb";
    /// Where in `dir` Redis keeps append-only files, which would make its snapshot stale.
    Fixed "appenddirname" => redis_log_dir: PathBuf = "appendonlydir";
    /// The name of Redis's append-only file from before Redis 7.
    Fixed "appendfilename" => redis_log_file: PathBuf = "appendonly.aof";
    /// When importing from or following Redis, leave out what Bloomgate has no type for.
    Live "skip-unsupported-keys" => skip_unsupported: bool = "no";
    /// Only reported: there are always 16.
    Fixed "databases" => databases: u8 = "16", |count| within(count, 1..=16);

    /// The most memory for data: a size, a share of the machine or cgroup, or 0 for no limit.
    Live "maxmemory" => max_memory: MemoryLimit = "80%";
    /// Which keys to evict to make room. Filters, bitmaps and sketches are spared.
    Live "maxmemory-policy" => eviction: EvictionPolicy = "noeviction";
    /// Lets the policy evict filters, bitmaps and sketches that have an expiry. Their items then read as absent.
    Live "evict-expiring-filters" => evict_expiring_filters: bool = "no";

    /// The error rate of a Bloom filter that an add creates.
    Live "bf-error-rate" => bf_error_rate: f64 = "0.01", |rate| rate_from(1e-30, *rate);
    /// The capacity of a Bloom filter that an add creates.
    Live "bf-initial-size" => bf_capacity: u64 = "100", |size| within(size, 1..=i64::MAX as u64);
    /// How many times larger each new layer of a Bloom filter is, or 0 never to grow.
    Live "bf-expansion-factor" => bf_expansion: u16 = "2", |factor| within(factor, 0..=32_768);
    /// The error rate of a native cuckoo filter, unless `ERROR` gives one.
    Live "cf-error-rate" => cf_error_rate: f64 = "0.01", |rate| rate_from(1e-12, *rate);
    /// The capacity of a cuckoo filter that an add creates.
    Live "cf-initial-size" => cf_capacity: u64 = "1024", |size| within(size, 2..=i64::MAX as u64);
    /// The default `BUCKETSIZE`.
    Live "cf-bucket-size" => cf_bucket_size: u8 = "2", |size| within(size, 1..=255);
    /// The default `MAXITERATIONS`.
    Live "cf-max-iterations" => cf_max_iterations: u16 = "20", |count| within(count, 1..=65_535);
    /// The default `EXPANSION` of a cuckoo filter.
    Live "cf-expansion-factor" => cf_expansion: u16 = "1", |factor| within(factor, 0..=32_768);
    /// The most tables of a cuckoo filter in RedisBloom's layout.
    Live "cf-max-expansions" => cf_max_tables: u32 = "32", |count| within(count, 1..=65_536);
    /// The layout of new filters: native, or redis so that they can go back to Redis.
    Live "filter-layout" => filter_layout: DefaultLayout = "native";
    /// The seed of new filters. Unless set, it is random at first start and kept with the data.
    Live "filter-seed" => filter_seed: Option<u64> = "";

    /// The host and port of the primary to follow.
    Fixed "replicaof" | "slaveof" => replica_of: Option<Address> = "";
    /// The password of the primary, and of the other servers of its group.
    Live "masterauth" => primary_password: Option<String> = "";
    /// The user to authenticate as on the primary, and on the other servers of its group.
    Live "masteruser" => primary_user: Option<String> = "";
    /// Whether writes wait for the replicas in sync, and replicas out of sync refuse checks.
    Live "replica-ack" => replica_ack: bool = "yes";
    /// Milliseconds that a replica stays in sync without confirming.
    Live "replica-ack-timeout" => replica_ack_timeout: u32 = "2000", |time| within(time, 100..=60_000);
    /// Replicas that must be in sync for a write. `auto` needs a majority of the group; 0 lets a primary go on alone, which can lose writes.
    Live "min-replicas-to-write" | "min-slaves-to-write" => required_replicas: RequiredReplicas = "auto";
    /// How much of the change stream is kept for replicas that reconnect.
    Live "repl-backlog-size" => backlog_size: Bytes = "64mb", |size| within(&size.0, 16 << 10..=1 << 40);
    /// Seconds of silence after which a replication link is given up.
    Live "repl-timeout" => replication_timeout: u32 = "60", |time| within(time, 1..=86_400);
    /// Sentinel promotes the replica with the lowest number. One with 0 is never promoted, and has no vote.
    Live "replica-priority" | "slave-priority" => replica_priority: u32 = "100";
    /// The address that a replica tells its primary, if not the one it connects from.
    Live "replica-announce-ip" | "slave-announce-ip" => announce_ip: Option<String> = "";
    /// The port that a replica tells its primary, or 0 for the one it listens on.
    Live "replica-announce-port" | "slave-announce-port" => announce_port: u16 = "0";
    /// Vouches that the `bf-` and `cf-` settings equal those of a Redis primary that hides its own.
    Live "primary-has-same-defaults" => primary_has_same_defaults: bool = "no";

    /// Milliseconds after which a script is stopped.
    Live "script-time-limit" => script_time_limit: u32 = "5000", |time| within(time, 1..=3_600_000);
    /// The most memory that the running scripts may use together, their changes included.
    Live "script-memory-limit" => script_memory_limit: Bytes = "256mb", |size| within(&size.0, 1 << 20..=2 << 30);

    /// Commands that take longer than this many microseconds go to the slow log; -1 for none.
    Live "slowlog-log-slower-than" => slowlog_threshold: i64 = "10000";
    /// How many entries the slow log keeps.
    Live "slowlog-max-len" => slowlog_len: u32 = "128", |len| within(len, 0..=1_000_000);
    /// What to log: debug, verbose, notice, warning or nothing.
    Live "loglevel" => log_level: LogLevel = "notice";
    /// The file to log to, instead of standard error.
    Fixed "logfile" => log_file: Option<PathBuf> = "";
}

//! `INFO`, with Redis's field names wherever Bloomgate has the same thing to report.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{REDIS_VERSION, admin};
use crate::commands::TABLE;
use crate::config::{Address, Value, available_memory};
use crate::engine::context::Context;
use crate::engine::error::Result;
use crate::engine::table::{Command, Handler::One, Keys, flags};
use crate::failover::{Cause, Event, Machine};
use crate::keyspace::{Counter, DATABASES, unix_millis};
use crate::node::{self, ClientKind, CommandStat, LinkState, Node, Phase, Stat, process};
use crate::resp::Args;

pub const COMMANDS: &[Command] = &[Command {
    name: "info",
    arity: -1,
    keys: Keys::None,
    flags: flags!(WHILE_LOADING),
    run: One(info),
    syntax: "[section...]",
    summary: "Reports on the server.",
}];

type Section = (&'static str, fn(&Node, &mut Report));

const SECTIONS: &[Section] = &[
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory),
    ("Persistence", persistence),
    ("Stats", stats),
    ("Replication", replication),
    ("CPU", cpu),
    ("Modules", |_, report| {
        report.field(
            "module",
            format_args!(
                "name=bf,ver={},api=1,filters=0,usedby=[],using=[],options=[]",
                admin::MODULE_VERSION
            ),
        )
    }),
    ("Filters", filters),
    ("Commandstats", commands),
    ("Errorstats", errors),
    ("Cluster", |_, report| report.field("cluster_enabled", 0)),
    ("Keyspace", keyspace),
];

struct Report(String);

impl Report {
    fn field(&mut self, name: impl Display, value: impl Display) {
        let _ = write!(self.0, "{name}:{}\r\n", value.to_string().replace(['\r', '\n'], " "));
    }

    fn flag(&mut self, name: &str, value: bool) {
        self.field(name, u8::from(value));
    }

    fn status(&mut self, name: &str, has_failed: bool) {
        self.field(name, if has_failed { "err" } else { "ok" });
    }

    fn seconds(&mut self, name: &str, time: Option<Duration>) {
        self.field(name, time.map_or(-1, |time| time.as_secs() as i64));
    }

    fn bytes(&mut self, name: &str, bytes: usize) {
        self.field(name, bytes);
        let power = (bytes.max(1).ilog2() / 10).min(4);
        let scaled = bytes as f64 / 1024f64.powi(power as i32);
        let unit = ["B", "K", "M", "G", "T"][power as usize];
        self.field(
            format_args!("{name}_human"),
            format_args!("{scaled:.*}{unit}", if power == 0 { 0 } else { 2 }),
        );
    }

    fn counters(&mut self, node: &Node, counters: &[(&str, Stat)]) {
        counters.iter().for_each(|&(name, stat)| self.field(name, node.stats.get(stat)));
    }
}

fn info(ctx: &mut Context, args: Args) -> Result {
    ctx.tally.flush(ctx.stats);
    if std::mem::take(&mut ctx.session.has_promoted) {
        let _ = ctx.node.tell(Event::Awaited);
    }
    let names =
        |name: &str| args.from(1).iter().any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    let everything = names("all") || names("everything");
    let default = args.len() == 1 || names("default");
    let mut report = Report(String::new());
    for (title, write) in SECTIONS
        .iter()
        .filter(|(title, _)| everything || names(title) || default && *title != "Commandstats")
    {
        let _ = write!(report.0, "{}# {title}\r\n", if report.0.is_empty() { "" } else { "\r\n" });
        write(ctx.node, &mut report);
    }
    ctx.reply.text(&report.0);
    Ok(())
}

fn server(node: &Node, report: &mut Report) {
    let settings = node.settings();
    let system = rustix::system::uname();
    let uptime = node.started.elapsed().as_secs();
    report.field("redis_version", REDIS_VERSION);
    report.field("bloomgate_version", env!("CARGO_PKG_VERSION"));
    report.field("redis_mode", "standalone");
    report.field(
        "os",
        [system.sysname(), system.release(), system.machine()]
            .map(|part| part.to_string_lossy())
            .join(" "),
    );
    report.field("arch_bits", usize::BITS);
    report.field("process_id", std::process::id());
    report.field("run_id", &node.run_id);
    report.field("tcp_port", if settings.port == 0 { settings.tls_port } else { settings.port });
    report.field("server_time_usec", unix_millis() * 1000);
    report.field("uptime_in_seconds", uptime);
    report.field("uptime_in_days", uptime / 86_400);
    report.field("executable", std::env::current_exe().unwrap_or_default().display());
    report.field("config_file", node.config_file.render());
}

fn clients(node: &Node, report: &mut Report) {
    let clients = node.clients.all();
    let of_kind = |kind| clients.iter().filter(|client| client.profile.lock().kind == kind).count();
    report.field("connected_clients", clients.len() - of_kind(ClientKind::Replica));
    report.field("maxclients", node.settings().max_clients);
    report.field(
        "blocked_clients",
        clients.iter().filter(|client| client.is_waiting.load(Relaxed)).count(),
    );
    report.field("pubsub_clients", of_kind(ClientKind::Subscriber));
}

fn memory(node: &Node, report: &mut Report) {
    let used = node.used_memory();
    let resident = process::resident_bytes();
    let settings = node.settings();
    report.bytes("used_memory", used);
    report.bytes("used_memory_rss", resident);
    report.bytes("used_memory_peak", node.stats.peak_memory.load(Relaxed));
    report.field("used_memory_startup", node.startup_memory);
    report.field("used_memory_dataset", node.keyspace.used_bytes());
    report.field("used_memory_overhead", used.saturating_sub(node.keyspace.used_bytes()));
    report.bytes("total_system_memory", available_memory());
    report.bytes(
        "maxmemory",
        Some(settings.max_memory.bytes()).filter(|&bytes| bytes != usize::MAX).unwrap_or(0),
    );
    report.field("maxmemory_policy", settings.eviction.render());
    report.field(
        "mem_fragmentation_ratio",
        format_args!("{:.2}", resident as f64 / used.max(1) as f64),
    );
    report.field("mem_clients_normal", node.clients.buffer_bytes());
    report.field("evicted_clients", node.clients.closed_for_mail.load(Relaxed));
    report.field("mem_allocator", "mimalloc");
    report.field("number_of_cached_scripts", node.scripts.count());
}

fn persistence(node: &Node, report: &mut Report) {
    let (status, log) = (node.storage.status.lock().clone(), &node.storage.log);
    let is_saving = status.requested || status.running_since.is_some();
    report.flag("loading", node.phase() == Phase::Loading);
    report.field("rdb_changes_since_last_save", node.keyspace.journal.records() - status.records);
    report.flag("rdb_bgsave_in_progress", is_saving);
    report.field("rdb_last_save_time", status.saved_at);
    report.status("rdb_last_bgsave_status", status.failure.is_some());
    report.seconds("rdb_last_bgsave_time_sec", status.took);
    report.seconds(
        "rdb_current_bgsave_time_sec",
        status.running_since.as_ref().map(Instant::elapsed),
    );
    report.field("rdb_saves", status.saves);
    report.flag("aof_enabled", node.settings().append_only);
    report.flag("aof_rewrite_in_progress", is_saving && node.settings().append_only);
    report.status("aof_last_bgrewrite_status", status.failure.is_some());
    report.status("aof_last_write_status", log.is_failing());
    if node.settings().append_only {
        report.field("aof_current_size", status.bytes + node.storage.log_bytes());
        report.field("aof_base_size", status.bytes);
    }
}

fn stats(node: &Node, report: &mut Report) {
    let rates = node.stats.rates();
    report.field("total_commands_processed", node.stats.total_calls());
    report.field("instantaneous_ops_per_sec", rates.commands as u64);
    report.field("instantaneous_input_kbps", format_args!("{:.2}", rates.input_bytes / 1024.0));
    report.field("instantaneous_output_kbps", format_args!("{:.2}", rates.output_bytes / 1024.0));
    report.counters(
        node,
        &[
            ("total_connections_received", Stat::Connections),
            ("rejected_connections", Stat::RejectedConnections),
            ("total_net_input_bytes", Stat::InputBytes),
            ("total_net_output_bytes", Stat::OutputBytes),
            ("sync_full", Stat::FullSyncs),
            ("sync_partial_ok", Stat::PartialSyncs),
            ("sync_partial_err", Stat::RefusedPartialSyncs),
            ("keyspace_hits", Stat::KeyHits),
            ("keyspace_misses", Stat::KeyMisses),
            ("client_query_buffer_limit_disconnections", Stat::InputLimitDisconnections),
            ("client_output_buffer_limit_disconnections", Stat::OutputLimitDisconnections),
        ],
    );
    report.field("expired_keys", node.keyspace.expired_keys.load(Relaxed));
    report.field("evicted_keys", node.keyspace.evicted_keys.load(Relaxed));
    report.field("pubsub_channels", node.channels.0.read().len());
    report.field("pubsub_patterns", node.patterns.0.read().len());
    report.field("total_error_replies", node.stats.errors().values().sum::<u64>());
}

fn upstream(node: &Node, primary: &Address, position: u64, report: &mut Report) {
    let link = node.upstream.lock().clone();
    let is_up = link.state == LinkState::Up;
    report.field("master_host", &primary.host);
    report.field("master_port", primary.port);
    report.field("master_link_status", if is_up { "up" } else { "down" });
    let heard_at = link.heard_at.filter(|_| is_up);
    report.seconds("master_last_io_seconds_ago", heard_at.map(|at| at.elapsed()));
    report.flag("master_sync_in_progress", link.state == LinkState::Syncing);
    report.field("slave_repl_offset", position);
    let is_promotable = node.group.look(Machine::is_promotable) == Some(true);
    if !is_up {
        let down_since = link.down_since.filter(|_| is_promotable);
        report.seconds("master_link_down_since_seconds", down_since.map(|at| at.elapsed()));
    }
    let priority = if is_promotable { node.settings().replica_priority } else { 0 };
    report.field("slave_priority", priority);
    report.field("slave_read_only", 1);
    report.field("replica_announced", 1);
    let has_lease = node.group.look(|machine| machine.holds_replica_lease(node::now()));
    report.flag("replica_in_sync", is_up && has_lease == Some(true));
    report.field("replica_skipped_commands", link.skipped_commands);
    link.last_error.into_iter().for_each(|error| report.field("master_link_error", error));
}

fn replication(node: &Node, report: &mut Report) {
    let settings = node.settings();
    let redis_offset = settings.replica_of.as_ref().and(node.upstream.lock().redis_offset);
    let position = redis_offset.unwrap_or(node.keyspace.journal.end());
    report.field("role", if settings.replica_of.is_some() { "slave" } else { "master" });
    if let Some(primary) = &settings.replica_of {
        upstream(node, primary, position, report);
    }
    let replicas = node.replicas();
    report.field("connected_slaves", replicas.len());
    for (index, replica) in replicas.iter().enumerate() {
        let Address { host, port } = &replica.address;
        let state = if replica.position.is_some() { "online" } else { "send_bulk" };
        let offset = replica.position.unwrap_or(0);
        let lag = replica.silence.as_secs();
        let value = format_args!("ip={host},port={port},state={state},offset={offset},lag={lag}");
        report.field(format_args!("slave{index}"), value);
    }
    report.field("replicas_in_sync", node.group.look(Machine::replicas_in_sync).unwrap_or(0));
    report.field("replicas_required", node.group.look(Machine::replicas_required).unwrap_or(0));
    let verdict = node.verdict();
    report.flag("superseded", verdict.may_be_superseded());
    let refusal = |outcome: Result<(), Cause>| outcome.err().map_or("none", Cause::name);
    report.field("writes_refused", refusal(verdict.may_write(node::now())));
    report.field("absent_refused", refusal(verdict.may_say_absent(node::now())));
    report.field(
        "master_failover_state",
        match node.group.look(Machine::handing_over).flatten() {
            None => "no-failover",
            Some(false) => "waiting-for-sync",
            Some(true) => "failover-in-progress",
        },
    );
    let record = node.group.look(|machine| machine.record().clone()).unwrap_or_default();
    let epoch = record.epoch();
    report.field("group_epoch", format_args!("{}.{}", epoch.term.number, epoch.serial));
    report.field("master_replid", epoch.term);
    report.field("master_repl_offset", position);
    let backlog = node.storage.log.backlog.range();
    report.flag("repl_backlog_active", backlog.is_some());
    report.field("repl_backlog_size", settings.backlog_size.0);
    report.field(
        "repl_backlog_first_byte_offset",
        backlog.as_ref().map_or(0, |range| range.start + 1),
    );
    report.field("repl_backlog_histlen", backlog.map_or(0, |range| range.end - range.start));
}

fn cpu(_: &Node, report: &mut Report) {
    let (user, system) = process::cpu_time();
    report.field("used_cpu_sys", format_args!("{:.6}", system.as_secs_f64()));
    report.field("used_cpu_user", format_args!("{:.6}", user.as_secs_f64()));
}

fn filters(node: &Node, report: &mut Report) {
    for (name, counter) in [
        ("filters", Counter::Filters),
        ("filters_ready", Counter::ReadyFilters),
        ("filters_rebuilding", Counter::RebuildingFilters),
        ("filter_bytes", Counter::FilterBytes),
    ] {
        report.field(name, node.keyspace.totals.get(counter));
    }
    report.counters(
        node,
        &[
            ("filter_checks", Stat::FilterChecks),
            ("filter_absent_answers", Stat::AbsentAnswers),
            ("filter_adds", Stat::FilterAdds),
            ("filter_refused_adds", Stat::RefusedAdds),
            ("guard_unready_lookups", Stat::UnguardedLookups),
        ],
    );
}

fn commands(node: &Node, report: &mut Report) {
    for row in TABLE.rows.iter() {
        let stats =
            [CommandStat::Calls, CommandStat::Nanos, CommandStat::Rejected, CommandStat::Failed];
        let [calls, nanos, rejected, failed] =
            stats.map(|stat| node.stats.of_command(row.index, stat));
        if calls + rejected > 0 {
            let micros = nanos / 1000;
            let each = nanos as f64 / 1000.0 / calls.max(1) as f64;
            let value = format_args!(
                "calls={calls},usec={micros},usec_per_call={each:.2},rejected_calls={rejected},failed_calls={failed}"
            );
            report.field(format_args!("cmdstat_{}", row.name), value);
        }
    }
}

fn errors(node: &Node, report: &mut Report) {
    for (code, count) in node.stats.errors() {
        report.field(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

fn keyspace(node: &Node, report: &mut Report) {
    for db in 0..DATABASES {
        if let (keys @ 1.., expiring) = node.keyspace.totals.keys_in(db) {
            // Parsers expect the third field, and Redis's 0 means that it has no estimate.
            report.field(
                format_args!("db{db}"),
                format_args!("keys={keys},expires={expiring},avg_ttl=0"),
            );
        }
    }
}

//! `/metrics`, in Prometheus's text format.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::status::Status;
use super::survey::{FilterReport, Survey};
use crate::commands::TABLE;
use crate::failover::Machine;
use crate::keyspace::{self, DATABASES};
use crate::node::{CommandStat, Node, Stat, process};

/// The encoder escapes the values.
type Labels = Vec<(&'static str, String)>;

/// One metric. The encoder puts `bloomgate_` before its name, and `_total` after a counter's.
#[derive(Debug)]
struct Family {
    kind: MetricType,
    name: &'static str,
    help: &'static str,
    samples: Vec<(Labels, f64)>,
}

impl Collector for Family {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut family = encoder.encode_descriptor(self.name, self.help, None, self.kind)?;
        self.samples.iter().try_for_each(|(labels, value)| match self.kind {
            Counter => ConstCounter::new(*value).encode(family.encode_family(labels)?),
            _ => ConstGauge::new(*value).encode(family.encode_family(labels)?),
        })
    }
}

pub fn render(node: &Node, survey: &Survey) -> Result<String, fmt::Error> {
    let status = Status::of(node, survey);
    let mut registry = Registry::with_prefix("bloomgate");
    server_wide(node, &status)
        .chain(labelled(node, &status))
        .chain(per_filter(&survey.filters))
        .filter(|family| !family.samples.is_empty())
        .for_each(|family| registry.register_collector(Box::new(family)));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry)?;
    Ok(text)
}

fn server_wide(node: &Node, status: &Status) -> impl Iterator<Item = Family> {
    let count = |of: fn(&Machine) -> usize| node.group.look(of).unwrap_or(0);
    let stat = |stat| node.stats.get(stat) as f64;
    let total = |counter| node.keyspace.totals.get(counter) as f64;
    let (user_time, system_time) = process::cpu_time();
    #[rustfmt::skip]
    let rows = [
        (Gauge, "uptime_seconds", "Time since the server started.", status.uptime_seconds),
        (Gauge, "loading", "1 while the data is being loaded.", status.loading.into()),
        (Counter, "cpu_seconds", "Processor time used.", (user_time + system_time).as_secs_f64()),
        (Gauge, "memory_used_bytes", "Memory that counts against maxmemory.", status.used_memory as f64),
        (Gauge, "memory_max_bytes", "The maxmemory setting; 0 is no limit.", status.max_memory as f64),
        (Gauge, "memory_resident_bytes", "Memory that the process holds.", process::resident_bytes() as f64),
        (Gauge, "memory_filters_bytes", "Memory of all filters.", total(keyspace::Counter::FilterBytes)),
        (Gauge, "clients", "Open connections, replicas included.", status.clients as f64),
        (Counter, "connections", "Connections admitted.", stat(Stat::Connections)),
        (Counter, "rejected_connections", "Connections turned away.", stat(Stat::RejectedConnections)),
        (Counter, "received_bytes", "Bytes read from clients.", stat(Stat::InputBytes)),
        (Counter, "sent_bytes", "Bytes written to clients.", stat(Stat::OutputBytes)),
        (Counter, "keyspace_hits", "Reads that found their key.", stat(Stat::KeyHits)),
        (Counter, "keyspace_misses", "Reads that did not find their key.", stat(Stat::KeyMisses)),
        (Counter, "expired_keys", "Keys that expired.", node.keyspace.expired_keys.load(Relaxed) as f64),
        (Counter, "evicted_keys", "Strings evicted for memory.", node.keyspace.evicted_keys.load(Relaxed) as f64),
        (Gauge, "filters", "Filters of every kind.", status.filter_count as f64),
        (Gauge, "filters_ready", "Filters declared to hold their whole set.", status.ready_filters as f64),
        (Gauge, "filters_rebuilding", "Filters being rebuilt.", total(keyspace::Counter::RebuildingFilters)),
        (Gauge, "filters_left_out", "Filters that have no series of their own.", status.filters_left_out as f64),
        (Counter, "checks", "Items looked up in any filter.", status.checks as f64),
        (Counter, "absent_answers", "Lookups answered with absent.", status.absent_answers as f64),
        (Counter, "adds", "Items added to any filter.", status.adds as f64),
        (Counter, "refused_adds", "Items that a filter had no room for.", stat(Stat::RefusedAdds)),
        (Counter, "guard_unready_lookups", "BF.GUARD calls that met no ready filter.", status.unready_lookups as f64),
        (Gauge, "log_failing", "1 while the log cannot be written.", status.log_failing.into()),
        (Gauge, "snapshot_failing", "1 if the latest snapshot failed.", status.snapshot_failing.into()),
        (Gauge, "replica", "1 on a replica, 0 on a primary.", status.replica.into()),
        (Gauge, "replica_out_of_sync", "1 on a replica that has lost its primary or may lack an add.", status.out_of_sync.into()),
        (Gauge, "superseded", "1 on a primary that refuses writes since another may have taken its place.", node.verdict().may_be_superseded().into()),
        (Gauge, "replicas_connected", "Replicas that follow this server.", node.replicas().len() as f64),
        (Gauge, "replicas_in_sync", "Replicas that confirm each write.", count(Machine::replicas_in_sync) as f64),
        (Gauge, "replicas_required", "Replicas that must answer for writes to go on.", count(Machine::replicas_required) as f64),
    ];
    rows.into_iter().map(|(kind, name, help, value)| Family {
        kind,
        name,
        help,
        samples: vec![(Labels::new(), value)],
    })
}

fn labelled(node: &Node, status: &Status) -> impl Iterator<Item = Family> {
    let sample = |label, text: &str, value| (vec![(label, text.to_string())], value);
    let by_command = |stat, per_unit: f64| {
        let of = |index, stat| node.stats.of_command(index, stat);
        TABLE
            .rows
            .iter()
            .filter(|row| of(row.index, CommandStat::Calls) > 0)
            .map(|row| sample("command", row.name, of(row.index, stat) as f64 / per_unit))
            .collect()
    };
    let errors = node.stats.errors();
    let errors = errors.iter().map(|(code, &count)| sample("code", code, count as f64));
    let keys = (0..DATABASES)
        .map(|db| sample("db", &db.to_string(), node.keyspace.totals.keys_in(db).0 as f64))
        .filter(|&(_, keys)| keys > 0.0);
    #[rustfmt::skip]
    let rows = [
        (Gauge, "build_info", "Always 1, with the version as a label.", vec![sample("version", status.version, 1.0)]),
        (Gauge, "keys", "Keys in each database that has any.", keys.collect()),
        (Counter, "commands", "Calls of each command.", by_command(CommandStat::Calls, 1.0)),
        (Counter, "command_seconds", "Time spent in each command.", by_command(CommandStat::Nanos, 1e9)),
        (Counter, "errors", "Error replies, by their first word.", errors.collect()),
    ];
    rows.into_iter().map(|(kind, name, help, samples)| Family { kind, name, help, samples })
}

type FilterMetric = (MetricType, &'static str, &'static str, fn(&FilterReport) -> f64);

#[rustfmt::skip]
const FILTER_METRICS: &[FilterMetric] = &[
    (Gauge, "filter_ready", "1 if BF.GUARD may answer absent from it.", |filter| filter.ready.into()),
    (Gauge, "filter_rebuilding", "1 while it is being rebuilt.", |filter| filter.rebuilding.into()),
    (Gauge, "filter_capacity", "Items that it takes before it grows again.", |filter| filter.capacity as f64),
    (Gauge, "filter_items", "Items that it has counted.", |filter| filter.items as f64),
    (Gauge, "filter_layers", "Its layers or tables.", |filter| filter.layers as f64),
    (Gauge, "filter_bytes", "Its memory.", |filter| filter.bytes as f64),
    (Gauge, "filter_error_rate", "The false-positive rate asked for.", |filter| filter.error_rate),
    (Gauge, "filter_current_error_rate", "Its false-positive rate, estimated from its contents.", |filter| filter.current_error_rate),
    (Gauge, "filter_fill", "The share of its bits, counters or slots in use.", |filter| filter.fill),
    (Counter, "filter_checks", "Items looked up in it.", |filter| filter.checks as f64),
    (Counter, "filter_absent_answers", "Lookups that it answered with absent.", |filter| filter.absent_answers as f64),
    (Counter, "filter_adds", "Items added to it.", |filter| filter.adds as f64),
];

fn per_filter(filters: &[FilterReport]) -> impl Iterator<Item = Family> {
    let labels = |filter: &FilterReport| {
        vec![
            ("db", filter.db.to_string()),
            ("key", filter.key.clone()),
            ("kind", filter.kind.into()),
            ("layout", filter.layout.into()),
        ]
    };
    FILTER_METRICS.iter().map(move |&(kind, name, help, value)| Family {
        kind,
        name,
        help,
        samples: filters.iter().map(|filter| (labels(filter), value(filter))).collect(),
    })
}

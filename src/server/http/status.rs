//! The server's main figures: `/api/status` for the page, and the core of the metrics.

use serde::Serialize;

use super::survey::{FilterReport, Survey};
use crate::keyspace::Counter;
use crate::node::{LinkState, Node, Phase, Stat};

#[derive(Serialize)]
pub struct Status<'a> {
    pub version: &'static str,
    pub uptime_seconds: f64,
    pub loading: bool,
    pub replica: bool,
    /// A replica that has lost its primary, or may lack one of its adds.
    pub out_of_sync: bool,
    pub log_failing: bool,
    pub snapshot_failing: bool,
    /// What the settings give up of the promise.
    pub risks: Vec<&'static str>,
    pub clients: usize,
    pub used_memory: usize,
    /// 0 if there is no limit.
    pub max_memory: usize,
    pub commands: u64,
    pub checks: u64,
    pub absent_answers: u64,
    pub adds: u64,
    pub unready_lookups: u64,
    pub filter_count: usize,
    pub ready_filters: usize,
    pub filters_left_out: usize,
    pub filters: &'a [FilterReport],
}

impl<'a> Status<'a> {
    pub fn of(node: &Node, survey: &'a Survey) -> Self {
        let replica = node.verdict().is_replica;
        let max_memory = node.settings().max_memory.bytes();
        let is_linked = node.upstream.lock().state == LinkState::Up;
        let snapshot_failing = node.storage.status.lock().failure.is_some();
        Self {
            version: env!("CARGO_PKG_VERSION"),
            uptime_seconds: node.started.elapsed().as_secs_f64(),
            loading: node.phase() == Phase::Loading,
            replica,
            out_of_sync: replica
                && (!is_linked || node.verdict().may_say_absent(crate::node::now()).is_err()),
            log_failing: node.storage.log.is_failing(),
            snapshot_failing,
            risks: node.settings().risks(),
            clients: node.clients.count(),
            used_memory: node.keyspace.used_bytes(),
            max_memory: if max_memory == usize::MAX { 0 } else { max_memory },
            commands: node.stats.total_calls(),
            checks: node.stats.get(Stat::FilterChecks),
            absent_answers: node.stats.get(Stat::AbsentAnswers),
            adds: node.stats.get(Stat::FilterAdds),
            unready_lookups: node.stats.get(Stat::UnguardedLookups),
            filter_count: node.keyspace.totals.get(Counter::Filters),
            ready_filters: node.keyspace.totals.get(Counter::ReadyFilters),
            filters_left_out: survey.left_out,
            filters: &survey.filters,
        }
    }
}

//! The filters worth reporting, out of what may be millions.
//!
//! One walk ranks them all by what costs nothing to read. Only the chosen are then sampled for
//! their error rate, each under its own lock. Requests that come close together share the result.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::sync::Mutex;

use super::label;
use crate::access::{Need, User};
use crate::commands::TABLE;
use crate::engine::Gate;
use crate::keyspace::{Access, Key, Keyspace, StoredFilter, off_worker};
use crate::node::{Node, Phase};

const MOST_FILTERS: usize = 500;
const LEAST_REST: Duration = Duration::from_millis(500);
/// A survey is reused for this many times as long as it took, which caps its share of a core.
const REST_FACTOR: u32 = 20;
/// A survey can be slow only because it waited for a lock, and must not then go stale for long.
const MOST_REST: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Survey {
    /// Those that matter most come first.
    pub filters: Vec<FilterReport>,
    pub left_out: usize,
}

impl Survey {
    /// Only the filters on which the user may run `BF.STATS`.
    pub fn seen_by(&self, user: &User) -> Self {
        let may_ask = TABLE.allows_named(user, "bf.stats");
        let is_visible =
            |report: &&FilterReport| may_ask && user.keys.allow(&report.name, Need::READ);
        let filters: Vec<_> = self.filters.iter().filter(is_visible).cloned().collect();
        Self { left_out: self.left_out + self.filters.len() - filters.len(), filters }
    }
}

/// The fields of `BF.STATS`, and the key.
#[derive(Clone, Serialize)]
pub struct FilterReport {
    /// The key's own bytes, of which `key` is a label.
    #[serde(skip)]
    name: Arc<[u8]>,
    pub db: u8,
    pub key: String,
    pub kind: &'static str,
    pub layout: &'static str,
    pub ready: bool,
    pub rebuilding: bool,
    pub capacity: u64,
    pub items: u64,
    pub layers: usize,
    pub bytes: usize,
    pub error_rate: f64,
    pub current_error_rate: f64,
    pub fill: f64,
    pub checks: u64,
    pub absent_answers: u64,
    pub adds: u64,
}

/// Empty while the data is being loaded.
pub async fn recent(node: &Node) -> Arc<Survey> {
    /// With the time until which it serves.
    static LATEST: Mutex<Option<(Arc<Survey>, Instant)>> = Mutex::const_new(None);
    if node.phase() == Phase::Loading {
        return Arc::default();
    }
    let mut latest = LATEST.lock().await;
    let started = Instant::now();
    if let Some((survey, _)) = latest.as_ref().filter(|(_, until)| started < *until) {
        return Arc::clone(survey);
    }
    let survey = Arc::new(off_worker(|| take(node)));
    let rest = (started.elapsed() * REST_FACTOR).clamp(LEAST_REST, MOST_REST);
    *latest = Some((Arc::clone(&survey), Instant::now() + rest));
    survey
}

fn take(node: &Node) -> Survey {
    let (chosen, left_out) = choose(&node.keyspace);
    let gate = Gate::of(node, &node.settings());
    let authority = gate.authority();
    let may_guard = !gate.may_be_behind;
    let mut no_changes = Vec::new();
    let report = |(_, db, name): &Candidate| {
        let key = Key::new(*db, name);
        let mut txn = node.keyspace.txn(authority, &mut no_changes);
        txn.lock_one(key, Access::Read);
        // It may have expired or been deleted since the walk.
        Some(describe(key, txn.get(key)?.as_filter()?, may_guard))
    };
    Survey { filters: chosen.iter().filter_map(report).collect(), left_out }
}

/// Guards first; then by bytes or by checks, whichever is more. Only the order of magnitude counts,
/// so that the same filters are chosen from one scrape to the next.
type Rank = Reverse<(bool, u32)>;
/// The least is the most important. Ties go by database and name.
type Candidate = (Rank, u8, Vec<u8>);

fn rank(stored: &StoredFilter) -> Rank {
    let (checks, ..) = stored.activity();
    let weight = checks.max(stored.bytes() as u64).max(1);
    Reverse((stored.is_ready() || stored.rebuild().is_some(), weight.ilog2()))
}

/// The filters to report, and how many others there are.
fn choose(keyspace: &Keyspace) -> (Vec<Candidate>, usize) {
    let mut chosen = BinaryHeap::<Candidate>::new();
    let mut left_out = 0;
    keyspace.for_each_filter(|db, entry, stored| {
        let rank = rank(stored);
        let name = entry.name();
        if chosen.len() < MOST_FILTERS {
            chosen.push((rank, db, name.into()));
            return;
        }
        left_out += 1;
        if let Some(mut last) = chosen.peek_mut()
            && (rank, db, name) < (last.0, last.1, last.2.as_slice())
        {
            *last = (rank, db, name.into());
        }
    });
    (chosen.into_sorted_vec(), left_out)
}

fn describe(key: Key, stored: &StoredFilter, may_guard: bool) -> FilterReport {
    let summary = stored.filter().summary();
    let estimate = stored.estimate();
    let (checks, absent_answers, adds) = stored.activity();
    FilterReport {
        name: key.name.into(),
        db: key.db,
        key: label::of(key.name),
        kind: stored.filter().kind().name(),
        layout: stored.filter().layout().name(),
        ready: stored.is_ready() && may_guard,
        rebuilding: stored.rebuild().is_some(),
        capacity: summary.capacity,
        items: summary.items,
        layers: summary.layers,
        bytes: stored.bytes(),
        error_rate: summary.error_rate,
        current_error_rate: estimate.error_rate,
        fill: estimate.fill,
        checks,
        absent_answers,
        adds,
    }
}

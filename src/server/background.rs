//! The work that no client asks for: expiry, eviction, idle clients, and snapshots.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::keyspace::{off_worker, unix_millis};
use crate::node::{ClientKind, Node, Phase};

const TICK: Duration = Duration::from_millis(100);
/// Of each tick, for looking for keys that are due.
const EXPIRY_TIME: Duration = Duration::from_millis(3);

pub fn keep_house(node: &Node) {
    for tick in 0u64.. {
        std::thread::sleep(TICK);
        // A replica's keys expire and are evicted when its primary says so.
        if let Some(_data) = node
            .group
            .hold_as_primary()
            .filter(|_| node.phase() == Phase::Serving && !node.storage.log.is_failing())
        {
            node.keyspace.expire_due(EXPIRY_TIME);
            node.keyspace.evict_excess();
            let _ = node.storage.log.write_all();
        }
        node.stats.sample();
        node.used_memory();
        if tick.is_multiple_of(10) {
            close_idle_clients(node);
            node.storage.log.backlog.trim();
            // The allocator returns freed memory to the system only when it is next used.
            mimalloc::collect(false);
        }
    }
}

fn close_idle_clients(node: &Node) {
    let timeout = u64::from(node.settings().timeout) * 1000;
    if timeout > 0 {
        let now = unix_millis();
        for client in node.clients.all() {
            let is_idle = now.saturating_sub(client.active_at.load(Relaxed)) > timeout
                && !client.is_busy()
                && !client.is_waiting.load(Relaxed);
            if is_idle && client.profile.lock().kind == ClientKind::Normal {
                client.kill();
            }
        }
    }
}

pub async fn save_when_due(node: Arc<Node>) {
    loop {
        let _ = tokio::time::timeout(TICK, node.storage.save_requested.notified()).await;
        if node.phase() == Phase::Serving && node.storage.save_is_due(&node.settings()) {
            // A failure is logged, shown by INFO, and tried again.
            let _ = off_worker(|| node.storage.save());
        }
    }
}

//! A primary's replicas, and which of them a filter write must wait for.
//!
//! A replica is *in sync* while it holds a lease. It may answer "absent" only then, and a filter
//! write is acknowledged only when every replica in sync has applied it. The replica counts its
//! lease from when it asked and the primary from when it granted, so the replica's ends first.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering, fence};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Clone, Debug)]
pub struct Replica {
    pub ip: String,
    pub port: u16,
    /// False while its full sync is being sent.
    pub online: bool,
    /// False once its link is gone and only its lease remains.
    pub connected: bool,
    pub in_sync: bool,
    pub applied: u64,
    pub heard_at: Instant,
}

#[derive(Default)]
pub struct Replicas {
    by_client: Mutex<BTreeMap<u64, Replica>>,
    changed: watch::Sender<()>,
    in_sync: AtomicUsize,
    /// Microseconds since start-up until which one of them is known not to have taken our place.
    trusted_until: AtomicU64,
}

impl Replicas {
    /// Changes the replicas, by client id, and wakes whoever waits for them.
    pub fn update<T>(&self, change: impl FnOnce(&mut BTreeMap<u64, Replica>) -> T) {
        let mut replicas = self.by_client.lock();
        change(&mut replicas);
        self.in_sync
            .store(replicas.values().filter(|replica| replica.in_sync).count(), Ordering::Relaxed);
        drop(replicas);
        // Pairs with the fence in `any_to_wait_for`: either a write sees that a replica has joined, or
        // the position that the replica must reach for its lease includes that write.
        fence(Ordering::SeqCst);
        self.changed.send_replace(());
    }

    /// Whether any but this one is connected or holds a lease.
    pub fn has_other_than(&self, id: u64) -> bool {
        self.by_client.lock().keys().any(|&other| other != id)
    }

    pub fn connected(&self) -> Vec<Replica> {
        self.by_client.lock().values().filter(|replica| replica.connected).cloned().collect()
    }

    #[inline]
    pub fn in_sync(&self) -> usize {
        self.in_sync.load(Ordering::Relaxed)
    }

    pub fn trust_until(&self, uptime_micros: u64) {
        self.trusted_until.fetch_max(uptime_micros, Ordering::Relaxed);
    }

    /// Whether any has been in sync since start-up.
    #[inline]
    pub fn any_was_trusted(&self) -> bool {
        self.trusted_until.load(Ordering::Relaxed) > 0
    }

    /// As [`in_sync`](Self::in_sync), but none if all word of them is old, as it is after a stall.
    #[inline]
    pub fn in_sync_at(&self, uptime_micros: u64) -> usize {
        if uptime_micros < self.trusted_until.load(Ordering::Relaxed) { self.in_sync() } else { 0 }
    }

    /// Call it after a write has joined the change stream.
    #[inline]
    pub fn any_to_wait_for(&self) -> bool {
        fence(Ordering::SeqCst);
        self.in_sync() > 0
    }

    /// Waits until all in sync have applied the stream up to `position`, and returns how many they are.
    pub async fn confirmed(&self, position: u64) -> usize {
        self.wait(|replicas| {
            let mut in_sync = replicas.values().filter(|replica| replica.in_sync);
            in_sync.try_fold(0, |count, replica| (replica.applied >= position).then_some(count + 1))
        })
        .await
    }

    pub fn count_at(&self, position: u64) -> usize {
        count_at(&self.by_client.lock(), position)
    }

    /// Waits until `wanted` replicas have applied the stream up to `position`.
    pub async fn reached(&self, position: u64, wanted: usize) {
        self.wait(|replicas| (count_at(replicas, position) >= wanted).then_some(())).await;
    }

    async fn wait<T>(&self, outcome: impl Fn(&BTreeMap<u64, Replica>) -> Option<T>) -> T {
        let mut changes = self.changed.subscribe();
        loop {
            if let Some(outcome) = outcome(&self.by_client.lock()) {
                return outcome;
            }
            // The sender lives as long as `self`.
            let _ = changes.changed().await;
        }
    }
}

fn count_at(replicas: &BTreeMap<u64, Replica>, position: u64) -> usize {
    replicas
        .values()
        .filter(|replica| replica.connected && replica.online && replica.applied >= position)
        .count()
}

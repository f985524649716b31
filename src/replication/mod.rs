//! Both ends of a replication link.
//!
//! The handshake is Redis's: `REPLCONF`, `PSYNC`, then `+CONTINUE` or `+FULLRESYNC` and an RDB file.
//! A Redis primary then sends its commands. A Bloomgate primary sends
//!
//! - `CHANGES bytes`: more of its change stream, cut anywhere;
//! - `LEASE token milliseconds`: the replica is in sync for that long from when it sent `token`;
//! - `PING`, when there has been nothing else to say.
//!
//! Its replica sends `REPLCONF ACK position [LEASE token]`, and in the end `REPLCONF GOODBYE` if an
//! operator detaches it or `REPLCONF PROMOTED` if Sentinel promotes it.

mod dialect;
mod follow_changes;
mod follow_redis;
mod lease;
mod link;
mod orders;
mod primary;
mod sync;

use std::io;
use std::time::Duration;

pub use orders::follow_orders;
pub use primary::{feed_replica, send_backup};

use crate::resp::Limits;

/// A primary is trusted with as much as any server could have accepted from a client.
const STREAM_LIMITS: Limits = Limits { bulk_bytes: 1 << 30, arguments: 1 << 28, ahead: 1024 };

/// Gives up on a peer that is silent, or does not read, for `repl-timeout`.
async fn in_time<T>(seconds: u32, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let outcome = tokio::time::timeout(Duration::from_secs(seconds.into()), step).await;
    outcome.unwrap_or_else(|_| {
        Err(io::Error::new(io::ErrorKind::TimedOut, "nothing moved for repl-timeout"))
    })
}

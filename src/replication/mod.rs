//! The sockets between servers. What they carry out is decided in `failover`.
//!
//! Each connection begins as with Redis: `AUTH` and `REPLCONF`. A Redis primary is then sent `PSYNC`,
//! and answers with an RDB file and its commands. With a Bloomgate, a replica has two connections,
//! so that a long sync never holds up a vote:
//!
//! - after `REPLCONF link control`, both ends send the machine's messages, as lines of JSON;
//! - after `PSYNC term offset`, the source sends `+CONTINUE status`, or `+FULLRESYNC position status`
//!   and a snapshot. Then comes its change stream, cut anywhere, as `CHANGES bytes`, with `PING`
//!   when there is nothing to say.

mod control;
mod copy;
mod defaults;
mod dial;
mod dialect;
mod feed;
mod follow;
mod follow_redis;
mod jobs;
mod left_out;
mod link;
mod replay;
mod shapes;
mod sync;

use std::io;
use std::time::Duration;

pub use control::serve_link;
pub use feed::{feed_replica, send_backup};
pub use jobs::run_jobs;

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

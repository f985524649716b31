//! Everything on disk: snapshots, the log, and recovery from them.

pub mod chunks;
mod directory;
mod import;
pub mod log;
pub mod rdb;
mod recovery;
mod state;
mod storage;

pub use directory::{Directory, segment_name};
pub use recovery::recover;
pub use state::{Fence, Membership, ReplicationV1, boot_id};
pub use storage::{Machine, Storage};

/// From the operating system, since seeds and tokens must not be guessable.
pub fn random_u64() -> u64 {
    getrandom::u64().expect("the operating system has a source of randomness")
}

//! The commands: one table, a file for each family, and the path by which requests reach them.
//!
//! A connection hands its decoded requests to [`execute`], and then, if any wrote, awaits
//! [`release`] before it sends the replies. Nothing here knows of sockets.

mod admin;
mod batch;
mod client;
mod connection;
mod context;
mod error;
mod expiry;
mod filters;
mod gate;
mod glob;
mod info;
mod introspection;
mod keys;
mod observe;
mod pubsub;
mod release;
mod replication;
mod script;
mod session;
mod strings;
mod syntax;
mod table;
mod transaction;

pub use batch::{Scratch, execute};
use context::Context;
pub use error::{Error, HALF_LOADED};
pub use release::release;
pub use replication::LINK_VERSION;
pub use session::{Announcement, Interrupt, Session};
pub use table::{ROWS, Row, find};

/// The Redis whose replies these are.
pub const REDIS_VERSION: &str = "8.8.0";

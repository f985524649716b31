//! The path from a decoded request to a reply that may leave. It knows no command and no socket.
//!
//! A connection hands its requests to [`execute`], and then, if any wrote, awaits [`release`]
//! before it sends the replies.

mod admission;
mod batch;
pub mod context;
pub mod error;
mod observe;
mod permission;
pub mod queue;
mod release;
pub mod session;
pub mod table;

pub use admission::Gate;
pub use batch::{Scratch, execute};
pub use error::Error;
pub use release::release;
pub use session::{Interrupt, Session};

//! ACL users: their rules, as text and as answers to "may it?". No I/O, and no command table.

mod category;
mod needs;
mod patterns;
mod rules;
mod user;
mod users;

pub use category::{Categories, is_redis_command};
pub use needs::{Need, Needs};
pub use rules::{Dialect, NewChannels};
pub use user::User;
pub use users::{DEFAULT_USER, Users};

//! How a replica's link to its primary is doing, for `INFO` and `ROLE`.

use std::time::Instant;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinkState {
    #[default]
    Connecting,
    Syncing,
    Up,
}

#[derive(Clone, Debug, Default)]
pub struct Upstream {
    pub state: LinkState,
    /// The last link ended during a full sync.
    pub broke_off_sync: bool,
    pub down_since: Option<Instant>,
    pub heard_at: Option<Instant>,
    /// Where we are in a Redis primary's stream, which is not our own.
    pub redis_offset: Option<u64>,
    pub skipped_commands: u64,
    pub last_error: Option<String>,
}

impl Upstream {
    pub fn go_down(&mut self) {
        if std::mem::take(&mut self.state) == LinkState::Up {
            self.down_since = Some(Instant::now());
        }
    }

    /// Logs a cause once, however often it recurs.
    pub fn note_failure(&mut self, peer: impl std::fmt::Display, error: &anyhow::Error) {
        let cause = format!("{error:#}").replace(char::is_control, " ");
        if self.last_error.as_ref() != Some(&cause) {
            log::warn!("the link to {peer} is down: {cause}");
        }
        self.last_error = Some(cause);
    }
}

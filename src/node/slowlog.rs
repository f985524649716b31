//! The latest slow commands.

use std::collections::VecDeque;

#[derive(Clone)]
pub struct SlowCommand {
    pub id: u64,
    pub unix_seconds: u64,
    pub micros: u64,
    pub args: Vec<Vec<u8>>,
    pub address: String,
    pub client_name: String,
}

#[derive(Default)]
pub struct Slowlog {
    /// Newest first.
    pub entries: VecDeque<SlowCommand>,
    next_id: u64,
}

impl Slowlog {
    pub fn push(&mut self, command: SlowCommand, most: usize) {
        self.entries.push_front(SlowCommand { id: self.next_id, ..command });
        self.entries.truncate(most);
        self.next_id += 1;
    }
}

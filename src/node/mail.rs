//! Output that a client did not ask for: published messages and the lines of `MONITOR`.

use std::collections::VecDeque;

/// Small messages are joined into pieces of up to this size. No message is split, so that a
/// connection may put a reply between any two pieces.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Mailbox {
    pieces: VecDeque<Vec<u8>>,
    unread: usize,
}

impl Mailbox {
    pub fn unread_bytes(&self) -> usize {
        self.unread
    }

    pub fn memory(&self) -> usize {
        self.pieces.iter().map(Vec::capacity).sum()
    }

    /// Returns by how much its memory grew.
    pub fn push(&mut self, message: &[u8]) -> usize {
        self.unread += message.len();
        match self.pieces.back_mut().filter(|last| last.len() + message.len() <= PIECE_BYTES) {
            Some(last) => {
                let before = last.capacity();
                last.extend_from_slice(message);
                last.capacity() - before
            }
            None => {
                self.pieces.push_back(message.to_vec());
                message.len()
            }
        }
    }

    pub fn pop(&mut self) -> Option<Vec<u8>> {
        self.pieces.pop_front().inspect(|piece| self.unread -= piece.len())
    }
}

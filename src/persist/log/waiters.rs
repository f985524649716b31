//! The tasks that wait for the disk.
//!
//! A wake-up from another thread costs a system call and often a switch of threads. So the log's
//! thread wakes only the first task, and that wakes the others from inside the runtime.

use tokio::sync::oneshot;

/// Each with the position that it waits for.
#[derive(Default)]
pub struct Waiters(Vec<(u64, oneshot::Sender<Woken>)>);

/// Dropping it wakes these tasks, so they are woken even if the first has been cancelled.
pub struct Woken(Vec<oneshot::Sender<Woken>>);

impl Waiters {
    pub fn add(&mut self, position: u64) -> oneshot::Receiver<Woken> {
        let (sender, receiver) = oneshot::channel();
        self.0.push((position, sender));
        receiver
    }

    pub fn take_up_to(&mut self, position: u64) -> Woken {
        let reached = self.0.extract_if(.., |(awaited, _)| *awaited <= position);
        Woken(reached.map(|(_, sender)| sender).collect())
    }
}

impl Woken {
    pub fn wake(mut self) {
        if !self.0.is_empty() {
            let _ = self.0.remove(0).send(self);
        }
    }
}

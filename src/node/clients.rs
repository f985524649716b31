//! The connected clients, as other connections see them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use crate::keyspace::unix_millis;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientKind {
    #[default]
    Normal,
    Subscriber,
    Monitor,
    Replica,
    /// Our link to our primary.
    Primary,
}

/// What a client has told us or done that `CLIENT LIST` shows.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub name: String,
    pub library: String,
    pub library_version: String,
    pub kind: ClientKind,
    pub db: u8,
    pub resp3: bool,
    pub channels: usize,
    pub patterns: usize,
    pub queued: Option<usize>,
}

#[derive(Default)]
pub struct Client {
    pub id: u64,
    /// Its address and ours, unless it came through the Unix socket.
    pub addresses: Option<(SocketAddr, SocketAddr)>,
    pub connected_at: u64,
    pub profile: Mutex<Profile>,
    /// Unix milliseconds.
    pub active_at: AtomicU64,
    /// One more than its last command's place in the table.
    pub last_command: AtomicUsize,
    pub buffer_bytes: AtomicUsize,
    /// In `WAIT`.
    pub is_waiting: AtomicBool,
    /// From the start of a batch until its replies are released.
    pub(super) busy: AtomicBool,
    killed: AtomicBool,
    has_mail: AtomicBool,
    mail: Mutex<Vec<u8>>,
    waker: AtomicWaker,
}

impl Client {
    pub fn address(&self) -> String {
        self.addresses.map_or_else(|| "unix:0".into(), |(theirs, _)| theirs.to_string())
    }

    pub fn is_busy(&self) -> bool {
        self.busy.load(SeqCst)
    }

    pub fn kill(&self) {
        self.killed.store(true, Release);
        self.waker.wake();
    }

    #[inline]
    pub fn is_killed(&self) -> bool {
        self.killed.load(Acquire)
    }

    /// Wakes the task once, when the client is next killed or gets mail. Look for either afterwards.
    #[inline]
    pub fn wake_on_news(&self, context: &Context) {
        self.waker.register(context.waker());
    }

    pub async fn killed(&self) {
        std::future::poll_fn(|context: &mut Context| {
            self.wake_on_news(context);
            if self.is_killed() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Queues output that the client did not ask for. Past `limit` it is disconnected instead.
    pub fn deliver(&self, message: &[u8], limit: usize) {
        let mut mail = self.mail.lock();
        if mail.len() + message.len() > limit {
            if !self.is_killed() {
                log::warn!("closing client {}: it is not reading its messages", self.address());
            }
            return self.kill();
        }
        mail.extend_from_slice(message);
        self.has_mail.store(true, Release);
        self.waker.wake();
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Acquire)
    }

    pub fn take_mail(&self) -> Vec<u8> {
        let mut mail = self.mail.lock();
        self.has_mail.store(false, Release);
        std::mem::take(&mut mail)
    }
}

#[derive(Default)]
pub struct Clients {
    connected: Mutex<BTreeMap<u64, Arc<Client>>>,
    /// The length of `connected`, for those who would not lock it.
    count: AtomicUsize,
    last_id: AtomicU64,
    /// The sum of all `buffer_bytes`.
    buffer_bytes: AtomicUsize,
}

impl Clients {
    /// `None` if there are `most` already.
    pub fn admit(
        &self,
        addresses: Option<(SocketAddr, SocketAddr)>,
        most: usize,
    ) -> Option<Arc<Client>> {
        let mut connected = self.connected.lock();
        if connected.len() >= most {
            return None;
        }
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        let now = unix_millis();
        let client = Arc::new(Client {
            id,
            addresses,
            connected_at: now,
            active_at: now.into(),
            ..Client::default()
        });
        connected.insert(id, Arc::clone(&client));
        self.count.store(connected.len(), Relaxed);
        Some(client)
    }

    pub fn remove(&self, client: &Client) {
        self.charge(client, 0, usize::MAX);
        let mut connected = self.connected.lock();
        connected.remove(&client.id);
        self.count.store(connected.len(), Relaxed);
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn all(&self) -> Vec<Arc<Client>> {
        self.connected.lock().values().cloned().collect()
    }

    pub fn buffer_bytes(&self) -> usize {
        self.buffer_bytes.load(Relaxed)
    }

    /// Notes that the client's buffers now take `bytes`. Returns false if that is more than before
    /// and takes all clients together past `limit`.
    #[inline]
    pub fn charge(&self, client: &Client, bytes: usize, limit: usize) -> bool {
        let before = client.buffer_bytes.load(Relaxed);
        if bytes == before {
            return true;
        }
        client.buffer_bytes.store(bytes, Relaxed);
        let difference = bytes.wrapping_sub(before);
        self.buffer_bytes.fetch_add(difference, Relaxed).wrapping_add(difference) <= limit
            || bytes < before
    }
}

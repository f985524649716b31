//! The connected clients, as other connections see them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use super::mail::Mailbox;
use crate::access::DEFAULT_USER;
use crate::config::Settings;
use crate::keyspace::unix_millis;

/// A client may have this much mail whatever the others hold, so that those who read, such as
/// Sentinel, are not closed for those who do not.
const ASSURED_MAIL_BYTES: usize = 16 << 10;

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
    pub logged_in_as: Option<String>,
}

impl Profile {
    pub fn user(&self) -> &str {
        self.logged_in_as.as_deref().unwrap_or(DEFAULT_USER)
    }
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
    mail: Mutex<Mailbox>,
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

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Acquire)
    }

    pub fn unread_bytes(&self) -> usize {
        self.mail.lock().unread_bytes()
    }
}

#[derive(Default)]
pub struct Clients {
    connected: Mutex<BTreeMap<u64, Arc<Client>>>,
    /// The length of `connected`, for those who would not lock it.
    count: AtomicUsize,
    last_id: AtomicU64,
    /// The sum of all `buffer_bytes`, and the memory of all mail.
    buffer_bytes: AtomicUsize,
    /// How many have been closed for leaving too much mail unread.
    pub closed_for_mail: AtomicU64,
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
        self.discard_mail(client);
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

impl Clients {
    /// Queues output that the client did not ask for. If it has too much unread, it is closed
    /// instead. If all clients together hold too much, those with the most unread are closed.
    pub fn deliver(&self, client: &Client, message: &[u8], settings: &Settings) {
        if client.is_killed() {
            return;
        }
        let unread = client.unread_bytes() + message.len();
        if unread > settings.output_limits.pubsub {
            return self.close_unreading(client, "client-output-buffer-limit");
        }
        // Counted before it is copied, so that two publishers cannot both take the last room.
        self.buffer_bytes.fetch_add(message.len(), Relaxed);
        while unread > ASSURED_MAIL_BYTES && self.buffer_bytes() > settings.clients_memory.bytes() {
            let furthest_behind = self.all().into_iter().max_by_key(|other| other.unread_bytes());
            match furthest_behind.filter(|other| other.unread_bytes() > unread) {
                Some(other) => self.close_unreading(&other, "maxmemory-clients"),
                None => {
                    self.buffer_bytes.fetch_sub(message.len(), Relaxed);
                    return self.close_unreading(client, "maxmemory-clients");
                }
            }
        }
        let mut mail = client.mail.lock();
        let growth = mail.push(message);
        self.buffer_bytes.fetch_add(growth.wrapping_sub(message.len()), Relaxed);
        client.has_mail.store(true, Release);
        drop(mail);
        client.waker.wake();
    }

    /// The oldest piece of mail. Its memory now counts as the client's buffers'.
    pub fn take_mail(&self, client: &Client) -> Vec<u8> {
        let mut mail = client.mail.lock();
        let piece = mail.pop().unwrap_or_default();
        client.has_mail.store(mail.unread_bytes() > 0, Release);
        client.buffer_bytes.fetch_add(piece.capacity(), Relaxed);
        piece
    }

    fn close_unreading(&self, client: &Client, limit: &str) {
        if !client.is_killed() {
            log::warn!("closing client {}: its unread messages exceed {limit}", client.address());
            self.closed_for_mail.fetch_add(1, Relaxed);
        }
        client.kill();
        self.discard_mail(client);
    }

    fn discard_mail(&self, client: &Client) {
        let mail = std::mem::take(&mut *client.mail.lock());
        self.buffer_bytes.fetch_sub(mail.memory(), Relaxed);
    }
}

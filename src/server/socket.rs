//! Moves a connection's bytes: replies out, requests in, each within its limits.
//!
//! While replies are blocked it goes on reading, since many clients send a whole pipeline before
//! they read anything, but it offers no more requests to run.

use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BufMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::buffers::{Buffers, LARGE_BYTES};
use crate::engine::Session;
use crate::keyspace::unix_millis;
use crate::node::Stat;
use crate::resp::client::Stream;

const LEAST_READ: usize = 16 << 10;
const MOST_READ: usize = 1 << 20;
/// How long a connection that is being closed gets to take its last reply.
const LINGER: Duration = Duration::from_secs(2);

/// Why a connection ends.
pub enum End {
    /// It has gone, or has been killed.
    Silently,
    /// After the replies that are waiting, and this error if there is one.
    After(Option<String>),
}

impl From<std::io::Error> for End {
    fn from(_: std::io::Error) -> Self {
        Self::Silently
    }
}

pub struct Socket<S> {
    pub stream: S,
    buffers: Option<Box<Buffers>>,
    unflushed: bool,
    /// The reply buffer holds mail, which counts towards `maxmemory-clients` at any size.
    is_sending_mail: bool,
    /// The client has sent all that it will, and may still be reading.
    input_ended: bool,
}

impl<S: Stream> Socket<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, buffers: None, unflushed: false, is_sending_mail: false, input_ended: false }
    }

    #[inline]
    pub fn buffers(&mut self) -> &mut Buffers {
        self.buffers.get_or_insert_with(Buffers::borrow)
    }

    /// Ready when all replies are out and there are requests to run.
    #[inline]
    pub fn poll_requests(
        &mut self,
        context: &mut Context,
        session: &mut Session,
    ) -> Poll<Result<(), End>> {
        loop {
            let all_sent = self.poll_send(context, session)?.is_ready();
            if all_sent {
                session.refresh_settings();
                let requests = &mut self.buffers().requests;
                requests
                    .decode(session.limits())
                    .map_err(|error| End::After(Some(format!("ERR Protocol error: {error}"))))?;
                if requests.ready() > 0 {
                    return Poll::Ready(Ok(()));
                }
                if self.input_ended {
                    return Poll::Ready(Err(End::After(None)));
                }
            }
            if self.input_ended || self.poll_receive(context, session)?.is_pending() {
                return self.rest(session)?.map(Ok);
            }
        }
    }

    pub async fn flush(&mut self, session: &Session) -> Result<(), End> {
        std::future::poll_fn(|context| self.poll_send(context, session)).await
    }

    /// Sends and receives but offers no requests. Ready only if the connection ends.
    pub fn poll_end(&mut self, context: &mut Context, session: &Session) -> Poll<End> {
        let mut exchange = || {
            let _ = self.poll_send(context, session)?;
            while !self.input_ended && self.poll_receive(context, session)?.is_ready() {}
            if self.input_ended { Err(End::Silently) } else { self.rest(session) }
        };
        exchange().map_or_else(Poll::Ready, |_| Poll::Pending)
    }

    #[inline]
    fn rest(&mut self, session: &Session) -> Result<Poll<()>, End> {
        if let Some(buffers) = self.buffers.take_if(|buffers| buffers.is_empty()) {
            buffers.give_back();
        } else {
            // A slow upload or download is not idleness.
            session.client.active_at.store(unix_millis(), Relaxed);
        }
        self.charge(session).map(|()| Poll::Pending)
    }

    /// Counts them towards `maxmemory-clients`, and returns false if they have grown past that.
    #[inline]
    pub fn count_buffers(&self, session: &Session) -> bool {
        let bytes = self.buffers.as_ref().map_or(0, |buffers| buffers.bytes()) + session.bytes();
        let counted = match &self.buffers {
            _ if bytes > LARGE_BYTES => bytes,
            Some(buffers) if self.is_sending_mail => buffers.reply.buffer.capacity(),
            _ => 0,
        };
        session.node.clients.charge(
            &session.client,
            counted,
            session.settings.clients_memory.bytes(),
        )
    }

    #[inline]
    fn charge(&self, session: &Session) -> Result<(), End> {
        if self.count_buffers(session) {
            return Ok(());
        }
        Err(refuse(session, "the clients' buffers together have outgrown maxmemory-clients"))
    }

    #[inline]
    fn poll_send(&mut self, context: &mut Context, session: &Session) -> Poll<Result<(), End>> {
        session.client.wake_on_news(context);
        if session.client.is_killed() {
            return Poll::Ready(Err(End::Silently));
        }
        loop {
            let buffers = self.buffers.get_or_insert_with(Buffers::borrow);
            while buffers.sent < buffers.reply.buffer.len() {
                let sent = ready!(
                    Pin::new(&mut self.stream)
                        .poll_write(context, &buffers.reply.buffer[buffers.sent..])
                )?;
                if sent == 0 {
                    return Poll::Ready(Err(End::Silently));
                }
                session.node.stats.local().add(Stat::OutputBytes, sent);
                buffers.sent += sent;
                self.unflushed = true;
            }
            buffers.reply.buffer.clear();
            buffers.sent = 0;
            self.is_sending_mail = session.client.has_mail();
            if !self.is_sending_mail {
                break;
            }
            buffers.reply.buffer = session.node.clients.take_mail(&session.client);
            self.count_buffers(session);
        }
        if self.unflushed {
            ready!(Pin::new(&mut self.stream).poll_flush(context))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn poll_receive(&mut self, context: &mut Context, session: &Session) -> Poll<Result<(), End>> {
        let requests = &mut self.buffers.get_or_insert_with(Buffers::borrow).requests;
        // The decoder's positions have 32 bits.
        if requests.backlog() + session.bytes() > session.input_limit()
            || requests.buffer.len() > u32::MAX as usize - MOST_READ
        {
            return Poll::Ready(Err(refuse(
                session,
                "the client's waiting input has outgrown client-query-buffer-limit",
            )));
        }
        if requests.buffer.try_reserve(LEAST_READ).is_err() {
            return Poll::Ready(Err(refuse(session, "there is no memory for the client's input")));
        }
        let received = ready!(
            pin!(self.stream.read_buf(&mut (&mut requests.buffer).limit(MOST_READ))).poll(context)
        )?;
        session.node.stats.local().add(Stat::InputBytes, received);
        self.input_ended = received == 0;
        Poll::Ready(self.charge(session))
    }

    /// Sends what is waiting. Closing with input unread would reset the connection and could
    /// destroy that, so it also reads until the client closes.
    pub async fn close(mut self, error: Option<String>) {
        let Buffers { mut reply, sent, .. } = *self.buffers.take().unwrap_or_default();
        error.into_iter().for_each(|error| reply.error(error));
        let (mut input, mut output) = tokio::io::split(self.stream);
        let send = async {
            output.write_all(&reply.buffer[sent..]).await?;
            output.shutdown().await
        };
        let mut sink = tokio::io::sink();
        let _ = tokio::time::timeout(LINGER, async {
            tokio::join!(send, tokio::io::copy(&mut input, &mut sink))
        })
        .await;
    }
}

#[cold]
fn refuse(session: &Session, cause: &str) -> End {
    log::warn!("closing client {}: {cause}", session.client.address());
    session.node.stats.local().add(Stat::InputLimitDisconnections, 1);
    End::After(Some(format!("ERR {cause}")))
}

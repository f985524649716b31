//! Carries the failover machine's messages, as lines of JSON.

use std::io;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::sync::mpsc::UnboundedReceiver;

use super::dial::{CONNECT_SECONDS, Dialer, Peer};
use super::in_time;
use crate::config::Address;
use crate::engine::Session;
use crate::failover::{Event, LinkId, Message};
use crate::node::{ClientKind, Node};
use crate::resp::client::Stream;

pub const MAX_LINE_BYTES: usize = 256 << 10;
/// How long the other end gets to read our last words.
const LINGER: Duration = Duration::from_secs(2);
/// No link has this number, so the machine's answers to an answer go nowhere.
const CALL: LinkId = 0;

async fn receive(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Message> {
    let mut line = Vec::new();
    if input.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line).await? == 0 {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection"));
    }
    Ok(serde_json::from_slice(&line)?)
}

async fn send(output: &mut (impl AsyncWrite + Unpin), messages: &[Message]) -> io::Result<()> {
    let mut lines = Vec::new();
    for message in messages {
        serde_json::to_writer(&mut lines, message)?;
        lines.push(b'\n');
    }
    output.write_all(&lines).await?;
    output.flush().await
}

/// Tells the machine when a link ends, however it does.
struct Open<'a>(&'a Node, LinkId);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        let _ = self.0.tell(Event::Closed(self.1));
    }
}

/// Runs a link until either end closes it. It is `Ok` if the machine did.
pub async fn run_link(
    node: &Node,
    stream: impl Stream,
    link: LinkId,
    mut outbox: UnboundedReceiver<Message>,
) -> io::Result<()> {
    let open = Open(node, link);
    let (input, mut output) = tokio::io::split(stream);
    let mut input = BufReader::new(input);
    let receiving = async {
        loop {
            // The verdict says so if the step could not be recorded.
            let _ = node.tell(Event::Received(link, receive(&mut input).await?));
        }
    };
    let sending = async {
        let mut messages = Vec::new();
        while outbox.recv_many(&mut messages, 64).await > 0 {
            in_time(node.settings().replication_timeout, send(&mut output, &messages)).await?;
            messages.clear();
        }
        output.shutdown().await
    };
    tokio::select! {
        biased;
        sent = sending => sent?,
        failed = receiving => return failed,
    }
    drop(open);
    // Closing with input unread would reset the connection, and could destroy what we have sent.
    tokio::select! {
        _ = async { tokio::io::copy(&mut input, &mut tokio::io::sink()).await } => {}
        () = tokio::time::sleep(LINGER) => {}
    }
    Ok(())
}

/// For a server that has dialed us.
pub async fn serve_link(session: &Session, stream: &mut impl Stream) {
    session.client.profile.lock().kind = ClientKind::Replica;
    let Some((link, outbox)) = session.node.group.open_link() else { return };
    tokio::select! {
        _ = run_link(&session.node, stream, link, outbox) => {}
        () = session.client.killed() => {}
    }
}

/// Sends one message, and gives the machine the answer.
pub async fn call(dialer: &Dialer, to: &Address, message: Message) -> Result<()> {
    let exchange = async {
        let (connection, Peer::Bloomgate(_)) = dialer.for_control(to).await? else {
            bail!("it is a Redis");
        };
        let mut stream = BufReader::new(connection.stream);
        send(&mut stream, &[message]).await?;
        Ok(receive(&mut stream).await?)
    };
    let answer = tokio::time::timeout(Duration::from_secs(CONNECT_SECONDS.into()), exchange).await;
    let _ = dialer.node.tell(Event::Received(CALL, answer??));
    Ok(())
}

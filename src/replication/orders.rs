//! Follows the primary that the node is told to: connecting, the handshake, and trying again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustls::ClientConfig;

use super::follow_redis::RedisPrimary;
use super::link::{Fatal, Link, Stuck};
use super::{follow_changes, follow_redis, in_time};
use crate::commands::LINK_VERSION;
use crate::config::{Address, Settings};
use crate::node::{ClientKind, LinkState, Node, Phase};
use crate::resp::client::{Client, Frame};

const RETRY: Duration = Duration::from_millis(250);
/// Each full sync that breaks off has cost the primary a snapshot, so the pause doubles up to this.
const LONGEST_SYNC_RETRY: Duration = Duration::from_secs(60);
const CONNECT_SECONDS: u32 = 3;
/// Each try at what only an operator can mend would cost the primary a snapshot.
const STUCK_RETRY: Duration = Duration::from_secs(300);

/// Follows whichever primary the node is told to. Returns only if the server cannot go on.
pub async fn follow_orders(node: Arc<Node>, tls: Option<Arc<ClientConfig>>) -> anyhow::Error {
    let mut orders = node.role.orders.subscribe();
    loop {
        let current = orders.borrow_and_update().clone();
        let mut bloomgate_connection = None;
        let follow = async {
            match &current.primary {
                Some(primary) => {
                    keep_following(&node, primary, current.serial, &tls, &mut bloomgate_connection)
                        .await
                }
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            _ = orders.changed() => node.storage.discard_arriving(),
            fatal = follow => return fatal,
        }
        let next = orders.borrow().clone();
        if let Some(connection) = bloomgate_connection.filter(|_| next.primary.is_none()) {
            let word = if next.is_deliberate { "GOODBYE" } else { "PROMOTED" };
            // If this is lost, the old primary goes on as if the link had broken.
            tokio::spawn(in_time(
                node.settings().replication_timeout,
                take_leave(connection, word),
            ));
        }
    }
}

/// Stays until the primary hangs up: one that has stalled would see a reset before it read the word.
async fn take_leave(mut connection: Client, word: &str) -> std::io::Result<u64> {
    connection.send(&["REPLCONF", word]).await?;
    tokio::io::copy(&mut connection.stream, &mut tokio::io::sink()).await
}

async fn keep_following(
    node: &Arc<Node>,
    primary: &Address,
    serial: u64,
    tls: &Option<Arc<ClientConfig>>,
    kept: &mut Option<Client>,
) -> anyhow::Error {
    node.storage.log.backlog.activate();
    // Writes that began while this was a primary must be in the stream before its end is told.
    node.quiesce().await;
    let mut redis = None;
    let mut pause = RETRY;
    loop {
        let version = node.settings_version();
        let Err(error) =
            connect_and_follow(node, primary, serial, tls.clone(), &mut redis, kept).await;
        node.set_lease(0);
        if error.is::<Fatal>() {
            return error;
        }
        if node.role.orders.borrow().serial != serial {
            // The connection stays open for the last word, which the new orders decide.
            return std::future::pending().await;
        }
        *kept = None;
        node.storage.discard_arriving();
        let state = node.role.link.lock().state;
        note_failure(node, primary, format!("{error:#}"));
        pause = match state {
            _ if error.is::<Stuck>() => STUCK_RETRY,
            LinkState::Syncing => LONGEST_SYNC_RETRY.min(pause * 2),
            LinkState::Connecting | LinkState::Up => RETRY,
        };
        let retry_at = Instant::now() + pause;
        while Instant::now() < retry_at && node.settings_version() == version {
            tokio::time::sleep(RETRY).await;
        }
    }
}

fn note_failure(node: &Node, Address { host, port }: &Address, cause: String) {
    let mut link = node.role.link.lock();
    if link.last_error.as_ref() != Some(&cause) {
        log::warn!(
            "the link to the primary {host}:{port} is down: {}",
            cause.replace(char::is_control, " ")
        );
    }
    if link.state == LinkState::Up {
        link.down_since = Some(Instant::now());
    }
    link.state = LinkState::Connecting;
    link.last_error = Some(cause);
}

/// Takes the link out of `CLIENT LIST` however it ends.
struct Listed<'a>(&'a Node, Arc<crate::node::Client>);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.clients.remove(&self.1);
    }
}

async fn connect_and_follow(
    node: &Arc<Node>,
    primary: &Address,
    serial: u64,
    tls: Option<Arc<ClientConfig>>,
    redis: &mut Option<RedisPrimary>,
    kept: &mut Option<Client>,
) -> Result<std::convert::Infallible> {
    node.phase_becomes(|phase| phase == Phase::Serving).await;
    if node.storage.log.write_all().is_err() || node.storage.log.is_failing() {
        bail!("this replica's log cannot be written");
    }
    let mut connection =
        in_time(CONNECT_SECONDS, Client::connect(&primary.host, primary.port, tls)).await?;
    let is_bloomgate = introduce(&mut connection, &node.settings()).await?;
    let client = node.clients.admit(connection.addresses, usize::MAX).expect("there is no limit");
    let listed = Listed(node, client);
    listed.1.profile.lock().kind = ClientKind::Primary;
    let follow = async {
        if is_bloomgate {
            follow_changes::follow(&mut Link { node, serial, connection: kept.insert(connection) })
                .await
        } else {
            follow_redis::follow(&mut Link { node, serial, connection: &mut connection }, redis)
                .await
        }
    };
    tokio::select! {
        outcome = follow => outcome,
        () = listed.1.killed() => bail!("it was closed from this end"),
    }
}

/// Returns whether the primary is a Bloomgate.
async fn introduce(connection: &mut Client, settings: &Settings) -> Result<bool> {
    let mut refusal = async |args: &[&str]| -> Result<Option<String>> {
        Ok(match in_time(settings.replication_timeout, connection.call(args)).await? {
            Frame::Error(text) => Some(text),
            _ => None,
        })
    };
    if let Some(password) = &settings.primary_password {
        let auth: Vec<&str> = ["AUTH"]
            .into_iter()
            .chain(settings.primary_user.as_deref())
            .chain([password.as_str()])
            .collect();
        // The reply is left out, since a server that does not know AUTH would quote the password.
        if refusal(&auth).await?.is_some() {
            bail!("the primary does not accept masterauth");
        }
    }
    let own_port = if settings.tls_replication && settings.tls_port != 0 {
        settings.tls_port
    } else {
        settings.port
    };
    let port =
        if settings.announce_port == 0 { own_port } else { settings.announce_port }.to_string();
    let mut description = vec!["REPLCONF", "listening-port", &port, "capa", "psync2"];
    description.extend(settings.announce_ip.iter().flat_map(|ip| ["ip-address", ip]));
    if let Some(text) = refusal(&description).await? {
        bail!("the primary says: {text}");
    }
    match refusal(&["REPLCONF", "bloomgate", LINK_VERSION]).await? {
        None => Ok(true),
        Some(text) if text.starts_with("ERR Unrecognized REPLCONF option") => Ok(false),
        Some(text) => bail!("the primary says: {text}"),
    }
}

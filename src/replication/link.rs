//! A replica's link to its primary: connecting, the handshake, and trying again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustls::ClientConfig;

use super::follow_redis::RedisPrimary;
use super::{follow_changes, follow_redis, in_time, sync};
use crate::command::LINK_VERSION;
use crate::config::{Address, Settings};
use crate::node::{ClientKind, LinkState, Node, Phase, random_id};
use crate::resp::client::{Client, Frame};

const RETRY: Duration = Duration::from_millis(250);
const CONNECT_SECONDS: u32 = 3;
/// Each try at what only an operator can mend would cost the primary a snapshot.
const STUCK_RETRY: Duration = Duration::from_secs(300);

/// Marks an error that trying again will not mend.
#[derive(Debug, thiserror::Error)]
#[error("stopped following")]
pub(super) struct Stuck;

/// Marks an error after which the data in memory cannot be trusted.
#[derive(Debug, thiserror::Error)]
#[error("the data could not be loaded again after a failed full sync")]
pub(super) struct Fatal;

pub(super) struct Link<'a> {
    pub node: &'a Arc<Node>,
    /// Of the orders that this link carries out.
    pub serial: u64,
    pub connection: &'a mut Client,
}

/// Follows whichever primary the node is told to. Returns only if the server cannot go on.
pub async fn follow_orders(node: Arc<Node>, tls: Option<Arc<ClientConfig>>) -> anyhow::Error {
    let mut orders = node.role.orders.subscribe();
    loop {
        let (current, mut bloomgate_connection) = (orders.borrow_and_update().clone(), None);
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
        if let Some(mut connection) = bloomgate_connection.filter(|_| next.primary.is_none()) {
            // If this is lost, the old primary goes on as if the link had broken.
            let _ = in_time(1, async {
                connection
                    .send(&["REPLCONF", if next.is_deliberate { "GOODBYE" } else { "PROMOTED" }])
                    .await?;
                while connection.fill().await.is_ok() {}
                Ok(())
            })
            .await;
        }
    }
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
        note_failure(node, primary, format!("{error:#}"));
        let retry_at = Instant::now() + if error.is::<Stuck>() { STUCK_RETRY } else { RETRY };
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
    (link.state, link.last_error) = (LinkState::Connecting, Some(cause));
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
    let listed = Listed(
        node,
        node.clients
            .admit(connection.addresses, usize::MAX)
            .context("there are too many clients")?,
    );
    listed.1.profile.lock().kind = ClientKind::Primary;
    let follow = async {
        if is_bloomgate {
            Link { node, serial, connection: kept.insert(connection) }.follow_bloomgate().await
        } else {
            Link { node, serial, connection: &mut connection }.follow_redis(redis).await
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

impl Link<'_> {
    async fn follow_bloomgate(&mut self) -> Result<std::convert::Infallible> {
        let ours = (self.node.role.history.lock().id.clone(), self.node.keyspace.journal.end());
        let synced =
            sync::synchronise(self, Some(ours).filter(|(_, position)| *position > 0)).await?;
        self.come_up(synced.id, None)?;
        follow_changes::follow(self).await
    }

    async fn follow_redis(
        &mut self,
        known: &mut Option<RedisPrimary>,
    ) -> Result<std::convert::Infallible> {
        let defaults = follow_redis::primary_defaults(self).await?;
        let old = known.take();
        let synced =
            match sync::synchronise(self, old.as_ref().map(RedisPrimary::resume_point)).await {
                Ok(synced) => synced,
                Err(error) => {
                    // Unless a snapshot began to arrive, the data is still that of the old position.
                    *known = old.filter(|_| self.node.role.link.lock().state != LinkState::Syncing);
                    return Err(error);
                }
            };
        let primary = known.insert(RedisPrimary::after(self.node, synced, old, defaults)?);
        // Our stream is our own: it has Redis's changes, but not at Redis's positions.
        self.come_up(random_id(), Some(primary.resume_point().1))?;
        let Err(error) = primary.follow(self).await;
        known.take_if(|_| error.is::<Stuck>() || error.is::<follow_redis::Diverged>());
        Err(error)
    }

    fn come_up(&self, history: String, redis_offset: Option<u64>) -> Result<()> {
        let _role = self.hold_role()?;
        crate::keyspace::off_worker(|| self.node.join_history(history))?;
        let mut link = self.node.role.link.lock();
        (link.state, link.heard_at, link.redis_offset, link.last_error) =
            (LinkState::Up, Some(Instant::now()), redis_offset, None);
        log::info!("the link to the primary is up");
        Ok(())
    }

    /// Nothing of the primary's may be applied, or promised, without this.
    pub fn hold_role(&self) -> Result<parking_lot::MutexGuard<'_, ()>> {
        let role = self.node.role.hold(self.serial).context("the role has changed")?;
        Some(role).filter(|_| self.node.phase() == Phase::Serving).context("the server is stopping")
    }

    /// Moves what the primary has sent to `buffer`, waiting until `deadline` for there to be any.
    pub async fn receive(
        &mut self,
        buffer: &mut Vec<u8>,
        deadline: std::pin::Pin<&mut tokio::time::Sleep>,
    ) -> Result<usize> {
        if self.connection.input.is_empty() {
            tokio::select! {
                filled = self.connection.fill() => filled?,
                () = deadline => {}
            }
        }
        let (received, mut link) = (self.connection.input.len(), self.node.role.link.lock());
        if received > 0 {
            link.heard_at = Some(Instant::now());
        } else if link.heard_at.is_some_and(|at| {
            at.elapsed().as_secs() >= self.node.settings().replication_timeout.into()
        }) {
            bail!("the primary has been silent for repl-timeout");
        }
        buffer.extend_from_slice(&self.connection.input);
        self.connection.input.clear();
        Ok(received)
    }

    /// Confirms what has been applied, once it is as safe here as `appendfsync` asks.
    pub async fn acknowledge(&mut self, position: u64, lease_token: Option<u64>) -> Result<()> {
        let (log, end) = (&self.node.storage.log, self.node.keyspace.journal.end());
        if log.write_through(end).is_err() || log.settle(end).await.is_err() {
            bail!("this replica's log cannot be written");
        }
        let mut message = vec!["REPLCONF".into(), "ACK".into(), position.to_string()];
        message
            .extend(lease_token.into_iter().flat_map(|token| ["LEASE".into(), token.to_string()]));
        Ok(in_time(self.node.settings().replication_timeout, self.connection.send(&message))
            .await?)
    }
}

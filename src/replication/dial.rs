//! Connecting to another server, and the handshake.

use std::sync::Arc;

use anyhow::{Result, bail};
use rustls::ClientConfig;

use super::in_time;
use crate::access::DEFAULT_USER;
use crate::commands::{LINK_VERSION, TABLE};
use crate::config::{Address, Settings, tls};
use crate::failover::Machine;
use crate::node::Node;
use crate::resp::client::{Client, Frame};

pub const CONNECT_SECONDS: u32 = 3;

#[derive(Clone)]
pub struct Dialer {
    pub node: Arc<Node>,
    pub tls: Option<Arc<ClientConfig>>,
}

pub enum Peer {
    /// The connection now carries the machine's messages. The address is ours, as it sees us.
    Bloomgate(Address),
    Redis,
}

async fn call(connection: &mut Client, settings: &Settings, args: &[&str]) -> Result<Frame> {
    Ok(in_time(settings.replication_timeout, connection.call(args)).await?)
}

fn own_port(settings: &Settings) -> u16 {
    match settings.announce_port {
        0 if settings.tls_replication && settings.tls_port != 0 => settings.tls_port,
        0 => settings.port,
        announced => announced,
    }
}

/// `requirepass`, if no server can have joined the group without knowing it.
fn shared_password(settings: &Settings) -> Option<&String> {
    let mut others = settings.users.iter().filter(|user| user.name != DEFAULT_USER);
    let is_only_way_in = !others.any(|user| TABLE.allows_named(user, "psync"));
    settings
        .password
        .as_ref()
        .filter(|password| is_only_way_in && settings.users.default_user().has_password(password))
}

impl Dialer {
    fn is_member(&self, address: &Address) -> bool {
        let is_named = |machine: &Machine| {
            let decisions = machine.record().decision.iter();
            decisions.flat_map(|decision| &decision.addresses).any(|(_, own)| own == address)
        };
        self.node.group.look(is_named) == Some(true)
    }

    /// An ordinary client's connection.
    pub async fn for_questions(&self, to: &Address) -> Result<Client> {
        let settings = self.node.settings();
        let name = settings.tls_replication_name.as_ref().unwrap_or(&to.host);
        let connecting = Client::connect_expecting(&to.host, to.port, self.tls.clone(), name);
        let mut connection =
            in_time(CONNECT_SECONDS, connecting).await.map_err(tls::explain_link_failure)?;
        if let Some(password) = &settings.primary_password {
            let user = settings.primary_user.as_deref();
            let auth: Vec<_> =
                ["AUTH"].into_iter().chain(user).chain([password.as_str()]).collect();
            // The reply is left out, since a server that does not know AUTH would quote the password.
            if let Frame::Error(_) = call(&mut connection, &settings, &auth).await? {
                bail!("it does not accept masterauth");
            }
        } else if let Some(password) = shared_password(&settings).filter(|_| self.is_member(to)) {
            // It has given us this password, so it probably has the same. If not, it will say NOAUTH.
            call(&mut connection, &settings, &["AUTH", password]).await?;
        }
        Ok(connection)
    }

    async fn connect(&self, to: &Address) -> Result<Client> {
        let mut connection = self.for_questions(to).await?;
        let settings = self.node.settings();
        let port_text = own_port(&settings).to_string();
        let mut description = vec!["REPLCONF", "listening-port", &port_text];
        // With `eof`, a Redis can send its snapshot without writing it to its own disk.
        description.extend(["capa", "eof", "capa", "psync2"]);
        description.extend(settings.announce_ip.iter().flat_map(|ip| ["ip-address", ip]));
        if let Frame::Error(text) = call(&mut connection, &settings, &description).await? {
            bail!("it says: {text}");
        }
        Ok(connection)
    }

    pub async fn for_control(&self, to: &Address) -> Result<(Client, Peer)> {
        let mut connection = self.connect(to).await?;
        let settings = self.node.settings();
        let port = own_port(&settings);
        let request = ["REPLCONF", "bloomgate", LINK_VERSION, "link", "control"];
        let peer = match call(&mut connection, &settings, &request).await? {
            Frame::BulkString(host) => {
                Peer::Bloomgate(Address { host: String::from_utf8_lossy(&host).into(), port })
            }
            Frame::Error(text) if text.starts_with("ERR Unrecognized REPLCONF option") => {
                Peer::Redis
            }
            Frame::Error(text) => bail!("it says: {text}"),
            _ => bail!("it is neither a Bloomgate nor a Redis"),
        };
        Ok((connection, peer))
    }

    pub async fn for_changes(&self, to: &Address) -> Result<Client> {
        let mut connection = self.connect(to).await?;
        let request = ["REPLCONF", "bloomgate", LINK_VERSION];
        match call(&mut connection, &self.node.settings(), &request).await? {
            Frame::Error(text) => bail!("it says: {text}"),
            _ => Ok(connection),
        }
    }
}

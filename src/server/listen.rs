//! Binds the sockets and admits clients.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Resource, getrlimit};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_rustls::TlsAcceptor;

use super::{connection, http, socket};
use crate::commands::TABLE;
use crate::config::{Settings, tls};
use crate::engine::Session;
use crate::engine::error::TOO_MANY_CLIENTS;
use crate::node::{ClientKind, Node, Stat};
use crate::resp::client::Stream;

const BACKLOG: i32 = 4096;
/// Room past `maxclients` for the servers of a group, without which writes would stop.
const SPARE_CLIENTS: usize = 24;
/// How long a connection in that room has to show that it is one.
const SPARE_TIME: Duration = Duration::from_secs(1);
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// The highest descriptors are for the log and snapshots: this many, or a quarter of all.
const FILE_DESCRIPTORS: u64 = 32;

/// Refused connections that are given time to read why. Any more are closed at once.
static BEING_REFUSED: Semaphore = Semaphore::const_new(16);

const DENIED: &str = "DENIED Bloomgate is in protected mode: without a password it serves only clients on its own machine. \
    Set requirepass, or set protected-mode to no if the network is private.";

#[derive(Clone)]
enum Service {
    Plain,
    Tls(TlsAcceptor),
    Http,
}

pub struct Listeners {
    tcp: Vec<(TcpListener, Service)>,
    unix: Option<UnixListener>,
}

/// Removes the Unix socket's file when the server stops.
pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

impl Listeners {
    pub fn bind(settings: &Settings) -> Result<(Self, Option<SocketFile>)> {
        let tls = (settings.tls_port != 0).then(|| tls::server_config(settings)).transpose()?;
        let services = [
            (settings.port, Some(Service::Plain)),
            (settings.tls_port, tls.map(|config| Service::Tls(config.into()))),
            (settings.http_port, Some(Service::Http)),
        ];
        let mut tcp = Vec::new();
        for (port, service) in services
            .into_iter()
            .filter_map(|(port, service)| Some((port, service.filter(|_| port != 0)?)))
        {
            for host in settings.bind.0.iter() {
                tcp.extend(
                    bind_host(host, port)?.into_iter().map(|listener| (listener, service.clone())),
                );
            }
        }
        if settings.unix_socket.is_none()
            && tcp.iter().all(|(_, service)| matches!(service, Service::Http))
        {
            bail!("there is nothing to listen on; set port, tls-port or unixsocket");
        }
        let bind = |path: &PathBuf| {
            bind_unix(path, settings.unix_socket_mode.0)
                .with_context(|| format!("cannot listen on {}", path.display()))
        };
        let unix = settings.unix_socket.as_ref().map(bind).transpose()?;
        Ok((Self { tcp, unix }, settings.unix_socket.clone().map(SocketFile)))
    }

    /// Where it listens, for the log.
    pub fn describe(&self) -> String {
        let tcp = self.tcp.iter().filter_map(|(listener, service)| {
            let scheme = match service {
                Service::Plain => "redis",
                Service::Tls(_) => "rediss",
                Service::Http => "http",
            };
            Some(format!("{scheme}://{}", listener.local_addr().ok()?))
        });
        let unix = self.unix.iter().filter_map(|listener| {
            Some(listener.local_addr().ok()?.as_pathname()?.display().to_string())
        });
        tcp.chain(unix).collect::<Vec<_>>().join(", ")
    }

    pub fn accept_all(self, node: &Arc<Node>) {
        for (listener, service) in self.tcp {
            let node = Arc::clone(node);
            tokio::spawn(async move {
                loop {
                    let (stream, peer) = accept(|| listener.accept()).await;
                    if holds_file_descriptor(&stream) {
                        turn_away(&node, &stream, &service);
                    } else {
                        admit_tcp(&node, stream, peer, &service);
                    }
                }
            });
        }
        if let Some(listener) = self.unix {
            let node = Arc::clone(node);
            tokio::spawn(async move {
                loop {
                    let (stream, _) = accept(|| listener.accept()).await;
                    if holds_file_descriptor(&stream) {
                        turn_away(&node, &stream, &Service::Plain);
                    } else if let Some(admission) = admit(&node, &stream, None, &Service::Plain) {
                        start(stream, admission);
                    }
                }
            });
        }
    }
}

fn bind_host(host: &str, port: u16) -> Result<Vec<TcpListener>> {
    let (is_optional, host) = host.strip_prefix('-').map_or((false, host), |host| (true, host));
    let name = match host {
        "*" => "0.0.0.0",
        "::*" => "::",
        name => name,
    };
    let bind = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        TcpListener::from_std(socket.into())
    };
    match (name, port).to_socket_addrs().and_then(|addresses| addresses.map(bind).collect()) {
        Err(error) if is_optional && error.kind() != ErrorKind::AddrInUse => Ok(Vec::new()),
        outcome => outcome.map_err(|error| anyhow!("cannot listen on {host}:{port}: {error}")),
    }
}

fn bind_unix(path: &Path, mode: u32) -> io::Result<UnixListener> {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
        // A killed server left it behind.
        std::fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.bind(&socket2::SockAddr::unix(path)?)?;
    // Before listening, so that nobody connects under looser permissions.
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode))?;
    socket.listen(BACKLOG)?;
    UnixListener::from_std(std::os::fd::OwnedFd::from(socket).into())
}

/// Outlasts a lack of file descriptors.
async fn accept<T, F: Future<Output = io::Result<T>>>(attempt: impl Fn() -> F) -> T {
    let mut has_warned = false;
    loop {
        match attempt().await {
            Ok(accepted) => return accepted,
            Err(error) if !std::mem::replace(&mut has_warned, true) => {
                log::warn!("cannot accept a connection: {error}")
            }
            Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
        }
    }
}

/// The system hands out the lowest free descriptor, so this holds only when all below are taken.
/// It guards the files whatever `maxclients` has been set to.
fn holds_file_descriptor(stream: &impl AsRawFd) -> bool {
    let Some(limit) = getrlimit(Resource::Nofile).current else { return false };
    stream.as_raw_fd() as u64 >= limit - FILE_DESCRIPTORS.min(limit / 4)
}

fn turn_away(node: &Node, stream: &impl AsFd, service: &Service) {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        log::warn!("refusing connections for lack of file descriptors; raise `ulimit -n`")
    });
    node.stats.local().add(Stat::RejectedConnections, 1);
    refuse_at_once(stream, service, TOO_MANY_CLIENTS);
}

/// A client that has sent something already may see a reset instead of the cause.
fn refuse_at_once(stream: &impl AsFd, service: &Service, cause: &str) {
    if let Service::Plain = service {
        let _ = SockRef::from(stream).send(format!("-{cause}\r\n").as_bytes());
    }
}

struct Refusal {
    cause: &'static str,
    place: SemaphorePermit<'static>,
}

/// `None` if the connection is to be closed at once.
fn admit(
    node: &Arc<Node>,
    stream: &impl AsFd,
    addresses: Option<(SocketAddr, SocketAddr)>,
    service: &Service,
) -> Option<Result<Session, Refusal>> {
    let settings = node.settings();
    let admitted = match addresses {
        Some((peer, _)) if is_shut_out(&settings, peer) => Err(DENIED),
        _ => node.clients.admit(addresses, settings.max_clients as usize).ok_or(TOO_MANY_CLIENTS),
    };
    if admitted.as_ref().is_err_and(|&cause| cause == TOO_MANY_CLIENTS)
        && let Some(session) = admit_past_limit(node, addresses)
    {
        return Some(Ok(session));
    }
    let stat = if admitted.is_ok() { Stat::Connections } else { Stat::RejectedConnections };
    node.stats.local().add(stat, 1);
    match admitted {
        Ok(client) => Some(Ok(Session::new(&TABLE, Arc::clone(node), client))),
        Err(cause) => {
            let place = BEING_REFUSED.try_acquire();
            let place = place.inspect_err(|_| refuse_at_once(stream, service, cause)).ok()?;
            Some(Err(Refusal { cause, place }))
        }
    }
}

fn admit_past_limit(
    node: &Arc<Node>,
    addresses: Option<(SocketAddr, SocketAddr)>,
) -> Option<Session> {
    if node.group.look(|machine| machine.record().is_alone()) != Some(false) {
        return None;
    }
    let client =
        node.clients.admit(addresses, node.settings().max_clients as usize + SPARE_CLIENTS)?;
    let session = Session::new(&TABLE, Arc::clone(node), Arc::clone(&client)).past_limit();
    tokio::spawn(async move {
        tokio::time::sleep(SPARE_TIME).await;
        if client.profile.lock().kind != ClientKind::Replica {
            client.kill();
        }
    });
    Some(session)
}

pub(super) fn is_shut_out(settings: &Settings, peer: SocketAddr) -> bool {
    settings.protected_mode
        && settings.users.default_user().needs_no_password
        && !peer.ip().to_canonical().is_loopback()
}

fn admit_tcp(node: &Arc<Node>, stream: TcpStream, peer: SocketAddr, service: &Service) {
    // These fail only if the client has gone already, which its first read will find too.
    let _ = stream.set_nodelay(true);
    if let seconds @ 1.. = node.settings().tcp_keepalive {
        let _ = SockRef::from(&stream)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(seconds.into())));
    }
    let addresses = Some((peer, stream.local_addr().unwrap_or(peer)));
    match service {
        Service::Http => http::start(node, stream, peer),
        Service::Plain => {
            if let Some(admission) = admit(node, &stream, addresses, service) {
                start(stream, admission);
            }
        }
        Service::Tls(acceptor) => {
            let Some(admission) = admit(node, &stream, addresses, service) else { return };
            let handshake = acceptor.accept(stream);
            let time = if admission.is_ok() { HANDSHAKE_TIME } else { HANDSHAKE_TIME / 10 };
            tokio::spawn(async move {
                match tokio::time::timeout(time, handshake).await {
                    Ok(Ok(stream)) => start(stream, admission),
                    Ok(Err(error)) => log::debug!("the TLS handshake with {peer} failed: {error}"),
                    Err(_) => log::debug!("the TLS handshake with {peer} took too long"),
                }
            });
        }
    }
}

fn start(stream: impl Stream + 'static, admission: Result<Session, Refusal>) {
    match admission {
        Ok(session) => tokio::spawn(connection::serve(stream, session)),
        Err(Refusal { cause, place }) => tokio::spawn(async move {
            socket::Socket::new(stream).close(Some(cause.into())).await;
            drop(place);
        }),
    };
}

#[cfg(test)]
#[test]
fn protected_mode_follows_the_default_users_passwords() {
    let outsider = SocketAddr::from(([192, 0, 2, 1], 1));
    let mut settings = Settings::default();
    for (rule, shuts_out) in [("on", true), (">secret", false), ("nopass", true), ("reset", false)]
    {
        let dialect = settings.dialect(|_| true);
        let user = settings.users.default_user().with_rules([rule.as_bytes()], dialect).unwrap();
        settings.change(|settings| settings.users.insert(user));
        assert_eq!(is_shut_out(&settings, outsider), shuts_out, "{rule}");
    }
}

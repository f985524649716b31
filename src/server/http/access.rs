//! Who may read the HTTP port.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::http::uri::Authority;

use crate::access::{DEFAULT_USER, User, Users};
use crate::config::Settings;
use crate::server::listen::is_shut_out;

const PROTECTED: &str = "Bloomgate is in protected mode: without a password it serves only clients on its own machine. \
    Set requirepass, or set protected-mode to no if the network is private.";
const FOREIGN_NAME: &str = "Without a password, Bloomgate answers its own machine only as localhost or by IP address. \
    Use one of those, or set requirepass.";

/// Why this client gets nothing at all, if that is so.
pub fn refusal(
    settings: &Settings,
    user: Option<&User>,
    peer: SocketAddr,
    headers: &HeaderMap,
) -> Option<&'static str> {
    let is_trusted_as_local =
        user.is_some_and(|user| user.needs_no_password) && peer.ip().to_canonical().is_loopback();
    if is_shut_out(settings, peer) {
        Some(PROTECTED)
    } else if is_trusted_as_local
        && headers.get(HOST).is_some_and(|host| is_dns_name(host.as_ref()))
    {
        // Any site can point its name at 127.0.0.1, and a browser then lets it read our answers.
        Some(FOREIGN_NAME)
    } else {
        None
    }
}

/// Whether someone else could decide where this `Host` leads.
fn is_dns_name(host: &[u8]) -> bool {
    let Ok(authority) = Authority::try_from(host) else { return true };
    let name = authority.host().trim_matches(['[', ']']);
    !name.eq_ignore_ascii_case("localhost") && name.parse::<IpAddr>().is_err()
}

/// A Bearer token is the default user's password, and so is one under a name that no user has.
pub fn user_of<'a>(users: &'a Users, headers: &HeaderMap) -> Option<&'a Arc<User>> {
    let Some(Credentials { name, password }) = credentials(headers) else {
        return users.are_open().then(|| users.default_user());
    };
    let name = name.filter(|name| users.get(name).is_some());
    users.log_in(name.as_deref().unwrap_or(DEFAULT_USER.as_bytes()), &password)
}

struct Credentials {
    name: Option<Vec<u8>>,
    password: Vec<u8>,
}

fn credentials(headers: &HeaderMap) -> Option<Credentials> {
    let (scheme, text) = split_at_first(b' ', headers.get(AUTHORIZATION)?.as_bytes())?;
    if scheme.eq_ignore_ascii_case(b"bearer") {
        Some(Credentials { name: None, password: text.trim_ascii_start().into() })
    } else if scheme.eq_ignore_ascii_case(b"basic") {
        let decoded = STANDARD.decode(text.trim_ascii_start()).ok()?;
        let (name, password) = split_at_first(b':', &decoded)?;
        Some(Credentials { name: Some(name.into()), password: password.into() })
    } else {
        None
    }
}

fn split_at_first(separator: u8, bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    memchr::memchr(separator, bytes).map(|at| (&bytes[..at], &bytes[at + 1..]))
}

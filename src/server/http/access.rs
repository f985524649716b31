//! Who may read the HTTP port.

use std::net::{IpAddr, SocketAddr};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::http::uri::Authority;

use crate::node::Node;
use crate::server::listen::is_shut_out;

const PROTECTED: &str = "Bloomgate is in protected mode: without a password it serves only clients on its own machine. \
    Set requirepass, or set protected-mode to no if the network is private.";
const FOREIGN_NAME: &str = "Without a password, Bloomgate answers its own machine only as localhost or by IP address. \
    Use one of those, or set requirepass.";

/// Why this client gets nothing at all, if that is so.
pub fn refusal(node: &Node, peer: SocketAddr, headers: &HeaderMap) -> Option<&'static str> {
    let settings = node.settings();
    let is_trusted_as_local = settings.password.is_none() && peer.ip().to_canonical().is_loopback();
    if is_shut_out(&settings, peer) {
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

pub fn is_authorized(node: &Node, headers: &HeaderMap) -> bool {
    node.settings().password.is_none()
        || given_password(headers).is_some_and(|password| node.accepts_password(&password))
}

/// A Bearer token, or the password of Basic credentials under any user name.
fn given_password(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, credentials) = split_at_first(b' ', headers.get(AUTHORIZATION)?.as_bytes())?;
    if scheme.eq_ignore_ascii_case(b"bearer") {
        Some(credentials.trim_ascii_start().into())
    } else if scheme.eq_ignore_ascii_case(b"basic") {
        let user_and_password = STANDARD.decode(credentials.trim_ascii_start()).ok()?;
        Some(split_at_first(b':', &user_and_password)?.1.into())
    } else {
        None
    }
}

fn split_at_first(separator: u8, bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    memchr::memchr(separator, bytes).map(|at| (&bytes[..at], &bytes[at + 1..]))
}

//! The read-only HTTP port.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpStream;

use crate::node::Node;

pub(super) fn start(_node: &Arc<Node>, _stream: TcpStream, _peer: SocketAddr) {}

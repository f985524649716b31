//! The read-only HTTP port: `/metrics`, `/health`, and a page with the JSON that it reads.
//!
//! Whatever its clients do, it takes a fixed number of descriptors, and the work for an answer
//! is bounded and done off the worker threads.

mod access;
mod calculator;
mod label;
mod metrics;
mod routes;
mod status;
mod survey;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::listen::is_shut_out;
use crate::node::Node;

/// Together, half of the descriptors that the server keeps from its clients.
static SERVED: Semaphore = Semaphore::const_new(60);
/// Counted apart, so that those whom protected mode turns away cannot crowd out the rest.
static TURNED_AWAY: Semaphore = Semaphore::const_new(4);

/// For a request's head, counted from the previous answer: so this is the idle limit too.
const HEAD_TIME: Duration = Duration::from_secs(5);
/// With [`LAST_ANSWER_TIME`], this ends a connection whose client does not read.
const LIFETIME: Duration = Duration::from_secs(30);
const LAST_ANSWER_TIME: Duration = Duration::from_secs(10);
const MOST_HEAD_BYTES: usize = 32 * 1024;

/// Serves the connection, or closes it if there are too many.
pub(super) fn start(node: &Arc<Node>, stream: TcpStream, peer: SocketAddr) {
    let is_welcome = !is_shut_out(&node.settings(), peer);
    let Ok(place) = if is_welcome { &SERVED } else { &TURNED_AWAY }.try_acquire() else {
        log::debug!("too many HTTP connections; closing the one from {peer}");
        return;
    };
    let node = Arc::clone(node);
    tokio::spawn(async move {
        let _place = place;
        let node = &*node;
        let service = service_fn(|request: hyper::Request<_>| async move {
            Ok::<_, Infallible>(routes::answer(node, peer, &request.into_parts().0).await)
        });
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEAD_TIME)
                .max_buf_size(MOST_HEAD_BYTES)
                .keep_alive(is_welcome)
                .half_close(true)
                .serve_connection(TokioIo::new(stream), service)
        );
        // A failure is the client's, and hyper has told it what it could.
        if timeout(LIFETIME, connection.as_mut()).await.is_err() {
            connection.as_mut().graceful_shutdown();
            let _ = timeout(LAST_ANSWER_TIME, connection).await;
        }
    });
}

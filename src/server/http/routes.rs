//! From a request to its answer.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use prometheus_client::encoding::prometheus_text;
use serde::Serialize;

use super::status::Status;
use super::{access, calculator, metrics, survey};
use crate::commands::TABLE;
use crate::keyspace::off_worker;
use crate::node::{Node, Phase};

type Response = hyper::Response<Full<Bytes>>;

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The path, type and content of each of the page's files.
const PAGE: [(&str, &str, &str); 10] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/calculator.js", SCRIPT, include_str!("page/calculator.js")),
    ("/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/filters.js", SCRIPT, include_str!("page/filters.js")),
    ("/format.js", SCRIPT, include_str!("page/format.js")),
    ("/overview.js", SCRIPT, include_str!("page/overview.js")),
    ("/simulator.js", SCRIPT, include_str!("page/simulator.js")),
];

/// Trusted Types makes the browser refuse any string as markup, so a key's name can only be text.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub async fn answer(node: &Node, peer: SocketAddr, request: &Parts) -> Response {
    let settings = node.settings();
    let user = access::user_of(&settings.users, &request.headers).map(Arc::as_ref);
    if let Some(cause) = access::refusal(&settings, user, peer, &request.headers) {
        return text(StatusCode::FORBIDDEN, cause);
    }
    if !matches!(request.method, Method::GET | Method::HEAD) {
        let response = text(StatusCode::METHOD_NOT_ALLOWED, "This port is read-only.");
        return with_header(response, header::ALLOW, "GET, HEAD");
    }
    // Load balancers seldom can send a password, and the answer says nothing of the data.
    if request.uri.path() == "/health" {
        return health(node);
    }
    let Some(user) = user else {
        return with_header(
            text(StatusCode::UNAUTHORIZED, "Send a user's name and password, as Basic."),
            header::WWW_AUTHENTICATE,
            r#"Basic realm="Bloomgate", charset="UTF-8""#,
        );
    };
    match request.uri.path() {
        "/metrics" | "/api/status" if !TABLE.allows_named(user, "info") => {
            text(StatusCode::FORBIDDEN, "This needs a user that may run INFO.")
        }
        "/metrics" => {
            let survey = survey::recent(node).await.seen_by(user);
            encoded(prometheus_text::CONTENT_TYPE, off_worker(|| metrics::render(node, &survey)))
        }
        "/api/status" => {
            let survey = survey::recent(node).await.seen_by(user);
            off_worker(|| json(&Status::of(node, &survey)))
        }
        "/api/size" => {
            match off_worker(|| calculator::compare(request.uri.query().unwrap_or(""))) {
                Ok(comparison) => json(&comparison),
                Err(cause) => text(StatusCode::BAD_REQUEST, cause),
            }
        }
        path => match PAGE.iter().find(|(own, ..)| *own == path) {
            Some(&(_, content_type, content)) => respond(StatusCode::OK, content_type, content),
            None => text(StatusCode::NOT_FOUND, "Not found. Try /, /metrics or /health."),
        },
    }
}

fn health(node: &Node) -> Response {
    match node.phase() {
        Phase::Serving => text(StatusCode::OK, "ok"),
        Phase::Loading => text(StatusCode::SERVICE_UNAVAILABLE, "loading"),
        Phase::Stopping | Phase::Stopped => text(StatusCode::SERVICE_UNAVAILABLE, "stopping"),
    }
}

fn text(status: StatusCode, line: &str) -> Response {
    respond(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

fn json(value: &impl Serialize) -> Response {
    encoded("application/json", serde_json::to_string(value))
}

fn encoded(content_type: &'static str, body: Result<String, impl ToString>) -> Response {
    match body {
        Ok(body) => respond(StatusCode::OK, content_type, body),
        Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
    }
}

fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ]
    .into_iter()
    .fold(response, |response, (name, value)| with_header(response, name, value))
}

fn with_header(mut response: Response, name: HeaderName, value: &'static str) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

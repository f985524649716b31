//! Clients that are too many, too slow or not speaking HTTP.

use std::io::{ErrorKind, Read, Write};

use crate::client::{Site, send};
use crate::support::{PATIENCE, wait_until};

#[test]
fn connections_are_bounded_and_silent_ones_make_room() {
    let site = Site::start(&[]);
    let descriptors =
        || std::fs::read_dir(format!("/proc/{}/fd", site.server.pid())).unwrap().count();
    let before = descriptors();
    let silent: Vec<_> = (0..100).map(|_| site.connect().unwrap()).collect();
    assert!(site.try_ask("GET /health", &[]).is_err(), "a connection too many was served");
    assert!(descriptors() <= before + 64);
    site.server.connect().run("SET still served").assert_ok();

    wait_until("the silent connections have timed out", || {
        site.try_ask("GET /health", &[]).is_ok()
    });
    drop(silent);
}

#[test]
fn unfinished_and_idle_connections_are_closed() {
    let site = Site::start(&[]);
    let (mut unfinished, mut idle) = (site.connect().unwrap(), site.connect().unwrap());
    unfinished.write_all(b"GET /health HTTP/1.1\r\nHost: loc").unwrap();
    idle.write_all(&b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(2)).unwrap();
    for (mut stream, answers) in [(unfinished, 0), (idle, 2)] {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        assert_eq!(text.matches("200 OK").count(), answers, "{text}");
    }
}

#[test]
#[ignore = "waits 40 seconds for the limit"]
fn a_client_that_never_reads_is_dropped() {
    let site = Site::start(&[]);
    let mut stream = site.connect().unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    let requests = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(1000);
    let error = std::iter::repeat_with(|| stream.write_all(&requests)).find_map(Result::err);
    let kind = error.unwrap().kind();
    assert!(matches!(kind, ErrorKind::ConnectionReset | ErrorKind::BrokenPipe), "{kind}");
}

#[test]
fn what_is_not_a_request_is_refused() {
    let site = Site::start(&[]);
    for request in [&b"*1\r\n$4\r\nPING\r\n"[..], b"\x16\x03\x01\x00\xff\r\n\r\n", b"GET\r\n\r\n"] {
        assert_eq!(send(site.connect().unwrap(), request).unwrap().status, 400);
    }
    // The server stops reading, so its refusal may be lost to a reset.
    let padded = site.try_ask("GET /health", &[&format!("Padding: {}", "x".repeat(200_000))]);
    assert!(padded.as_ref().map_or(true, |answer| answer.status == 431), "{padded:?}");
    assert_eq!(site.get("/health"), "ok\n");
}

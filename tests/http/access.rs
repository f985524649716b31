//! Who gets an answer.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustix::fs::{CWD, Mode, mkfifoat};
use socket2::{Domain, Socket, Type};

use crate::client::{Site, ask_on};
use crate::support::wait_until;

const DATA: [&str; 4] =
    ["GET /", "GET /metrics", "GET /api/status", "GET /api/size?items=5&error=0.1"];

fn basic(credentials: &str) -> String {
    format!("Authorization: Basic {}", STANDARD.encode(credentials))
}

#[test]
fn only_reading_is_allowed() {
    let site = Site::start(&[]);
    for method in ["POST", "PUT", "DELETE", "PATCH", "OPTIONS"] {
        let answer = site.ask(&format!("{method} /metrics"), &[]);
        assert_eq!((answer.status, answer.header("allow")), (405, "GET, HEAD"), "{method}");
    }
    let head = site.ask("HEAD /", &[]);
    assert_eq!((head.status, head.body.as_str()), (200, ""));
    assert_eq!(head.header("content-length"), site.get("/").len().to_string());
    assert_eq!(site.ask("GET /../bloomgate.rdb", &[]).status, 404);
}

#[test]
fn everything_but_health_needs_the_password() {
    let site = Site::start(&["--requirepass", "sésame: open"]);
    let right = [
        basic("default:sésame: open"),
        basic(":sésame: open"),
        "Authorization: bearer sésame: open".into(),
    ];
    let wrong = [
        basic("default:sésame"),
        basic("sésame: open"),
        "Authorization: Basic !".into(),
        "Authorization: Bearer".into(),
        "Authorization: Digest sésame: open".into(),
        "Accept: */*".into(),
    ];
    for line in DATA {
        for header in &right {
            assert_eq!(site.ask(line, &[header]).status, 200, "{line}, {header}");
        }
        for header in &wrong {
            let answer = site.ask(line, &[header]);
            assert_eq!(answer.status, 401, "{line}, {header}");
            assert!(answer.header("www-authenticate").starts_with("Basic"));
        }
    }
    assert_eq!(site.get("/health"), "ok\n");
}

#[test]
fn a_user_sees_what_its_commands_and_keys_allow() {
    let site = Site::start(&["--requirepass", "secret"]);
    let mut admin = site.server.connect();
    admin.run("AUTH secret").assert_ok();
    for command in [
        "BF.RESERVE shop:mail 0.01 100",
        "BF.RESERVE staff:mail 0.01 100",
        "ACL SETUSER shop on >s %R~shop:* %W~staff:* +info +bf.stats",
        "ACL SETUSER totals on >t ~* +info",
        "ACL SETUSER app on >a ~* +@bloom",
        "ACL SETUSER gone off >g ~* +@all",
    ] {
        admin.run(command).assert_ok();
    }
    for line in ["GET /metrics", "GET /api/status"] {
        let seen = |credentials| {
            let answer = site.ask(line, &[&basic(credentials)]);
            (answer.status, answer.body.contains("shop:mail"), answer.body.contains("staff:mail"))
        };
        assert_eq!(seen("default:secret"), (200, true, true));
        assert_eq!(seen("shop:s"), (200, true, false));
        assert_eq!(seen("totals:t"), (200, false, false));
        assert_eq!(seen("app:a"), (403, false, false));
        for wrong in ["shop:secret", "default:s", "gone:g", "nobody:s"] {
            assert_eq!(seen(wrong), (401, false, false), "{wrong}");
        }
    }
}

#[test]
fn a_password_set_while_running_applies_at_once() {
    let site = Site::start(&[]);
    assert_eq!(site.ask("GET /metrics", &[]).status, 200);
    site.server.connect().run("CONFIG SET requirepass secret").assert_ok();
    assert_eq!(site.ask("GET /metrics", &[]).status, 401);
    assert_eq!(site.ask("GET /metrics", &["Authorization: Bearer secret"]).status, 200);
}

#[test]
fn without_a_password_a_name_that_leads_to_loopback_gets_nothing() {
    let site = Site::start(&[]);
    for line in DATA {
        for host in ["site.test", "site.test:80", "localhost.site.test", "127.0.0.1.site.test", ""]
        {
            assert_eq!(site.ask(line, &[&format!("Host: {host}")]).status, 403, "{line}, {host}");
        }
        for host in ["localhost", "LOCALHOST:8080", "127.0.0.1:1", "[::1]:8080"] {
            assert_eq!(site.ask(line, &[&format!("Host: {host}")]).status, 200, "{line}, {host}");
        }
    }
    site.server.connect().run("CONFIG SET requirepass secret").assert_ok();
    let headers = ["Host: site.test", "Authorization: Bearer secret"];
    assert_eq!(site.ask("GET /metrics", &headers).status, 200);
}

#[test]
#[ignore = "needs `hostname -I` and an IPv4 address besides loopback"]
fn protected_mode_turns_away_other_addresses() {
    let addresses = String::from_utf8(Command::new("hostname").arg("-I").output().unwrap().stdout);
    let own: Ipv4Addr = addresses.unwrap().split(' ').find_map(|word| word.parse().ok()).unwrap();
    let site = Site::start(&[]);
    // The server listens on loopback alone; only the client's end has the other address.
    let status_from_outside = || {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((own, 0)).into()).unwrap();
        socket.connect(&SocketAddr::from((Ipv4Addr::LOCALHOST, site.port)).into()).unwrap();
        ask_on(socket.into(), "GET /metrics", &["Host: bloomgate.test"]).unwrap().status
    };
    assert_eq!(status_from_outside(), 403);
    site.server.connect().run("CONFIG SET protected-mode no").assert_ok();
    assert_eq!(status_from_outside(), 200);
}

#[test]
fn health_fails_while_loading() {
    let mut site = Site::new(&[]);
    // Opening a pipe that nobody writes to keeps the server loading.
    let snapshot = site.server.dir().join("bloomgate.rdb");
    mkfifoat(CWD, &snapshot, Mode::RUSR | Mode::WUSR).unwrap();
    site.server.spawn();
    wait_until("the port is open", || site.connect().is_ok());
    let answer = site.ask("GET /health", &[]);
    assert_eq!((answer.status, answer.body.as_str()), (503, "loading\n"));
    assert_eq!(site.metrics()["bloomgate_loading"], 1.0);

    site.server.kill();
    std::fs::remove_file(snapshot).unwrap();
    site.server.run();
    assert_eq!(site.get("/health"), "ok\n");
    assert_eq!(site.metrics()["bloomgate_loading"], 0.0);
}

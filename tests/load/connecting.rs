//! Reaching the server.

use crate::loader::*;
use crate::support::{Certificates, Server, binary, free_port};

fn load(url: &str, args: &[&str]) -> Loader {
    Loader::spawn(&mut command(url, args)).feed("alice\n")
}

#[test]
fn the_url_carries_user_password_and_database() {
    let server = Server::start(&["--requirepass", "s3cret/@"]);
    let url =
        |login: &str, database| format!("redis://{login}127.0.0.1:{}/{database}", server.port);
    load(&url(":s3cret%2F%40@", 1), &[]).succeeds();
    load(&url("default:s3cret%2F%40@", 2), &[]).succeeds();
    let mut from_environment = binary();
    from_environment.args(["load", "users"]).env("BLOOMGATE_URL", url("s3cret%2F%40@", 3));
    Loader::spawn(&mut from_environment).feed("alice\n").succeeds();

    let mut client = server.connect();
    client.run("AUTH s3cret/@").assert_ok();
    for database in 0..4 {
        client.run(&format!("SELECT {database}")).assert_ok();
        assert_eq!(client.run("BF.EXISTS users alice").int(), i64::from(database > 0));
    }

    let failures = [
        load(&url("", 0), &[]).fails("NOAUTH"),
        load(&url(":s3cret@", 0), &[]).fails("WRONGPASS"),
        load(&url(":s3cret/@@", 0), &[]).fails("--url must be"),
        load(&format!("redis://:s3cret@127.0.0.1:{}", free_port()), &[]).fails("cannot connect"),
        Loader::spawn(from_environment.arg("--help")).succeeds(),
    ];
    assert!(!failures.concat().contains("s3cret"), "{failures:?}");
}

#[test]
fn tls_checks_the_server_and_shows_a_client_certificate() {
    let (ours, theirs) = (Certificates::generate(), Certificates::generate());
    let port = free_port().to_string();
    let server = Server::start(&[&["--tls-port", &port][..], &ours.flags()].concat());
    let url = format!("rediss://127.0.0.1:{port}");
    let trusting =
        |authority| ["--cacert", authority, "--cert", &ours.certificate, "--key", &ours.key];
    load(&url, &trusting(&theirs.authority)).fails("invalid peer certificate");
    load(&url, &["--cacert", &ours.authority]).fails("lost the connection");
    load(&server.url(), &["--cacert", &ours.authority]).fails("rediss://");
    load(&url, &trusting(&ours.authority)).succeeds();
    assert_holds(&server, &["alice"], "through TLS");
}

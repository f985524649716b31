//! Passwords, protected mode and TLS.

use std::io::{Read, Write};
use std::net::TcpStream;

use bloomgate::internals::config::tls::client_config;

use crate::support::{Certificates, Server, free_port};

#[test]
fn nothing_runs_before_the_password_is_given() {
    let server = Server::start(&["--requirepass", "open sesame"]);
    let mut client = server.connect();
    ["PING", "SET k v", "INFO", "MULTI", "NONSENSE", "HELLO 3"]
        .into_iter()
        .for_each(|command| client.run(command).assert_error("NOAUTH"));
    for wrong in [
        &["AUTH", "open"][..],
        &["AUTH", "open sesame!"],
        &["AUTH", "other", "open sesame"],
        &["HELLO", "3", "AUTH", "default", ""],
    ] {
        client.call(wrong).assert_error("WRONGPASS");
    }
    assert_eq!(*client.call(&["HELLO", "3", "AUTH", "default", "open sesame"]).field("proto"), "3");
    assert_eq!(client.run("DBSIZE"), "0");
    client.run("RESET");
    client.run("DBSIZE").assert_error("NOAUTH");
}

#[test]
fn input_is_tightly_limited_until_then_but_not_for_what_is_pipelined_after() {
    let server = Server::start(&["--requirepass", "secret"]);
    for input in ["*11\r\n", "*2\r\n$4\r\nAUTH\r\n$16385\r\n"] {
        let mut client = server.connect();
        client.write(input.as_bytes()).unwrap();
        assert!(client.read_until_closed().starts_with("-ERR Protocol error"));
    }
    let mut client = server.connect();
    client
        .write(
            format!("AUTH secret\r\n*2\r\n$4\r\nECHO\r\n$1000000\r\n{}\r\n", "v".repeat(1_000_000))
                .as_bytes(),
        )
        .unwrap();
    client.receive().unwrap().assert_ok();
    assert_eq!(client.receive().unwrap().bytes().len(), 1_000_000);
}

#[test]
fn a_browsers_request_executes_nothing() {
    let server = Server::start(&[]);
    for start in [
        "POST / HTTP/1.1\r\nHost: localhost",
        "GET /k HTTP/1.1\r\nHost: localhost",
        "OPTIONS / HTTP/1.1",
        "HEAD / HTTP/1.0",
    ] {
        let mut client = server.connect();
        client.write(format!("{start}\r\n\r\nSET k v\r\n").as_bytes()).unwrap();
        assert_eq!(client.read_until_closed(), "", "{start}");
    }
    assert_eq!(server.connect().run("DBSIZE"), "0");
    server.connect().run("SET k HTTP/1.1").assert_ok();
}

#[test]
fn passwords_and_items_stay_out_of_the_messages_and_off_the_disk() {
    let server = Server::start(&[
        "--requirepass",
        "hunter2",
        "--loglevel",
        "debug",
        "--slowlog-log-slower-than",
        "0",
    ]);
    let (mut client, mut monitor) = (server.connect(), server.connect());
    monitor.run("AUTH hunter2").assert_ok();
    monitor.run("MONITOR").assert_ok();
    for command in [
        "AUTH hunter3",
        "AUTH hunter2",
        "CONFIG SET masterauth hunter4",
        "BF.RESERVE f 0.01 1 NONSCALING",
        "BF.READY f",
        "BF.MADD f hunter5 hunter6",
        "CF.ADD c hunter7",
    ] {
        client.run(command);
    }
    assert!(monitor.receive().unwrap().text().ends_with(r#""AUTH" "(redacted)""#));
    let on_disk = crate::files(&server.dir()).into_values().flatten().collect::<Vec<_>>();
    for text in [
        server.log(),
        format!("{:?}", client.run("SLOWLOG GET 100")),
        client.run("INFO everything").text(),
        on_disk.escape_ascii().to_string(),
    ] {
        assert!(!text.contains("hunter"), "{text}");
    }
}

fn ping_through_tls(
    port: u16,
    trusted: &Certificates,
    identity: Option<&Certificates>,
) -> std::io::Result<String> {
    let config = client_config(
        Some(trusted.authority.as_ref()),
        identity.map(|own| (own.certificate.as_ref(), own.key.as_ref())),
    )
    .unwrap();
    let session = rustls::ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
    let (mut stream, mut reply) = (
        rustls::StreamOwned::new(session, TcpStream::connect(("127.0.0.1", port))?),
        String::new(),
    );
    // Long enough to take many records and to fill the socket.
    write!(
        stream,
        "*2\r\n$4\r\nECHO\r\n$5000000\r\n{}\r\nPING\r\nQUIT\r\n",
        "v".repeat(5_000_000)
    )?;
    stream.read_to_string(&mut reply)?;
    Ok(reply.rsplit('v').next().unwrap().into())
}

#[test]
fn tls_demands_a_client_certificate_unless_told_otherwise() {
    let (ours, strangers) = (Certificates::generate(), Certificates::generate());
    for (demand, admitted) in [
        (&[][..], [true, false, false]),
        (&["--tls-auth-clients", "optional"], [true, true, false]),
        (&["--tls-auth-clients", "no"], [true; 3]),
    ] {
        let port = free_port();
        let _server = Server::start(
            &[&ours.flags()[..], &["--tls-port", &port.to_string()], demand].concat(),
        );
        let replies = [Some(&ours), None, Some(&strangers)]
            .map(|identity| ping_through_tls(port, &ours, identity).ok());
        assert_eq!(
            replies,
            admitted.map(|admitted| admitted.then(|| "\r\n+PONG\r\n+OK\r\n".to_string())),
            "{demand:?}"
        );
    }
}

//! Starting, configuring and stopping.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Server, binary, wait_until};

fn with_file(text: &str, flags: &[&str]) -> Server {
    let mut server = Server::new(flags);
    fs::write(server.scratch("conf"), text).unwrap();
    server.args.insert(0, server.scratch("conf").display().to_string());
    server
}

#[track_caller]
fn assert_refused(mut server: Server, cause: &str) {
    let log = server.try_run().unwrap_err();
    assert!(log.contains(cause) && log.lines().count() == 1, "{log}");
}

#[test]
fn a_bad_setting_stops_start_up_with_one_line() {
    assert_refused(Server::new(&["--maxmemory", "lots"]), "--maxmemory must be a size");
    assert_refused(Server::new(&["--bf-error-rate", "2"]), "--bf-error-rate must be");
    assert_refused(Server::new(&["--requirpass", "x"]), "--requirepass");
    assert_refused(Server::new(&["--tls-port", "1"]), "tls-cert-file");
    assert_refused(Server::new(&["missing.conf"]), "cannot read missing.conf");
    assert_refused(
        with_file("\nrequirpass secret\n", &[]),
        "line 2: there is no setting called \"requirpass\"",
    );
    assert_refused(with_file("save 60\n", &[]), "line 1: save must be pairs");
    assert_refused(with_file("requirepass secret # of ops\n", &[]), "requirepass takes one word");
    assert_refused(
        Server::new(&["--requirepass", "x", "missing.conf"]),
        "cannot read missing.conf",
    );
    assert_refused(with_file("loadmodule redisbloom.so ERROR_RATE 2", &[]), "ERROR_RATE must be");
}

#[test]
fn a_taken_port_or_directory_stops_start_up_with_one_line() {
    let first = Server::start(&[]);
    let mut second = Server::new(&[]);
    second.port = first.port;
    assert_refused(second, &format!("cannot listen on 127.0.0.1:{}", first.port));
    let output = binary()
        .args(["--port", &crate::support::free_port().to_string(), "--dir"])
        .arg(first.dir())
        .output()
        .unwrap();
    assert!(
        !output.status.success()
            && String::from_utf8_lossy(&output.stderr)
                .contains("another server is using the directory")
    );
}

#[test]
fn a_file_as_windows_saves_it_works_and_flags_override_it() {
    let text = "\u{feff}# A comment\r\n\r\nBF-Initial-Size 7\r\n  save 900 1\r\nsave 60 5\r\nmaxmemory 1GB\r\nhz 10\r\ndaemonize no\r\n";
    let mut server = with_file(text, &["--maxmemory", "2mb", "--slowlog-log-slower-than", "-1"]);
    server.run();
    let found = server.connect().run("CONFIG GET save maxmemory bf-initial* slowlog-log*");
    assert_eq!(
        found,
        r#"["save", "900 1 60 5", "maxmemory", "2097152", "bf-initial-size", "7", "slowlog-log-slower-than", "-1"]"#
    );
    assert_eq!(server.log().matches("WARN").count(), 1);
    assert!(server.log().contains("ignored: daemonize, hz"));
}

#[test]
fn config_set_changes_all_or_nothing_and_never_a_path() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.run("CONFIG SET bf-initial-size 500 bf-error-rate 7").assert_error("bf-error-rate");
    for path in ["dir", "dbfilename", "logfile", "unixsocket", "tls-key-file", "appenddirname"] {
        client.run(&format!("CONFIG SET {path} /tmp")).assert_error("immutable");
    }
    client.run("BF.ADD before a");
    server.connect().run("CONFIG SET bf-initial-size 500").assert_ok();
    client.run("BF.ADD after a");
    assert_eq!(
        [client.run("BF.INFO before CAPACITY"), client.run("BF.INFO after CAPACITY")],
        ["[100]", "[500]"]
    );
}

#[test]
fn config_rewrite_keeps_comments_and_survives_a_restart() {
    let mut server = with_file("# Keep me\nsave 900 1\nsave 60 5\ntimeout 9\nhz 10\n", &[]);
    server.run();
    let mut client = server.connect();
    client.call(&["CONFIG", "SET", "save", "5 5", "masterauth", "a \"b\"\nport 1"]).assert_ok();
    (0..2).for_each(|_| client.run("CONFIG REWRITE").assert_ok());
    server.restart();
    assert_eq!(
        server.connect().run("CONFIG GET timeout save masterauth"),
        r#"["timeout", "9", "save", "5 5", "masterauth", "a \"b\"\nport 1"]"#
    );
    assert!(
        fs::read_to_string(server.scratch("conf"))
            .unwrap()
            .starts_with("# Keep me\ntimeout 9\nhz 10\n")
    );
}

#[test]
fn config_rewrite_keeps_a_share_a_share_and_a_comment_in_any_encoding() {
    let mut server = with_file("", &[]);
    fs::write(server.scratch("conf"), b"# Caf\xe9\n").unwrap();
    server.run();
    server.connect().run("CONFIG SET maxmemory 50%").assert_ok();
    server.connect().run("CONFIG REWRITE").assert_ok();
    let text = fs::read(server.scratch("conf")).unwrap();
    assert!(text.starts_with(b"# Caf\xe9\n") && text.ends_with(b"maxmemory \"50%\"\n"));
}

#[test]
fn setting_the_output_limit_of_one_class_leaves_the_others() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    for limit in ["replica 2000 0 0", "normal 5mb 0 0", "pubsub 3000 0 0", "normal 0 0 0"] {
        client.call(&["CONFIG", "SET", "client-output-buffer-limit", limit]).assert_ok();
    }
    assert_eq!(
        client.run("CONFIG GET client-output-buffer-limit").items()[1].text(),
        "normal 1073741824 0 0 slave 2000 0 0 pubsub 3000 0 0"
    );
}

#[test]
fn the_seed_is_random_for_each_directory_and_kept_with_it() {
    let (mut first, second) = (Server::start(&[]), Server::start(&[]));
    let seed = first.connect().run("CONFIG GET filter-seed");
    assert_ne!(second.connect().run("CONFIG GET filter-seed"), seed);
    first.crash_and_restart();
    assert_eq!(first.connect().run("CONFIG GET filter-seed"), seed);
}

#[test]
fn a_shutdown_lets_a_running_command_finish_and_saves() {
    let mut server = Server::start(&["--appendonly", "no"]);
    let (mut slow, mut other) = (server.connect(), server.connect());
    let script = "redis.call('SET', 'a', 1) local from = redis.call('TIME')[1] repeat until redis.call('TIME')[1] - from > 1 return redis.call('INCR', 'a')";
    slow.send(&["EVAL", script, "0"]).unwrap();
    wait_until("the script is running", || other.info().contains_key("cmdstat_time"));
    other.send(&["SHUTDOWN"]).unwrap();
    assert_eq!(slow.receive().unwrap(), "2");
    assert!(server.wait_for_exit().success());
    server.run();
    assert_eq!(server.connect().run("GET a"), "\"2\"");
}

#[test]
fn data_files_are_private_to_their_owner() {
    let server = Server::start(&[]);
    server.connect().run("SAVE").assert_ok();
    let modes: Vec<_> = server
        .dir()
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777)
        .collect();
    assert_eq!(modes, [0o600; 4]);
}

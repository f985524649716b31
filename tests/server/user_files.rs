//! ACL users in the configuration file and in an ACL file, and the users that the docs give.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::support::{Connection, Server, repository_path, wait_until};

struct Files(TempDir);

impl Files {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::write(&path, text).unwrap();
        path
    }

    fn server(&self, config: &str) -> Server {
        Server::new(&[self.write("bloomgate.conf", config).to_str().unwrap()])
    }

    #[track_caller]
    fn start(&self, config: &str) -> Server {
        let mut server = self.server(config);
        server.run();
        server
    }
}

#[track_caller]
fn log_in(server: &Server, credentials: &str) -> Connection {
    let mut client = server.connect();
    client.run(&format!("AUTH {credentials}")).assert_ok();
    client
}

/// The lines of the examples in docs/access.md.
fn documented_config() -> String {
    let page = fs::read_to_string(repository_path("docs/access.md")).unwrap();
    page.split("```").skip(1).step_by(2).collect()
}

#[test]
fn the_documented_web_user_can_guard_and_cannot_harm_a_filter() {
    let files = Files::new();
    let server = files.start(&documented_config());
    server.connect().run("PING").assert_error("NOAUTH");
    let mut admin = log_in(&server, "admin admin-password");
    for command in ["BF.RESERVE users:mail 0.001 100", "BF.READY users:mail"] {
        admin.run(command).assert_ok();
    }
    log_in(&server, "cache cache-password").run("SET cache:ann profile EX 600").assert_ok();

    let url = format!("redis://web:web-password@127.0.0.1:{}/0?protocol=resp3", server.port);
    let mut library = redis::Client::open(url).unwrap().get_connection().unwrap();
    let mut sign_up = redis::pipe();
    sign_up.atomic().cmd("BF.ADD").arg("users:mail").arg("ann");
    assert_eq!(sign_up.query(&mut library), Ok((true,)));

    let mut web = log_in(&server, "web web-password");
    assert_eq!(web.run("BF.GUARD users:mail ann GET cache:ann").text(), "profile");
    assert_eq!(web.run("BF.GUARD users:mail bob GET cache:bob").int(), 0);
    assert_eq!(web.run("BF.EXISTS leaked x").int(), 0);
    let mut cache = log_in(&server, "cache cache-password");
    for command in [
        "BF.ADD leaked x",
        "BF.EXISTS staff x",
        "BF.CLEAR users:mail",
        "BF.DEL users:mail ann",
        "BF.READY users:mail",
        "BF.REBUILD users:mail BEGIN",
        "DEL users:mail",
        "SET users:mail x",
        "EXPIRE users:mail 1",
        "FLUSHALL",
        "SCAN 0",
        "CLIENT KILL TYPE normal",
        "CONFIG GET requirepass",
        "ACL SETUSER web +@all",
        "EVAL return 0",
    ] {
        web.run(command).assert_error("NOPERM");
        cache.run(command).assert_error("NOPERM");
    }
}

#[test]
fn a_group_replicates_and_hands_over_as_the_documented_user() {
    let (first, second) = (Files::new(), Files::new());
    let primary = first.start(&documented_config());
    let replica =
        second.start(&format!("{}replicaof 127.0.0.1 {}", documented_config(), primary.port));
    let mut old = log_in(&primary, "admin admin-password");
    let mut new = log_in(&replica, "admin admin-password");
    wait_until("the replica is in sync", || new.info_number("replica_in_sync") == 1);
    assert_eq!(old.run("BF.ADD f ann").int(), 1);
    old.run("FAILOVER").assert_ok();
    wait_until("the replica takes writes", || !new.run("BF.ADD f bob").is_error());
    assert_eq!(new.run("BF.EXISTS f ann").int(), 1);

    new.run("ACL SETUSER idle on >idle +replconf").assert_ok();
    log_in(&replica, "idle idle").run("REPLCONF bloomgate 2 link control").assert_error("NOPERM");
}

#[test]
fn a_faulty_user_stops_start_up_and_its_password_is_not_shown() {
    let files = Files::new();
    let acl = files.write("users.acl", "user a on\n\nuser b >sesame (+get ~b)\n");
    let aclfile = format!("aclfile {}", acl.display());
    for (config, cause) in [
        ("user a on >sesame (+get ~a)", "user a, rule '(+get': Selectors are not supported"),
        ("user a on +gte", "'+gte': Unknown command"),
        ("user a on >open sesame", "Syntax error"),
        ("user a on\nuser a off", "given twice"),
        (&aclfile, "line 3: user b, rule '(+get'"),
        (&format!("{aclfile}\nuser c"), "not both"),
        ("aclfile missing.acl", "cannot read"),
    ] {
        let log = files.server(config).try_run().unwrap_err();
        assert!(log.contains(cause) && !log.contains("sesame"), "{config}: {log}");
    }
}

#[test]
fn a_rewrite_keeps_the_users_as_they_are() {
    let files = Files::new();
    let included = files.write("more.conf", "user changed on >one\nuser deleted on nopass +@all\n");
    let mut server = files.start(&format!("user own on nopass\ninclude {}\n", included.display()));
    let mut admin = server.connect();
    admin.run("ACL SETUSER changed >two %R~a\"b %W~it's ~é\\* &c +@read -get").assert_ok();
    admin.run("ACL DELUSER own deleted").int();
    admin.run("CONFIG SET requirepass secret").assert_ok();
    let changed = admin.run("ACL GETUSER changed");
    for _ in 0..2 {
        admin.run("CONFIG REWRITE").assert_ok();
        server.restart();
        admin = log_in(&server, "secret");
        assert_eq!(admin.run("ACL GETUSER changed"), changed);
        server.connect().run("AUTH own x").assert_error("WRONGPASS");
        server.connect().run("AUTH deleted x").assert_error("WRONGPASS");
    }
    admin.run("ACL SETUSER default nopass").assert_ok();
    admin.run("CONFIG REWRITE").assert_ok();
    server.restart();
    assert_eq!(server.connect().run("ACL WHOAMI").text(), "default");
}

#[test]
fn an_acl_file_loads_whole_or_not_at_all_and_is_saved_with_hashes() {
    let files = Files::new();
    let acl = files.write("users.acl", "# Ours.\nuser a on >one +ping\r\nuser b on >two +ping\n");
    let mut server = files.start(&format!("aclfile {}\nrequirepass secret", acl.display()));
    let mut admin = log_in(&server, "secret");
    let mut a = log_in(&server, "a one");
    let mut b = log_in(&server, "b two");

    files.write("users.acl", "user a on >one\nuser c on nonsense\n");
    admin.run("ACL LOAD").assert_error("line 2");
    assert_eq!(a.run("PING").text(), "PONG");
    files.write("users.acl", "user a on >one\n");
    admin.run("ACL LOAD").assert_ok();
    a.run("PING").assert_error("NOPERM");
    assert_eq!(b.read_until_closed(), "");
    server.connect().run("PING").assert_error("NOAUTH");

    admin.run("ACL SETUSER c on >sesame ~c:* +@bloom").assert_ok();
    let users = admin.run("ACL LIST");
    admin.run("ACL SAVE").assert_ok();
    admin.run("CONFIG REWRITE").assert_ok();
    assert!(!fs::read_to_string(acl).unwrap().contains("sesame"));
    server.restart();
    assert_eq!(log_in(&server, "secret").run("ACL LIST"), users);
}

#[test]
fn the_default_users_passwords_override_requirepass_but_nopass_does_not() {
    let files = Files::new();
    let server = files.start("requirepass secret\nuser default on nopass ~* &* +@all");
    server.connect().run("PING").assert_error("NOAUTH");
    log_in(&server, "secret");

    let server = files.start("user default on >own ~* +@all\nrequirepass secret");
    server.connect().run("AUTH secret").assert_error("WRONGPASS");
    log_in(&server, "own").run("CONFIG SET requirepass secret").assert_ok();
    server.connect().run("AUTH own").assert_error("WRONGPASS");
    log_in(&server, "secret");
}

#[test]
fn acl_pubsub_default_gives_new_users_their_channels() {
    let files = Files::new();
    let server = files.start("user a on nopass +publish\nacl-pubsub-default allchannels");
    assert_eq!(log_in(&server, "a x").run("PUBLISH news hello").int(), 0);
}

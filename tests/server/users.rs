//! What an ACL user may do. The transcript `acl.txt` has the cases where Redis answers the same.

use crate::support::{Connection, Reply, Server, encode, wait_until};

#[track_caller]
fn user_with(server: &Server, rules: &str) -> Connection {
    server.connect().run(&format!("ACL SETUSER app reset on >secret {rules}")).assert_ok();
    let mut client = server.connect();
    client.run("AUTH app secret").assert_ok();
    client
}

/// Whether it was refused for lack of a right.
fn is_denied(reply: &Reply) -> bool {
    matches!(reply, Reply::Error(text) if text.contains("NOPERM") || text.contains("ACL failure"))
}

#[test]
fn each_key_needs_the_right_for_what_is_done_to_it_however_the_command_is_sent() {
    let server = Server::start(&[]);
    let mut client = user_with(&server, "+@all %R~r* %W~w* ~b*");
    for (command, is_allowed) in [
        ("BF.ADD r x", false),
        ("BF.ADD w x", true),
        ("BF.EXISTS r x", true),
        ("BF.EXISTS w x", false),
        ("BF.SCANDUMP w 0", false),
        ("BF.CLEAR r", false),
        ("CF.ADD r x", false),
        ("BF.MERGE w r", true),
        ("BF.MERGE r b", false),
        ("BF.MERGE b r w", false),
        ("CMS.MERGE w 2 r r2 WEIGHTS 1 2", true),
        ("CMS.MERGE r 1 b", false),
        ("TDIGEST.MERGE w 1 r OVERRIDE", true),
        ("TDIGEST.MERGE b 2 r w", false),
        ("TOPK.ADD r x", false),
        ("BITOP OR w r", true),
        ("BITOP OR r b", false),
        ("BITFIELD r GET u1 0", true),
        ("BITFIELD r GET u1 0 SET u1 0 1", false),
        ("BF.GUARD r x GET r2", true),
        ("BF.GUARD r x GET w", false),
        ("BF.GUARD w x GET r", false),
        ("COPY r w", true),
        ("COPY w b", false),
        ("COPY b r", false),
        ("RENAME r w", false),
        ("RENAME w b", false),
        ("RENAME b w", true),
        ("SET w2 get", true),
        ("SET w2 1 GET", false),
        ("INCR w2", false),
        ("MSET w2 r w3 r", true),
        ("MSET w2 1 r 1", false),
        ("MGET r other", false),
        ("EXISTS r w", true),
        ("EXISTS other", false),
    ] {
        let words: Vec<_> = command.split(' ').collect();
        let plain = client.run(command);
        let scripted =
            client.call(&[&["EVAL", "return redis.pcall(unpack(ARGV))", "0"], &words[..]].concat());
        client.run("MULTI").assert_ok();
        let queued = client.run(command);
        client.run("DISCARD").assert_ok();
        for reply in [plain, scripted, queued] {
            assert_eq!(is_denied(&reply), !is_allowed, "{command}: {reply:?}");
        }
    }
    assert_eq!(server.connect().run("EXISTS r").int(), 0);
}

#[test]
fn in_a_pipeline_or_at_exec_only_the_forbidden_requests_fail() {
    let server = Server::start(&[]);
    let mut admin = server.connect();
    admin.run("MSET mine 1 theirs 2").assert_ok();
    let guards = ["mine", "theirs", "mine"].map(|key| ["BF.GUARD", "f", "x", "GET", key]);
    let mut pipeline = Vec::new();
    guards.iter().for_each(|request| encode(&mut pipeline, request));
    let assert_middle_failed = |replies: &[Reply]| {
        assert!(is_denied(&replies[1]), "{replies:?}");
        assert_eq!([replies[0].text(), replies[2].text()], ["1", "1"]);
    };

    let mut client = user_with(&server, "+@all ~f ~mine");
    client.write(&pipeline).unwrap();
    assert_middle_failed(&guards.map(|_| client.receive().unwrap()));

    admin.run("ACL SETUSER app ~theirs").assert_ok();
    client.run("MULTI").assert_ok();
    guards.iter().for_each(|request| assert_eq!(client.call(request).text(), "QUEUED"));
    admin.run("ACL SETUSER app resetkeys ~f ~mine").assert_ok();
    assert_middle_failed(client.run("EXEC").items());
}

#[test]
fn a_change_reaches_open_connections_and_deleting_closes_them() {
    let server = Server::start(&[]);
    let mut admin = server.connect();
    let mut client = user_with(&server, "+@all ~* &*");
    client.run("SET k 1").assert_ok();
    admin.run("ACL SETUSER app -set").assert_ok();
    client.run("SET k 2").assert_error("NOPERM");
    assert!(admin.run("CLIENT LIST").text().contains(" user=app "));

    let listener = |command: &str| {
        let mut listener = server.connect();
        listener.run("AUTH app secret").assert_ok();
        listener.run(command);
        listener
    };
    let mut kept = listener("SUBSCRIBE news:1");
    let lost = [listener("SUBSCRIBE staff"), listener("PSUBSCRIBE *"), listener("MONITOR")];
    admin.run("ACL SETUSER app resetchannels &news:* -monitor").assert_ok();
    lost.into_iter().for_each(|mut lost| assert_eq!(lost.read_until_closed(), ""));
    admin.run("PUBLISH news:1 hello").int();
    assert_eq!(kept.receive().unwrap().items()[2].text(), "hello");

    assert_eq!(client.run("ACL DELUSER app").int(), 1);
    assert_eq!([client.read_until_closed(), kept.read_until_closed()], ["", ""]);

    wait_until("they are off the list", || !admin.run("CLIENT LIST").text().contains("user=app"));
    let mut client = user_with(&server, "");
    assert_eq!(admin.run("CLIENT KILL USER app").int(), 1);
    assert_eq!(client.read_until_closed(), "");
}

#[test]
fn no_password_shows_in_the_slow_log_monitor_or_an_error() {
    let server = Server::start(&["--slowlog-log-slower-than", "0", "--loglevel", "debug"]);
    let mut monitor = server.connect();
    monitor.run("MONITOR").assert_ok();
    let mut client = server.connect();
    let mut shown = String::new();
    for command in [
        "ACL SETUSER app on >sesame +@all",
        "ACL SETUSER app <sesame2",
        "ACL SETUSER app #sesame",
        "ACL SETUSER app >open sesame",
        "ACL DRYRUN app AUTH sesame",
        "AUTH app sesame2",
        "HELLO 2 AUTH app sesame",
        "SLOWLOG GET -1",
        "ECHO done",
    ] {
        shown += &format!("{:?}", client.run(command));
    }
    let entries = client.run("SLOWLOG GET -1");
    shown
        .extend(entries.items().iter().flat_map(|entry| entry.items()[3].items()).map(Reply::text));
    assert!(shown.contains("ACLSETUSER"), "{shown}");
    while !shown.ends_with("\"done\"") {
        shown += &monitor.receive().unwrap().text();
    }
    assert!(!(shown + &server.log()).contains("sesame"));
}

#[test]
fn an_unsupported_rule_is_refused_by_name_and_changes_nothing() {
    let server = Server::start(&[]);
    let mut admin = server.connect();
    admin.run("ACL SETUSER app on (+get ~a)").assert_error("'(+get': Selectors are not supported");
    admin
        .run("ACL SETUSER app on +select|0")
        .assert_error("'+select|0': Rules on a command's first");
    assert_eq!(admin.run("ACL USERS").items().len(), 1);
    admin.run("ACL SETUSER app +zadd -@sortedset +json.get -@search -cluster|reset").assert_ok();
}

//! What operators and Sentinel see.

use crate::support::{Server, items};

#[test]
fn info_counts_what_happened_until_it_is_reset() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.run("SET k v EX 1000");
    client.for_each("GET", &["k", "k", "missing"]);
    client.for_each("BF.ADD f", &items("item", 0..10));
    client.for_each("BF.EXISTS k", &["a", "b"]);
    client.run("BF.MEXISTS missing a b c");
    client.run("GET");
    let info = client.info();
    for (field, value) in [
        ("keyspace_hits", "2"),
        ("keyspace_misses", "1"),
        ("filters", "1"),
        ("filter_adds", "10"),
        ("filter_absent_answers", "3"),
        ("errorstat_WRONGTYPE", "count=2"),
        ("total_error_replies", "3"),
        ("total_commands_processed", "17"),
        ("db0", "keys=2,expires=1,avg_ttl=0"),
    ] {
        assert_eq!(info[field], value, "{field}");
    }
    assert!(
        info["cmdstat_get"].starts_with("calls=3,")
            && info["cmdstat_get"].ends_with("rejected_calls=1,failed_calls=0")
    );
    assert!(info["cmdstat_bf.exists"].ends_with("failed_calls=2"));
    client.run("CONFIG RESETSTAT").assert_ok();
    assert_eq!((client.info_number("keyspace_hits"), client.info().get("cmdstat_get")), (0, None));
}

#[test]
fn the_slow_log_and_monitor_show_commands() {
    let server = Server::start(&["--slowlog-log-slower-than", "0", "--slowlog-max-len", "2"]);
    let (mut client, mut monitor) = (server.connect(), server.connect());
    monitor.run("MONITOR").assert_ok();
    client.run("CLIENT SETNAME app");
    client.call(&["EVAL", "return redis.call('SET', 'k', 'a\\r\\nb')", "0"]);
    client.run("BF.MADD f a b c");
    let lines: Vec<_> = (0..4).map(|_| monitor.receive().unwrap().text()).collect();
    assert!(
        lines[2].ends_with(r#"[0 lua] "SET" "k" "a\r\nb""#)
            && lines[3].ends_with(r#""BF.MADD" "f" "a" "b" "c""#),
        "{lines:?}"
    );
    let slow = client.run("SLOWLOG GET");
    assert_eq!(slow.items()[0].items()[3], r#"["BF.MADD", "f", "... (3 more arguments)"]"#);
    assert_eq!((slow.items().len(), slow.items()[0].items()[5].text()), (2, "app".into()));
    let list = client.run("CLIENT LIST").text();
    assert!(list.contains("name=app") && list.contains("flags=O"), "{list}");
}

#[test]
fn a_filter_that_outgrows_its_capacity_and_a_guard_that_is_not_ready_warn_once_each() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.call(&["BF.RESERVE", "line\nbreak", "0.01", "50"]).assert_ok();
    client.count("BF.MADD line\nbreak", &items("item", 0..5000));
    client.count("BF.MADD never-reserved", &items("item", 0..5000));
    client.for_each("BF.GUARD mistyped", &items("item", 0..5000));
    let log = server.log();
    let warnings: Vec<_> = log.lines().filter(|line| line.contains("WARN")).collect();
    assert!(
        matches!(warnings[..], [grown, guard] if grown.contains(r#""line\nbreak" has outgrown its capacity of 50"#) && guard.contains("\"mistyped\"")),
        "{log}"
    );
}

#[test]
fn messages_reach_subscribers_in_their_own_protocol() {
    let server = Server::start(&["--client-output-buffer-limit", "pubsub 1mb 0 0"]);
    let (mut two, mut three, mut publisher) =
        (server.connect(), server.connect(), server.connect());
    three.run("HELLO 3");
    assert_eq!(
        [two.run("SUBSCRIBE news"), three.run("PSUBSCRIBE n*")],
        [r#"["subscribe", "news", 1]"#, r#">["psubscribe", "n*", 1]"#]
    );
    two.run("GET k").assert_error("only (P)SUBSCRIBE");
    assert_eq!(publisher.run("PUBLISH news hello"), "2");
    assert_eq!(
        [two.receive().unwrap(), three.receive().unwrap()],
        [r#"["message", "news", "hello"]"#, r#">["pmessage", "n*", "news", "hello"]"#]
    );
    assert_eq!(
        [two.run("UNSUBSCRIBE"), two.run("GET k")],
        [r#"["unsubscribe", "news", 0]"#, "nil"]
    );
    crate::support::wait_until("the one that does not read is closed", || {
        publisher.call(&["PUBLISH", "news", &"v".repeat(100_000)]) == "0"
    });
}

#[test]
fn command_describes_what_the_table_has() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    assert_eq!(client.run("COMMAND").items().len() as i64, client.run("COMMAND COUNT").int());
    assert_eq!(
        client.run("COMMAND INFO mset nonsense"),
        r#"[["mset", -3, [+write], 1, -1, 2, [+@write, +@string, +@slow], [], [], []], nil]"#
    );
    assert_eq!(client.run("COMMAND GETKEYS BF.GUARD f item GET k"), r#"["f", "k"]"#);
    let docs = client.run("COMMAND DOCS bf.guard");
    let names: Vec<_> = docs
        .field("bf.guard")
        .field("arguments")
        .items()
        .iter()
        .map(|argument| format!("{:?}{:?}", argument.field("type"), argument.field("flags")))
        .collect();
    assert_eq!(names, [r#""key"[]"#, r#""string"[]"#, r#""block"[+optional]"#]);
}

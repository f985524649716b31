//! `evict-expiring-filters`.

use crate::memory::cache;
use crate::support::{Connection, Server, items};

fn server_under(policy: &str) -> Server {
    Server::start(&["--maxmemory", "2mb", "--maxmemory-policy", policy, "--appendfsync", "no"])
}

/// A filter and a bitmap of about 12 KB each. Returns whether there was room.
fn create_pair(client: &mut Connection, user: &str) -> bool {
    [
        format!("BF.RESERVE filter:{user} 0.01 10000"),
        format!("EXPIRE filter:{user} 10000"),
        format!("SETBIT bits:{user} 96000 1"),
        format!("EXPIRE bits:{user} 10000"),
    ]
    .iter()
    .all(|command| !client.run(command).is_error())
}

#[test]
fn filters_that_expire_are_evicted_only_once_that_is_allowed_and_the_others_never() {
    for policy in ["allkeys-lru", "allkeys-random", "volatile-lfu", "volatile-ttl"] {
        let mut server = server_under(policy);
        let mut client = server.connect();
        client.run("BF.ADD lasting:filter a");
        client.run("SETBIT lasting:bits 7 1");
        let users = items("user", 0..300);
        assert!(!users.iter().all(|user| create_pair(&mut client, user)), "{policy}");
        assert_eq!(client.info_number("evicted_keys"), 0, "{policy}");

        client.run("CONFIG SET evict-expiring-filters yes").assert_ok();
        assert!(
            items("later", 0..300).iter().all(|user| create_pair(&mut client, user)),
            "{policy}"
        );
        assert!(client.info_number("evicted_keys") > 500, "{policy}");
        assert_eq!(client.run("EXISTS lasting:filter lasting:bits"), "2", "{policy}");
        let keys = client.run("DBSIZE");
        server.crash_and_restart();
        assert_eq!(server.connect().run("DBSIZE"), keys, "{policy}");
    }
}

#[test]
fn the_filters_in_use_stay_and_a_dump_outlasts_their_use() {
    let server = server_under("allkeys-lfu");
    let mut client = server.connect();
    client.run("CONFIG SET evict-expiring-filters yes").assert_ok();
    assert!(["busy", "dumped"].iter().all(|user| create_pair(&mut client, user)));
    let iterator = client.run("BF.SCANDUMP filter:dumped 0").items()[0].int();
    for user in items("idle", 0..400) {
        client.run("BF.EXISTS filter:busy a");
        client.run("BF.EXISTS filter:dumped a");
        client.run("GETBIT bits:busy 0");
        assert!(create_pair(&mut client, &user));
    }
    assert!(client.info_number("evicted_keys") > 500);
    assert_eq!(client.run("EXISTS filter:busy bits:busy"), "2");
    assert!(!client.run(&format!("BF.SCANDUMP filter:dumped {iterator}")).is_error());
}

#[test]
fn a_filter_is_not_evicted_to_make_room_for_its_own_growth() {
    let server = server_under("allkeys-lru");
    let mut client = server.connect();
    client.run("CONFIG SET evict-expiring-filters yes").assert_ok();
    client.run("BF.RESERVE grows 0.01 1000000").assert_ok();
    client.run("EXPIRE grows 10000");
    client.run("BF.ADD grows a");
    cache(&mut client, &items("cached", 0..100), &[]);
    for command in ["BF.REBUILD grows BEGIN", "COPY grows copy", "BF.MERGE union grows"] {
        client.run(command).assert_error("OOM");
        assert_eq!(client.run("BF.EXISTS grows a"), "1", "{command}");
    }
}

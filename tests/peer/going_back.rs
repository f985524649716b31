//! Filters in RedisBloom's layout go back to the peer, and it refuses ours rather than misread them.

use tempfile::TempDir;

use crate::peer::{self, assert_assorted_filters_arrived, create_assorted_filters};
use crate::program::assert_contains;
use crate::redis_server::{Redis, run_all};
use crate::support::{Server, items, wait_until};

const NATIVE: [(&str, &str); 4] = [
    ("BF.RESERVE native 0.01 100", "BF.MADD native"),
    ("BF.RESERVE native 0.01 100 COUNTING", "BF.MADD native"),
    ("BF.RESERVE native 0.01 100 WINDOW 3600", "BF.MADD native"),
    ("CF.RESERVE native 100", "CF.INSERT native ITEMS"),
];

fn filled_server() -> Server {
    let server = Server::start(&["--filter-layout", "redis"]);
    create_assorted_filters(&mut server.connect());
    server.connect().run("BF.READY grown").assert_ok();
    server
}

fn peer_from_snapshot_of(server: &Server) -> Result<Redis, String> {
    server.connect().run("SAVE").assert_ok();
    let dir = TempDir::new().unwrap();
    std::fs::copy(server.dir().join("bloomgate.rdb"), dir.path().join("dump.rdb")).unwrap();
    peer::try_start_in(dir, &[])
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn filters_go_back_through_scandump() {
    let (server, peer) = (filled_server(), peer::start(&[]));
    peer::copy_in_chunks(&mut server.connect(), &mut peer.connect());
    assert_assorted_filters_arrived(&mut peer.connect(), &mut server.connect());
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn filters_go_back_through_dump() {
    let (server, peer) = (filled_server(), peer::start(&[]));
    peer::copy_by_dump(&mut server.connect(), &mut peer.connect());
    assert_assorted_filters_arrived(&mut peer.connect(), &mut server.connect());
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn filters_and_strings_go_back_in_our_snapshot() {
    let server = filled_server();
    run_all(&mut server.connect(), &["SELECT 4", "SET name alder"]);
    let peer = peer_from_snapshot_of(&server).unwrap();
    let mut theirs = peer.connect();
    assert_assorted_filters_arrived(&mut theirs, &mut server.connect());
    assert_eq!(theirs.run("PEXPIRETIME grown"), "99999999999999");
    theirs.run("SELECT 4").assert_ok();
    assert_eq!(theirs.run("GET name"), r#""alder""#);
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn the_peer_refuses_a_native_filter_by_every_route() {
    let (server, peer) = (Server::start(&[]), peer::start(&[]));
    let (mut ours, mut theirs) = (server.connect(), peer.connect());
    for (reserve, add) in NATIVE {
        run_all(&mut ours, &["FLUSHALL", reserve]);
        ours.run_with(add, &items("item", 0..300));

        let family = &reserve[..2];
        for chunk in ours.scandump(family, "native") {
            assert!(theirs.loadchunk(family, "native", &chunk).is_error(), "{reserve}");
        }
        let payload = ours.run("DUMP native");
        assert!(theirs.run_with("RESTORE native 0", &[payload.bytes()]).is_error(), "{reserve}");
        assert_eq!(theirs.run("DBSIZE"), "0", "{reserve}");
        let log = peer_from_snapshot_of(&server).err().expect(reserve);
        assert_contains(&log, "no matching module type");
    }
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn the_peer_cannot_follow_us_and_keeps_its_data() {
    let (server, peer) = (filled_server(), peer::start(&[]));
    let mut theirs = peer.connect();
    run_all(&mut theirs, &["SET name alder", &format!("REPLICAOF 127.0.0.1 {}", server.port)]);
    let mut ours = server.connect();
    wait_until("it is refused", || ours.info().contains_key("errorstat_NOMASTERLINK"));
    assert_eq!(theirs.info()["master_link_status"], "down");
    assert_eq!(theirs.run("KEYS *"), r#"["name"]"#);
}

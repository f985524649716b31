//! The peer's filters arrive by each route that needs no replication.

use crate::peer::{self, assert_assorted_filters_arrived, create_assorted_filters};
use crate::redis_server::Redis;
use crate::support::Server;

fn filled_peer() -> Redis {
    let peer = peer::start(&[]);
    create_assorted_filters(&mut peer.connect());
    peer
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn filters_arrive_through_scandump() {
    let (peer, server) = (filled_peer(), Server::start(&[]));
    peer::copy_in_chunks(&mut peer.connect(), &mut server.connect());
    assert_assorted_filters_arrived(&mut peer.connect(), &mut server.connect());
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn filters_arrive_through_migrate() {
    let (peer, server) = (filled_peer(), Server::start(&[]));
    let (mut theirs, mut ours) = (peer.connect(), server.connect());
    let keys = peer::keys(&mut theirs);
    theirs
        .run_with(&format!("MIGRATE 127.0.0.1 {}  0 60000 COPY KEYS", server.port), &keys)
        .assert_ok();
    assert_assorted_filters_arrived(&mut theirs, &mut ours);
    assert!(ours.run("TTL grown").int() > 0);
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn filters_arrive_in_a_snapshot() {
    let (peer, mut server) = (filled_peer(), Server::new(&[]));
    peer.connect().run("SAVE").assert_ok();
    std::fs::copy(peer.snapshot_path(), server.dir().join("dump.rdb")).unwrap();
    server.run();
    assert_assorted_filters_arrived(&mut peer.connect(), &mut server.connect());
}

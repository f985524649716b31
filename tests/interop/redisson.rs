//! A guard that Redisson keeps in a bitmap, moved from a live Redis.

use crate::clients::{assert_passes, java};
use crate::redis_server::{Redis, wait_for_follower, wait_for_link};
use crate::support::{encode, items};

#[track_caller]
fn redisson(port: u16, action: &str, users: std::ops::Range<usize>) {
    let url = format!("redis://127.0.0.1:{port}");
    let [first, end] = [users.start, users.end].map(|number| number.to_string());
    assert_passes(java("RedissonCheck").args([&url, action, &first, &end]));
}

#[test]
#[ignore = "needs redis-server, java and INTEROP_CLASSPATH"]
fn a_filter_moves_from_a_live_redis_and_survives_a_kill_and_a_full_cache() {
    let redis = Redis::start(&[]);
    redisson(redis.port, "fill", 0..10_000);
    let mut server = redis.follower(&["--maxmemory", "16mb", "--maxmemory-policy", "allkeys-lru"]);
    wait_for_link(&mut server.connect());
    redisson(redis.port, "fill", 10_000..15_000);
    wait_for_follower(&mut redis.connect(), &mut server.connect());
    server.connect().run("REPLICAOF NO ONE").assert_ok();
    drop(redis);
    redisson(server.port, "fill", 15_000..20_000);

    server.crash_and_restart();
    let mut client = server.connect();
    let page = "x".repeat(4000);
    for keys in items("page", 0..40_000).chunks(100) {
        let mut requests = Vec::new();
        keys.iter().for_each(|key| encode(&mut requests, &["SET", key, &page]));
        client.write(&requests).unwrap();
        keys.iter().for_each(|_| client.receive().unwrap().assert_ok());
    }
    assert!(client.info_number("evicted_keys") > 30_000);
    redisson(server.port, "check", 0..20_000);
}

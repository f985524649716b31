//! Hashes and sets get the peer's replies, come in from it by every way, and go back.

use fastrand::Rng;

use crate::peer::{self, number_from_environment};
use crate::redis_server::{Redis, run_all, wait_for_follower, wait_for_link};
use crate::support::{Connection, Reply, Server};

/// `H` and `S` are keys, mostly of that type. `w` is a word, `n` a number, `ww` some pairs of words.
#[rustfmt::skip]
const TEMPLATES: &[&str] = &[
    "HSET H ww", "HSET H ww", "HMSET H ww", "HSETNX H w w", "HGET H w", "HMGET H ww", "HDEL H ww",
    "HEXISTS H w", "HSTRLEN H w", "HLEN H", "HGETALL H", "HKEYS H", "HVALS H", "HINCRBY H w n",
    "HINCRBYFLOAT H sum 0.5", "HGETDEL H FIELDS 2 w w", "HGETEX H PERSIST FIELDS 2 w w",
    "HSETEX H FNX FIELDS 2 w w w w", "HSETEX H FXX KEEPTTL FIELDS 1 w w", "HRANDFIELD H 9999",
    "SADD S ww", "SADD S ww", "SADD S n n n", "SREM S ww", "SISMEMBER S w", "SMISMEMBER S ww", "SCARD S",
    "SMEMBERS S", "SMOVE S S w", "SUNION S S", "SINTER S S", "SDIFF S S S", "SUNIONSTORE S S S",
    "SINTERSTORE S S S", "SDIFFSTORE S S S", "SINTERCARD 2 S S LIMIT n", "SRANDMEMBER S 9999",
    "COPY H H REPLACE", "RENAME S S", "DEL H S", "TYPE H",
];
const UNORDERED: [&str; 8] =
    ["HKEYS", "HVALS", "HRANDFIELD", "SMEMBERS", "SUNION", "SINTER", "SDIFF", "SRANDMEMBER"];

fn word(rng: &mut Rng) -> String {
    match rng.i64(-600..600) {
        number if number % 2 == 0 => number.pow(5).to_string(),
        number if number % 100 == 1 => format!("{number:-<700}"),
        number => format!("w{number}"),
    }
}

fn random_command(rng: &mut Rng) -> String {
    let fill = |part: &str, rng: &mut Rng| match part {
        "H" | "S" if rng.u8(..40) == 0 => "either".into(),
        "H" | "S" => format!("{part}{}", rng.u8(..4)),
        "w" => word(rng),
        "n" => rng.i32(-5..100).to_string(),
        "ww" => {
            let pairs = if rng.u8(..8) == 0 { 700 } else { rng.usize(1..10) };
            Vec::from_iter((0..2 * pairs).map(|_| word(rng))).join(" ")
        }
        other => other.into(),
    };
    let template = TEMPLATES[rng.usize(..TEMPLATES.len())];
    Vec::from_iter(template.split(' ').map(|part| fill(part, rng))).join(" ")
}

/// The reply, sorted where its order is each server's own.
fn comparable(connection: &mut Connection, command: &str) -> Reply {
    let name = command.split(' ').next().unwrap();
    match connection.run(command) {
        Reply::Group(marker, items) if name == "HGETALL" || UNORDERED.contains(&name) => {
            let mut records: Vec<_> = items.chunks(if name == "HGETALL" { 2 } else { 1 }).collect();
            records.sort_by_key(|record| record[0].bytes());
            Reply::Group(marker, records.concat())
        }
        reply => reply,
    }
}

#[track_caller]
fn assert_same(theirs: &mut Connection, ours: &mut Connection) {
    let keys = peer::keys(theirs);
    assert!(keys.len() > 2);
    assert_eq!(peer::keys(ours), keys);
    for command in keys.iter().flat_map(|key| [format!("HGETALL {key}"), format!("SMEMBERS {key}")])
    {
        assert!(comparable(ours, &command) == comparable(theirs, &command), "{command}");
    }
}

/// Leaves collections of each encoding, among others.
fn fill(connection: &mut Connection, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    for _ in 0..1500 {
        connection.run(&random_command(&mut rng));
        connection.run(&format!("SPOP S{} {}", rng.u8(..40), rng.u8(..30)));
    }
    run_all(connection, &["SADD integers 1 70000", "SADD few a 1", "HSET small a 1"]);
    connection.run_with("HSET large", &Vec::from_iter((0..4000).map(|_| word(&mut rng))));
    connection.run_with("SADD many", &Vec::from_iter((0..4000).map(|_| word(&mut rng))));
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn random_commands_get_the_peers_replies() {
    let peer = peer::start(&[]);
    let server = Server::start(&[]);
    let mut theirs = peer.connect();
    let mut ours = server.connect();
    for seed in 0..number_from_environment("BLOOMGATE_SEEDS", 20) {
        for connection in [&mut theirs, &mut ours] {
            run_all(connection, &[&format!("HELLO {}", 2 + seed % 2), "FLUSHALL"]);
        }
        let mut rng = Rng::with_seed(seed);
        for step in 0..2000 {
            let command = random_command(&mut rng);
            let expected = comparable(&mut theirs, &command);
            assert_eq!(
                comparable(&mut ours, &command),
                expected,
                "seed {seed}, step {step}: {command:.80}"
            );
        }
    }
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn they_arrive_by_a_full_sync_and_the_stream() {
    let peer = peer::start(&[]);
    fill(&mut peer.connect(), 1);
    let follower = peer.follower(&[]);
    wait_for_link(&mut follower.connect());
    assert_same(&mut peer.connect(), &mut follower.connect());
    fill(&mut peer.connect(), 2);
    wait_for_follower(&mut peer.connect(), &mut follower.connect());
    assert_same(&mut peer.connect(), &mut follower.connect());
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn a_hash_whose_field_gets_an_expiry_is_left_out_if_it_may_be() {
    let peer = peer::start(&[]);
    let follower = peer.follower(&["--skip-unsupported-keys", "yes"]);
    wait_for_link(&mut follower.connect());
    #[rustfmt::skip]
    run_all(&mut peer.connect(), &[
        "HSET a f 1", "HEXPIRE a 5000 FIELDS 1 f", "HSET b f 1", "HSETEX b EX 5000 FIELDS 1 g 1", "HSET kept f 1",
    ]);
    wait_for_follower(&mut peer.connect(), &mut follower.connect());
    assert_eq!(follower.connect().run("KEYS *"), r#"["kept"]"#);
}

fn copy_by_dump(source: &mut Connection, target: &mut Connection) {
    for key in peer::keys(source) {
        let payload = source.run(&format!("DUMP {key}"));
        target.run_with(&format!("RESTORE {key} 0"), &[payload.bytes()]).assert_ok();
    }
}

fn peer_loading_snapshot_of(server: &Server) -> Redis {
    server.connect().run("SAVE").assert_ok();
    let dir = tempfile::tempdir().unwrap();
    std::fs::copy(server.dir().join("bloomgate.rdb"), dir.path().join("dump.rdb")).unwrap();
    peer::try_start_in(dir, &[]).unwrap()
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn they_come_and_go_back_in_snapshots_and_payloads() {
    let first = peer::start(&[]);
    fill(&mut first.connect(), 3);
    first.connect().run("SAVE").assert_ok();
    let mut server = Server::new(&[]);
    std::fs::copy(first.snapshot_path(), server.dir().join("dump.rdb")).unwrap();
    server.run();
    assert_same(&mut first.connect(), &mut server.connect());

    let second = peer_loading_snapshot_of(&server);
    server.connect().run("FLUSHALL").assert_ok();
    copy_by_dump(&mut second.connect(), &mut server.connect());
    second.connect().run("FLUSHALL").assert_ok();
    copy_by_dump(&mut server.connect(), &mut second.connect());
    assert_same(&mut first.connect(), &mut second.connect());
}

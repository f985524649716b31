//! Random bit commands get the peer's replies, and bitmaps move in and back.

use fastrand::Rng;
use tempfile::TempDir;

use crate::peer::{self, number_from_environment};
use crate::redis_server::{run_all, wait_for_follower, wait_for_link};
use crate::support::{Connection, Server};

const KEYS: [&str; 3] = ["a", "b", "c"];

fn pick(rng: &mut Rng, words: &str) -> String {
    rng.choice(words.split(' ').collect::<Vec<_>>()).unwrap().into()
}

fn offset(rng: &mut Rng) -> String {
    match rng.u8(..40) {
        0 => pick(rng, "-1 x 01 #1 4294967296"),
        // Where two pages meet.
        1 => rng.u32(524_200..524_400).to_string(),
        _ => rng.u32(..200).to_string(),
    }
}

fn range(rng: &mut Rng) -> String {
    let words =
        [rng.i32(-40..40).to_string(), rng.i32(-40..40).to_string(), pick(rng, "bit BYTE x")];
    words[..rng.usize(..4)].iter().flat_map(|word| [" ", word]).collect()
}

fn field(rng: &mut Rng) -> String {
    let place = format!("{}{} {}", pick(rng, "i u"), rng.u8(..66), offset(rng));
    let value = match rng.u8(..4) {
        0 => i64::MIN + rng.i64(0..200),
        _ => rng.i64(..) >> rng.u8(..64),
    };
    match rng.u8(..4) {
        0 => format!(" GET {place}"),
        1 => format!(" set {place} {value}"),
        2 => format!(" INCRBY {place} {value}"),
        _ => format!(" OVERFLOW {}", pick(rng, "wrap SAT FAIL")),
    }
}

fn command(rng: &mut Rng) -> String {
    let key = rng.choice(KEYS).unwrap();
    match rng.u8(..12) {
        0..2 => format!("SETBIT {key} {} {}", offset(rng), pick(rng, "0 1 1 2")),
        2 => format!("GETBIT {key} {}", offset(rng)),
        3 => format!("BITCOUNT {key}{}", range(rng)),
        4 => format!("BITPOS {key} {}{}", rng.u8(..2), range(rng)),
        5 => {
            let operator = pick(rng, "AND or XOR NOT DIFF diff1 ANDOR ONE");
            let sources = Vec::from_iter((0..rng.u8(1..4)).map(|_| pick(rng, "a b c missing")));
            format!("BITOP {operator} {key} {}", sources.join(" "))
        }
        6..9 => {
            let name = pick(rng, "BITFIELD BITFIELD BITFIELD_RO");
            format!("{name} {key}{}", String::from_iter((0..rng.u8(..4)).map(|_| field(rng))))
        }
        9 => format!("{} {key} {}", pick(rng, "SET APPEND"), rng.u32(..)),
        10 => format!("GETRANGE {key} {} {}", rng.i32(-40..40), rng.i32(-40..40)),
        _ => format!("{} {key}", pick(rng, "DEL STRLEN GET")),
    }
}

#[track_caller]
fn assert_same_strings(theirs: &mut Connection, ours: &mut Connection) {
    assert!(theirs.run_with("MGET", &KEYS) == ours.run_with("MGET", &KEYS));
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn random_bit_commands_get_the_peers_replies_and_reach_its_follower() {
    let peer = peer::start(&[]);
    let server = Server::start(&["--appendfsync", "no"]);
    let follower = peer.follower(&[]);
    wait_for_link(&mut follower.connect());
    let mut theirs = peer.connect();
    let mut ours = server.connect();
    for seed in 0..number_from_environment("BLOOMGATE_SEEDS", 20) {
        for connection in [&mut theirs, &mut ours] {
            run_all(connection, &[&format!("HELLO {}", 2 + seed % 2)]);
        }
        let mut rng = Rng::with_seed(seed);
        for command in (0..500).map(|_| command(&mut rng)) {
            assert_eq!(ours.run(&command), theirs.run(&command), "seed {seed}: {command}");
        }
        assert_same_strings(&mut theirs, &mut ours);
        wait_for_follower(&mut peer.connect(), &mut follower.connect());
        assert_same_strings(&mut peer.connect(), &mut follower.connect());
    }
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn bitmaps_move_in_by_payload_and_go_back_by_payload_and_snapshot() {
    let peer = peer::start(&[]);
    let server = Server::start(&[]);
    let mut theirs = peer.connect();
    let mut ours = server.connect();
    run_all(&mut theirs, &["SETBIT a 3 1", "SETBIT a 2000000 1"]);
    ours.run_with("RESTORE a 0", &[theirs.run("DUMP a").bytes()]).assert_ok();
    run_all(&mut ours, &["BITOP NOT b a"]);
    theirs.run_with("RESTORE b 0", &[ours.run("DUMP b").bytes()]).assert_ok();
    assert_same_strings(&mut theirs, &mut ours);

    ours.run("SAVE").assert_ok();
    let dir = TempDir::new().unwrap();
    std::fs::copy(server.dir().join("bloomgate.rdb"), dir.path().join("dump.rdb")).unwrap();
    let loaded = peer::try_start_in(dir, &[]).unwrap();
    assert_same_strings(&mut loaded.connect(), &mut ours);
}

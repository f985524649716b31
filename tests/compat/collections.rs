//! Each of Redis's encodings of hashes and sets, from `fixtures/collections/`.

use std::collections::BTreeSet;

use bloomgate::internals::persist::rdb::{Payload, crc64};

use crate::support::{Reply, Server, repository_path};

/// At the edges of each width that an encoding has.
#[rustfmt::skip]
const NUMBERS: [i64; 18] = [
    0, 12, 13, 127, 128, -1, -128, 4095, -4096, 4096, 32_767, -32_768, 8_388_607, -8_388_608,
    2_147_483_647, -2_147_483_648, i64::MAX, i64::MIN,
];
const HASHES: [&str; 3] = ["hash-plain", "hash-listpack", "hash-ziplist"];
const SETS: [&str; 2] = ["set-plain", "set-listpack"];

/// The sets' members. The hashes map each to the one as far from the other end.
fn texts() -> Vec<String> {
    let numbers = NUMBERS.iter().map(i64::to_string);
    let long = [63, 64, 126, 4095, 4096, 16_378, 16_384].map(|len| "x".repeat(len));
    numbers.chain(["".into(), "007".into()]).chain(long).collect()
}

fn payload(name: &str) -> Vec<u8> {
    std::fs::read(repository_path(&format!("tests/compat/fixtures/collections/{name}.dump")))
        .unwrap()
}

#[test]
fn every_encoding_is_restored_and_survives_a_crash() {
    let mut server = Server::start(&[]);
    let intsets = [16, 32, 64].map(|bits| (format!("set-int{bits}"), bits));
    for name in HASHES.into_iter().chain(SETS).chain(intsets.iter().map(|(name, _)| &**name)) {
        server.connect().run_with(&format!("RESTORE {name} 0"), &[payload(name)]).assert_ok();
    }
    server.crash_and_restart();
    let mut client = server.connect();
    for name in HASHES {
        let values = client.run_with(&format!("HMGET {name}"), &texts());
        assert!(values.items().iter().map(Reply::text).rev().eq(texts()), "{name}");
        assert_eq!(client.run(&format!("HLEN {name}")).int(), texts().len() as i64);
    }
    let mut members = |name: &str| -> BTreeSet<String> {
        client.run(&format!("SMEMBERS {name}")).items().iter().map(Reply::text).collect()
    };
    for name in SETS {
        assert!(members(name) == texts().into_iter().collect(), "{name}");
    }
    for (name, bits) in intsets {
        let fitting = NUMBERS.iter().filter(|&number| matches!(number >> (bits - 1), 0 | -1));
        assert_eq!(members(&name), fitting.map(i64::to_string).collect());
    }
}

#[test]
fn a_hash_is_refused_only_while_a_field_of_it_expires() {
    let server = Server::start(&[]);
    let reply = server.connect().run_with("RESTORE h 0", &[payload("hash-expiring-field")]);
    reply.assert_error("hashes with expiring fields");
    server.connect().run_with("RESTORE h 0", &[payload("hash-persisted-field")]).assert_ok();
    assert_eq!(server.connect().run("HGETALL h"), r#"["a", "1"]"#);
}

/// Whether a payload with this body and a right checksum can be read.
fn is_accepted(body: &[u8]) -> bool {
    let mut payload = [body, &[9, 0]].concat();
    payload.extend(crc64(&payload).to_le_bytes());
    Payload::check(&payload).and_then(Payload::read).is_ok()
}

#[test]
fn a_damaged_payload_is_refused_or_read_but_never_panics() {
    assert!(is_accepted(b"\x02\x02\x01a\x01b"));
    assert!(!is_accepted(b"\x02\x02\x01a\x01a"), "a member twice");
    assert!(!is_accepted(b"\x02\x00"), "no members");
    assert!(!is_accepted(b"\x10\x09\x09\0\0\0\x01\0\x07\x01\xff"), "a field without a value");
    let mut rng = fastrand::Rng::with_seed(1);
    for name in HASHES.into_iter().chain(SETS).chain(["set-int32"]) {
        let whole = payload(name);
        let body = &whole[..whole.len() - 10];
        assert!(is_accepted(body));
        for _ in 0..300 {
            assert!(!is_accepted(&body[..rng.usize(..body.len())]), "{name}");
            let mut damaged = body.to_vec();
            damaged[rng.usize(..body.len())] = rng.u8(..);
            is_accepted(&damaged);
        }
    }
}

//! `SCANDUMP`, `LOADCHUNK` and `RESTORE`.

use bloomgate::internals::persist::rdb::crc64;

use crate::KINDS;
use crate::support::{Server, items, wait_until};

fn with_checksum_mended(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.truncate(bytes.len() - 8);
    bytes.extend(crc64(&bytes).to_le_bytes());
    bytes
}

#[test]
fn a_half_loaded_filter_says_maybe_and_refuses_the_rest_also_after_restarts() {
    let (mut server, users, strangers) =
        (Server::start(&[]), items("user", 0..2000), items("stranger", 0..200));
    for kind @ crate::Kind { key, family, .. } in &KINDS {
        let mut client = server.connect();
        kind.create(&mut client, 100, &users);
        let mut chunks = client.scandump(family, key);
        assert!(chunks.len() > 3 && chunks.iter().all(|(iterator, _)| *iterator < 1 << 53));
        let held_back = chunks.remove(2);
        chunks.iter().for_each(|chunk| client.loadchunk(family, "half", chunk).assert_ok());
        for restart in [|_: &mut Server| {}, Server::crash_and_restart, Server::restart] {
            restart(&mut server);
            client = server.connect();
            assert_eq!(client.count(&kind.check("half"), &strangers), 200, "{key}");
            for command in [
                &format!("{family}.ADD half a"),
                &format!("{family}.DEL half a"),
                &format!("{family}.SCANDUMP half 0"),
                "DUMP half",
                "BF.READY half",
                "COPY half other",
            ] {
                client.run(command).assert_error("half-loaded");
            }
        }
        client.loadchunk(family, "half", &held_back).assert_ok();
        assert_eq!(client.run("DUMP half"), client.run(&format!("DUMP {key}")), "{key}");
        client.run("DEL half");
    }
}

#[test]
fn a_dump_of_a_live_filter_holds_all_that_it_began_with_or_fails() {
    let (server, users) = (Server::start(&[]), items("user", 0..2000));
    let mut client = server.connect();
    for kind @ crate::Kind { key, family, .. } in &KINDS {
        kind.create(&mut client, 100, &users);
        let (mut iterator, copy) = (0, format!("copy:{key}"));
        let completed = (0..).find_map(|round| {
            let reply = client.run(&format!("{family}.SCANDUMP {key} {iterator}"));
            if reply.is_error() || reply.items()[0] == "0" {
                return Some(!reply.is_error());
            }
            iterator = reply.items()[0].int();
            client.count(
                &kind.add(key),
                &items(&format!("later{round}"), 0..if round < 2 { 5000 } else { 1 }),
            );
            client
                .loadchunk(family, &copy, &(iterator, reply.items()[1].bytes().into()))
                .is_error()
                .then_some(false)
        });
        assert!(
            completed == Some(true) || *key != "bloom",
            "a plain filter's dump follows its growth"
        );
        kind.assert_holds(&mut client, &copy, &users);

        let begun = client.run(&format!("{family}.SCANDUMP {key} 0")).items()[0].int();
        client.run(&format!("BF.CLEAR {key}")).assert_ok();
        client.run(&format!("{family}.SCANDUMP {key} {begun}")).assert_error("start again");
    }
}

#[test]
fn a_chunk_that_is_damaged_foreign_or_late_is_refused() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.run("BF.MADD a x y");
    client.run("BF.MADD b z");
    let (of_a, of_b) = (client.scandump("BF", "a"), client.scandump("BF", "b"));
    for (iterator, bytes) in &of_a {
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 0x10;
            assert!(client.loadchunk("BF", "copy", &(*iterator, damaged)).is_error(), "byte {at}");
        }
        client.loadchunk("BF", "copy", &of_b[1]).assert_error(if *bytes == of_a[0].1 {
            "not found"
        } else {
            "another dump"
        });
        client.loadchunk("BF", "copy", &(*iterator, bytes.clone())).assert_ok();
    }
    client.loadchunk("BF", "copy", &of_a[1]).assert_error("already whole");
    client.loadchunk("CF", "other", &of_a[0]).assert_error("WRONGTYPE");

    client.run("BF.INSERT theirs LAYOUT redis ITEMS x");
    let (iterator, bytes) = client.scandump("BF", "theirs").remove(1);
    client
        .loadchunk("BF", "theirs", &(iterator, vec![0; bytes.len()]))
        .assert_error("already whole");
    assert_eq!(client.run("BF.EXISTS theirs x"), "1");
}

#[test]
fn absurd_fields_under_a_valid_checksum_never_hurt_the_server_or_its_restart() {
    let (mut server, mut rng) =
        (Server::start(&["--maxmemory", "64mb"]), fastrand::Rng::with_seed(1));
    let (mut client, mut refused) = (server.connect(), 0);
    for kind @ crate::Kind { key, family, .. } in &KINDS {
        kind.create(&mut client, 8, &items("user", 0..30));
        let (payload, header) = (
            client.run(&format!("DUMP {key}")).bytes().to_vec(),
            client.scandump(family, key).remove(0),
        );
        for round in 0..600 {
            let (is_payload, name) = (round % 2 == 0, format!("{key}:{}", round % 40));
            let mut bytes = if is_payload { payload.clone() } else { header.1.clone() };
            let (at, len, byte) = (
                rng.usize(..bytes.len().min(200)),
                rng.usize(1..9),
                [0, 0x7f, 0xff, rng.u8(..)][rng.usize(..4)],
            );
            bytes.iter_mut().skip(at).take(len).for_each(|old| *old = byte);
            client.run(&format!("DEL {name}"));
            let reply = match is_payload {
                true => {
                    client.run_with(&format!("RESTORE {name} 0"), &[with_checksum_mended(bytes)])
                }
                false if key.starts_with("redis") => {
                    client.loadchunk(family, &name, &(header.0, bytes))
                }
                false => client.loadchunk(family, &name, &(header.0, with_checksum_mended(bytes))),
            };
            refused += usize::from(reply.is_error());
            assert_eq!(client.run(&format!("EXISTS {name}")) == "0", reply.is_error());
            client.run_with(&kind.add(&name), &items("more", 0..40));
            [".DEL {} user:1", ".INFO {}", ".DEBUG {}", ".COMPACT {}"].into_iter().for_each(
                |command| drop(client.run(&format!("{family}{}", command.replace("{}", &name)))),
            );
            client.run(&format!("BF.STATS {name}"));
        }
    }
    assert!(refused > 1500, "{refused}");
    let keys = client.run("DBSIZE");
    for restart in [Server::crash_and_restart, Server::restart] {
        restart(&mut server);
        assert_eq!(server.connect().run("DBSIZE"), keys);
    }
}

#[test]
fn another_clients_dump_does_not_revive_one_that_was_spoiled() {
    let server = Server::start(&[]);
    let (mut first, mut second) = (server.connect(), server.connect());
    first.run("CF.INSERT c LAYOUT redis ITEMS a b");
    first.run("CF.SCANDUMP c 0");
    second.run("CF.DEL c a");
    assert_eq!(second.scandump("CF", "c").len(), 2);
    first.run("CF.SCANDUMP c 1").assert_error("start again");
}

#[test]
fn a_window_forgets_nothing_until_it_is_wholly_loaded() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.run("BF.INSERT w WINDOW 0.5 ITEMS a");
    let chunks = client.scandump("BF", "w");
    client.loadchunk("BF", "copy", &chunks[0]).assert_ok();
    client.run("SET marker v PX 800");
    wait_until("the window has passed", || client.run("DBSIZE") == "2");
    chunks[1..].iter().for_each(|chunk| client.loadchunk("BF", "copy", chunk).assert_ok());
    wait_until("the copy has forgotten too", || client.run("BF.CARD copy") == "0");
}

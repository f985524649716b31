//! Loads what Redis wrote, and holds each value to `fixtures/manifest.json`.

use std::fs;

use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use crate::support::{Connection, Reply, Server, repository_path};
use crate::transcripts::{Pattern, split_command};

fn fixture(name: &str) -> Vec<u8> {
    fs::read(repository_path("tests/compat/fixtures").join(name)).unwrap()
}

fn manifest() -> Json {
    serde_json::from_slice(&fixture("manifest.json")).unwrap()
}

fn files<'a>(manifest: &'a Json, ending: &'a str) -> impl Iterator<Item = (&'a String, &'a Json)> {
    manifest["files"].as_object().unwrap().iter().filter(move |(name, _)| name.ends_with(ending))
}

fn list(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}

fn is_supported(value: &Json) -> bool {
    !["list", "zset", "stream"].contains(&value["type"].as_str().unwrap())
}

/// The numbers of the range's items for which `command` answers `answer`.
fn numbers_answering(
    client: &mut Connection,
    command: &str,
    range: &Json,
    answer: i64,
) -> Vec<Json> {
    let (first, last) = (range["first"].as_u64().unwrap(), range["last"].as_u64().unwrap());
    let numbers: Vec<_> =
        (first..=last).step_by(range["step"].as_u64().unwrap_or(1) as usize).collect();
    let items: Vec<_> = numbers
        .iter()
        .map(|number| range["format"].as_str().unwrap().replace("%d", &number.to_string()))
        .collect();
    numbers
        .into_iter()
        .zip(client.for_each(command, &items))
        .filter(|(_, reply)| reply.int() == answer)
        .map(|(number, _)| number.into())
        .collect()
}

fn check_description(client: &mut Connection, family: &str, key: &str, expected: &Json) {
    let info = client.run(&format!("{family}.INFO {key}"));
    for (name, value) in expected["info"].as_object().unwrap() {
        assert_eq!(
            *info.field(name),
            value.as_i64().map_or(Reply::Nil, Reply::Int),
            "{key}: {name}"
        );
    }
    if let Some(hash) = expected["scandump"]["sha256"].as_str() {
        let (iterators, chunks): (Vec<_>, Vec<_>) =
            client.scandump(family, key).into_iter().unzip();
        assert_eq!(Json::from(iterators), expected["scandump"]["iterators"], "{key}");
        assert_eq!(
            Sha256::digest(chunks.concat())
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect::<String>(),
            hash,
            "{key}"
        );
    }
}

fn check_value(client: &mut Connection, key: &str, value: &Json) {
    assert_eq!(client.run(&format!("TYPE {key}")).text(), value["type"], "{key}");
    let family = match value["type"].as_str().unwrap() {
        "MBbloom--" => "BF",
        "MBbloomCF" => "CF",
        "hash" | "set" | "CMSk-TYPE" | "TopK-TYPE" | "TDIS-TYPE" => {
            return check_replies(client, key, value);
        }
        _ => return check_string(client, key, value),
    };
    let exists = format!("{family}.EXISTS {key}");
    check_description(client, family, key, value);
    for range in list(&value["present"]) {
        assert_eq!(numbers_answering(client, &exists, range, 0), [] as [Json; 0], "{key}");
    }
    for range in list(&value["absent"]) {
        assert_eq!(
            numbers_answering(client, &exists, range, 1),
            list(&range["answered_1"]),
            "{key}"
        );
    }
    for (item, count) in value["counts"].as_object().into_iter().flatten() {
        assert_eq!(client.run(&format!("CF.COUNT {key} {item}")).int(), *count, "{key}: {item}");
    }
    let afterwards = &value["afterwards"];
    if let Some(command) = afterwards["command"].as_str() {
        let command = command.replace("KEY ITEM", key);
        assert_eq!(
            numbers_answering(client, &command, &afterwards["for_each"], 0),
            list(&afterwards["answered_0"]),
            "{key}"
        );
        check_description(client, family, key, afterwards);
    }
}

fn check_replies(client: &mut Connection, key: &str, value: &Json) {
    for (command, expected) in value["replies"].as_object().unwrap() {
        let reply = client.call(&split_command(&command.replace("KEY", key)));
        assert!(
            Pattern::parse(&mut expected.as_str().unwrap()).matches(&reply),
            "{key}: {command} gave {reply:?}"
        );
    }
}

fn check_string(client: &mut Connection, key: &str, value: &Json) {
    let bytes = client.run(&format!("GET {key}")).bytes().to_vec();
    // Bloomgate has no bit commands, so their answers are worked out from the string.
    let ones: Vec<_> = (0..bytes.len() * 8)
        .filter(|bit| bytes[bit / 8] & 0x80 >> (bit % 8) != 0)
        .map(|bit| bit as i64)
        .collect();
    for (command, expected) in value["replies"].as_object().unwrap() {
        let reply = match command.as_str() {
            "BITCOUNT KEY" => Reply::Int(ones.len() as i64),
            "BITPOS KEY 1" => Reply::Int(ones[0]),
            "BITPOS KEY 1 1" => Reply::Int(*ones.iter().find(|bit| **bit >= 8).unwrap()),
            _ => client.call(&split_command(&command.replace("KEY", key))),
        };
        assert!(
            Pattern::parse(&mut expected.as_str().unwrap()).matches(&reply),
            "{key}: {command} gave {reply:?}"
        );
    }
}

#[test]
fn chunk_sequences_load_and_survive_a_crash() {
    let (manifest, mut server) = (manifest(), Server::start(&[]));
    let mut client = server.connect();
    for (name, _) in files(&manifest, ".resp") {
        client.write(&[&fixture(name), &b"PING\r\n"[..]].concat()).unwrap();
        let replies = std::iter::repeat_with(|| client.receive().unwrap());
        replies.take_while(|reply| *reply != "+PONG").for_each(|reply| reply.assert_ok());
    }
    server.crash_and_restart();
    assert_eq!(server.connect().run("DBSIZE"), "7");
    for (_, file) in files(&manifest, ".resp") {
        check_value(
            &mut server.connect(),
            file["key"].as_str().unwrap(),
            &manifest["values"][file["value"].as_str().unwrap()],
        );
    }
}

#[test]
fn payloads_are_restored_and_dumped_again() {
    let (manifest, server) = (manifest(), Server::start(&[]));
    let mut client = server.connect();
    for (name, file) in files(&manifest, ".dump") {
        let (value, restored) = (
            &manifest["values"][file["value"].as_str().unwrap()],
            client.run_with(&format!("RESTORE {name} 0"), &[fixture(name)]),
        );
        restored.assert_ok();
        let payload = client.run(&format!("DUMP {name}"));
        client.run_with(&format!("RESTORE again:{name} 0"), &[payload.bytes()]).assert_ok();
        check_value(&mut client, name, value);
        check_value(&mut client, &format!("again:{name}"), value);
    }
    assert_eq!(client.run("DBSIZE"), "22");
}

#[test]
fn filters_built_here_in_the_redis_layout_have_the_bits_that_redis_built() {
    let (manifest, server) = (manifest(), Server::start(&["--filter-layout", "redis"]));
    let mut client = server.connect();
    for (key, value) in manifest["values"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, value)| value["info"].is_object())
    {
        for step in list(&value["made_by"]) {
            match step.as_str() {
                Some(command) => client.run(&command.replace("KEY", key)).assert_ok(),
                None => drop(numbers_answering(
                    &mut client,
                    &step["command"].as_str().unwrap().replace("KEY ITEM", key),
                    &step["for_each"],
                    0,
                )),
            }
        }
        check_value(&mut client, key, value);
    }
    assert_eq!(client.run("DBSIZE"), "9");
}

fn with_redis_snapshot(name: &str, args: &[&str]) -> Server {
    let server = Server::new(args);
    fs::write(server.dir().join("dump.rdb"), fixture(name)).unwrap();
    server
}

#[test]
fn snapshots_are_imported_once_and_left_unchanged() {
    let manifest = manifest();
    for (name, file) in files(&manifest, ".rdb") {
        let mut server = with_redis_snapshot(name, &["--skip-unsupported-keys", "yes"]);
        server.run();
        let imported = server.connect().info();
        server.crash_and_restart();
        assert!(!server.log().contains("imported"), "{}", server.log());
        let (mut client, mut expected) = (server.connect(), 0);
        for entry in list(&file["keys"]) {
            let (key, value) = (
                entry["key"].as_str().unwrap(),
                &manifest["values"][entry["value"].as_str().unwrap()],
            );
            client.run(&format!("SELECT {}", entry["db"])).assert_ok();
            if is_supported(value) && entry["expired"].is_null() {
                assert_eq!(
                    client.run(&format!("PEXPIRETIME {key}")).int(),
                    entry["expires_at_ms"].as_i64().unwrap_or(-1),
                    "{key}"
                );
                check_value(&mut client, key, value);
                expected += 1;
            }
        }
        let keys_in = |(_, line): (_, &String)| {
            line.strip_prefix("keys=")?.split(',').next()?.parse::<usize>().ok()
        };
        assert_eq!(imported.iter().filter_map(keys_in).sum::<usize>(), expected, "{name}");
        assert_eq!(fs::read(server.dir().join("dump.rdb")).unwrap(), fixture(name));
    }
}

#[test]
fn types_that_we_lack_stop_the_import_and_are_counted() {
    let log = with_redis_snapshot("other-types.rdb", &[]).try_run().unwrap_err();
    assert!(
        log.contains("(1 list, 1 stream, 1 zset)") && log.contains("skip-unsupported-keys"),
        "{log}"
    );
}

#[test]
fn redis_append_only_files_stop_the_import_until_they_are_moved() {
    let mut server = with_redis_snapshot("filters-and-strings.rdb", &[]);
    let log_dir = server.dir().join("appendonlydir");
    fs::create_dir(&log_dir).unwrap();
    fs::write(log_dir.join("appendonly.aof.1.incr.aof"), "*1\r\n$4\r\nPING\r\n").unwrap();
    let log = server.try_run().unwrap_err();
    assert!(log.contains("appendonlydir") && log.contains("run SAVE in Redis"), "{log}");
    fs::rename(log_dir, server.scratch("moved")).unwrap();
    server.run();
    assert_eq!(server.connect().run("GET text:plain"), "\"hello, filter\"");
}

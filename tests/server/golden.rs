//! What a release stored must open in every later one. The directories in `tests/golden` never
//! change; a new version gets one of its own from [`write_golden_files`].

use std::fs;
use std::path::Path;

use crate::support::{Connection, Reply, Server, encode, items, repository_path};
use crate::{KINDS, contents, files};

const FAR_FUTURE: &str = "99999999999000";

const BITMAP_HISTORY: &str = "SELECT 5|SETBIT @:bits 9 1|SETBIT @:bits 600000 1|APPEND @:bits a\
    |SET @:read b|GETBIT @:read 0|BITOP XOR @:combined @:bits missing @:read";

fn assert_has_bitmaps(client: &mut Connection, half: &str) {
    client.run("SELECT 5").assert_ok();
    for (name, fields) in
        [("bits", "[64, 32865]"), ("read", "[25088, 0]"), ("combined", "[25152, 32865]")]
    {
        crate::bitmaps::assert_is_bitmap(client, &format!("{half}:{name}"));
        assert_eq!(
            client.run(&format!("BITFIELD_RO {half}:{name} GET u16 0 GET u16 600000")),
            fields
        );
    }
}

/// Makes every kind of change. The snapshot has the state halfway, and the log the rest.
fn make_history(client: &mut Connection) {
    let users = items("user", 0..300).join(" ");
    for half in ["saved", "logged"] {
        let mut run = |commands: &str| {
            let replies: Vec<_> = commands
                .split('|')
                .map(|command| client.run(&command.replace('@', half)))
                .collect();
            assert!(!replies.iter().any(|reply| reply.is_error()), "{commands}: {replies:?}");
            replies[0].clone()
        };
        run("SELECT 2|SET flushed v|FLUSHDB|SELECT 0|SET gone v|DEL gone");
        run(&format!("SET @:text start|APPEND @:text +more|SET @:expiring v PXAT {FAR_FUTURE}"));
        for kind @ crate::Kind { key, family, .. } in &KINDS {
            let (reserve, add) = (kind.reserve("new", 40), kind.add("new"));
            run(&format!("{reserve}|{add} early|BF.CLEAR new|{add} user:0 {users}"));
            if kind.can_delete {
                run(&format!("{add} doomed|{family}.DEL new doomed"));
            }
            run(&format!("BF.READY new|RENAME new @:{key}"));
        }
        run(&format!(
            "CF.COMPACT @:cuckoo|BF.MERGE @:merged @:bloom|PEXPIREAT @:merged {FAR_FUTURE}"
        ));
        run("COPY @:bloom @:spoiled|BF.REBUILD @:spoiled BEGIN|BF.REBUILD @:spoiled ABORT");
        run("BF.REBUILD @:spoiled BEGIN CAPACITY 1 NONSCALING|BF.MADD @:spoiled one two");
        let token = run("BF.REBUILD @:rebuilt BEGIN ERROR 1e-9").int();
        run(&format!("BF.REBUILD @:rebuilt ADD {token} source|BF.ADD @:rebuilt live"));
        run(&format!("BF.REBUILD @:rebuilt COMMIT {token}"));
        // Version 2 adds these, in a database of their own.
        run(&format!("SELECT 4|BF.MADD @:{} {users}", "long".repeat(100)));
        run("BF.RESERVE @:refusing 0.001 2 NONSCALING|BF.MADD @:refusing one two three");
        run(&format!("BF.RESERVE @:churned 0.01 20 COUNTING|BF.MADD @:churned {users}"));
        (0..200).for_each(|number| drop(run(&format!("BF.DEL @:churned user:{number}"))));
        run(BITMAP_HISTORY);
        write_sketches(&mut run);
        run("SELECT 0");
        crate::collections::make_golden_history(client, half);
        let chunks = client.scandump("BF", &format!("{half}:bloom"));
        client.run("SELECT 3");
        chunks[..2].iter().for_each(|chunk| {
            client.loadchunk("BF", &format!("{half}:half-loaded"), chunk).assert_ok()
        });
        client.run("SELECT 0");
        if half == "saved" {
            client.run("SAVE").assert_ok();
        }
    }
}

fn write_sketches(run: &mut impl FnMut(&str) -> Reply) {
    let numbers = Vec::from_iter((1..=100).map(|number| number.to_string())).join(" ");
    run("SELECT 5|CMS.INITBYDIM @:counts 100 3|CMS.INCRBY @:counts alder 3 birch 1");
    run("CMS.MERGE @:counts 1 @:counts WEIGHTS 2|CMS.INCRBY @:counts alder 1");
    run(&format!(
        "TOPK.RESERVE @:top 2 50 3 0.9|TOPK.INCRBY @:top alder 500|TOPK.ADD @:top {numbers}"
    ));
    run("TOPK.INCRBY @:top a-name-of-more-than-sixteen-bytes 300");
    run(&format!("TDIGEST.CREATE @:digest COMPRESSION 10|TDIGEST.ADD @:digest {numbers}"));
    run("TDIGEST.MERGE @:digests 2 @:digest @:digest");
    run(&format!(
        "PFADD @:sparse alder birch|PFADD @:dense {}",
        items("item", 1..19_990).join(" ")
    ));
    run(&format!("PFADD @:dense {}", items("item", 19_990..20_001).join(" ")));
}

fn assert_has_sketches(client: &mut Connection) {
    client.run("SELECT 5").assert_ok();
    for half in ["saved", "logged"] {
        let mut run = |command: &str| client.run(&command.replace('@', half));
        assert_eq!(run("CMS.QUERY @:counts alder birch cedar"), "[7, 2, 0]");
        assert_eq!(run("TOPK.LIST @:top"), r#"["alder", "a-name-of-more-than-sixteen-bytes"]"#);
        assert_eq!(run("TDIGEST.BYRANK @:digest 0 99"), r#"["1", "100"]"#);
        assert_eq!(run("TDIGEST.INFO @:digest").field("Unmerged nodes").int(), 31);
        assert_eq!(run("TDIGEST.INFO @:digests").field("Observations").int(), 200);
        assert_eq!(run("PFCOUNT @:sparse"), "2");
        assert_eq!(run("PFCOUNT @:dense"), "20023");
    }
}

fn write_golden_files(into: &Path) {
    let mut server = Server::start(&["--filter-seed", "1"]);
    let (mut client, mut copies) = (server.connect(), Vec::new());
    make_history(&mut client);
    for crate::Kind { key, family, .. } in &KINDS {
        encode(
            &mut copies,
            &[
                b"RESTORE",
                format!("restored:{key}").as_bytes(),
                b"0",
                client.run(&format!("DUMP saved:{key}")).bytes(),
            ],
        );
        for (iterator, bytes) in client.scandump(family, &format!("saved:{key}")) {
            encode(
                &mut copies,
                &[
                    format!("{family}.LOADCHUNK").into(),
                    format!("chunked:{key}").into(),
                    iterator.to_string().into(),
                    bytes,
                ],
            );
        }
    }
    client.send(&["SHUTDOWN", "NOSAVE"]).unwrap();
    server.wait_for_exit();
    fs::create_dir_all(into.join("data")).unwrap();
    fs::write(into.join("copies.resp"), copies).unwrap();
    files(&server.dir())
        .into_iter()
        .filter(|(name, _)| !name.ends_with("lock"))
        .for_each(|(name, bytes)| fs::write(into.join("data").join(name), bytes).unwrap());
}

fn assert_opens_whole(golden: &Path) -> Server {
    let (mut server, users) = (Server::new(&[]), items("user", 0..300));
    files(&golden.join("data"))
        .into_iter()
        .for_each(|(name, bytes)| fs::write(server.dir().join(name), bytes).unwrap());
    let report = crate::support::binary().arg("check").arg(server.dir()).output().unwrap().stdout;
    assert!(
        String::from_utf8_lossy(&report).contains("14 ready, 2 being rebuilt"),
        "{}",
        report.escape_ascii()
    );
    server.run();
    let mut client = server.connect();
    client
        .write(&[&fs::read(golden.join("copies.resp")).unwrap(), &b"PING\r\n"[..]].concat())
        .unwrap();
    std::iter::repeat_with(|| client.receive().unwrap())
        .take_while(|reply| *reply != "+PONG")
        .for_each(|reply| reply.assert_ok());

    assert_eq!(contents(&mut client).len(), 34);
    for kind @ crate::Kind { key, .. } in &KINDS {
        for name in ["saved", "logged", "restored", "chunked"].map(|how| format!("{how}:{key}")) {
            kind.assert_holds(&mut client, &name, &users);
            assert!(client.count(&kind.check(&name), &items("stranger", 0..1000)) < 80, "{name}");
        }
    }
    for half in ["saved", "logged"] {
        assert_eq!(client.count(&format!("BF.MEXISTS {half}:merged"), &users), 300);
        for (command, reply) in [
            ("GET @:text", "\"start+more\""),
            ("PEXPIRETIME @:expiring", FAR_FUTURE),
            ("PEXPIRETIME @:merged", FAR_FUTURE),
            ("CF.COUNT @:cuckoo user:0", "2"),
            ("BF.MEXISTS @:rebuilt source live other", "[1, 1, 0]"),
            ("SELECT 3", "+OK"),
            ("BF.EXISTS @:half-loaded anything", "1"),
            ("SELECT 0", "+OK"),
        ] {
            assert_eq!(client.run(&command.replace('@', half)), reply, "{command}");
        }
    }
    server
}

fn assert_has_what_version_2_adds(server: &Server) {
    let mut client = server.connect();
    let users = items("user", 0..300);
    assert_has_sketches(&mut client);
    for half in ["saved", "logged"] {
        assert_has_bitmaps(&mut client, half);
        client.run("SELECT 4").assert_ok();
        let long_name = format!("{half}:{}", "long".repeat(100));
        assert_eq!(client.count(&format!("BF.MEXISTS {long_name}"), &users), 300);
        client.run(&format!("BF.READY {half}:refusing")).assert_error("refuse");
        let churned = format!("BF.MEXISTS {half}:churned");
        assert_eq!(client.count(&churned, &users[200..]), 100);
        assert!(client.count(&churned, &users[..200]) < 20);
    }
    for half in ["saved", "logged"] {
        crate::collections::assert_has_golden_history(&mut client, half);
    }
}

#[test]
fn version_2_opens_whole() {
    assert_has_what_version_2_adds(&assert_opens_whole(&repository_path("tests/golden/v2")));
}

#[test]
fn version_1_opens_whole() {
    assert_opens_whole(&repository_path("tests/golden/v1"));
}

#[test]
fn what_is_written_today_opens_whole() {
    let today = Path::new(env!("CARGO_TARGET_TMPDIR")).join("golden");
    let _ = fs::remove_dir_all(&today);
    write_golden_files(&today);
    assert_has_what_version_2_adds(&assert_opens_whole(&today));
}

//! Damaged and missing files, and `bloomgate check`.

use std::fs;
use std::path::Path;

use bloomgate::internals::keyspace::{Counter, Keyspace};
use bloomgate::internals::persist::log::segment::SEAL_LEN;
use bloomgate::internals::persist::{Directory, boot_id, recover, segment_name};

use crate::files;
use crate::support::{Server, binary, items};

/// A killed server's directory whose only segment has a record for each of so many pairs of keys.
/// Returns it with the offset at which each record ends.
fn with_records(count: usize) -> (Server, Vec<usize>) {
    let mut server = Server::start(&["--appendfsync", "no"]);
    let mut client = server.connect();
    let path = server.dir().join(segment_name(1));
    let ends = (0..count).map(|number| {
        client.call(&[
            "EVAL",
            "redis.call('BF.ADD', KEYS[1], 'a') redis.call('SET', KEYS[2], 'v')",
            "2",
            &format!("f{number}"),
            &format!("s{number}"),
        ]);
        path.metadata().unwrap().len() as usize - SEAL_LEN
    });
    let ends = ends.collect();
    server.kill();
    (server, ends)
}

fn keys_recovered(dir: &Path) -> anyhow::Result<usize> {
    let keyspace = Keyspace::default();
    recover(&Directory::at(dir), boot_id().as_deref(), &keyspace)?;
    Ok(keyspace.totals.get(Counter::Keys))
}

fn check(server: &Server) -> (bool, String) {
    let before = files(&server.dir());
    let output = binary().arg("check").arg(server.dir()).output().unwrap();
    assert_eq!(files(&server.dir()), before);
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_log_cut_at_any_byte_gives_exactly_the_whole_records_before_it() {
    let (server, ends) = with_records(6);
    let path = server.dir().join(segment_name(1));
    let log = fs::read(&path).unwrap();
    for len in 0..=log.len() {
        fs::write(&path, &log[..len]).unwrap();
        // The header is on disk before the state file names the segment, so it cannot be torn.
        let expected = (len >= 56).then(|| 2 * ends.iter().filter(|&&end| end <= len).count());
        assert_eq!(keys_recovered(&server.dir()).ok(), expected, "cut at {len}");
    }
}

#[test]
fn a_write_into_prepared_zeros_that_a_kill_stopped_at_any_byte_is_a_torn_tail() {
    let (server, ends) = with_records(3);
    let path = server.dir().join(segment_name(1));
    let log = fs::read(&path).unwrap();
    let doubt = || {
        let directory = Directory::at(&server.dir());
        recover(&directory, boot_id().as_deref(), &Keyspace::default()).unwrap().doubt
    };
    let doubt_when_whole = doubt();
    for len in 56..=log.len() {
        let torn = [&log[..len], &[0; 4096]].concat();
        fs::write(&path, &torn).unwrap();
        let whole = ends.iter().filter(|&&end| torn[..end] == log[..end]).count();
        assert_eq!(keys_recovered(&server.dir()).unwrap(), 2 * whole, "stopped at {len}");
        assert_eq!(doubt(), doubt_when_whole, "stopped at {len}");
    }
}

#[test]
fn damage_to_any_byte_before_the_last_record_stops_recovery_and_names_the_offset() {
    let (server, ends) = with_records(4);
    let path = server.dir().join(segment_name(1));
    let log = fs::read(&path).unwrap();
    for at in (0..40).chain(56..ends[3]) {
        let mut damaged = log.clone();
        damaged[at] ^= 1 << (at % 8);
        fs::write(&path, damaged).unwrap();
        let record_start = [0, 56].iter().chain(&ends).rfind(|&&start| start <= at).unwrap();
        match keys_recovered(&server.dir()) {
            Ok(keys) => assert_eq!((keys, *record_start), (6, ends[2]), "byte {at}"),
            Err(error) => assert!(
                error
                    .to_string()
                    .contains(&format!("{} is damaged at byte {record_start};", path.display())),
                "byte {at}: {error}"
            ),
        }
    }
}

#[test]
fn a_torn_tail_is_cut_and_reported_and_the_log_goes_on() {
    let (mut server, ends) = with_records(3);
    fs::File::options()
        .write(true)
        .open(server.dir().join(segment_name(1)))
        .unwrap()
        .set_len(ends[1] as u64 + 13)
        .unwrap();
    let (is_sound, report) = check(&server);
    assert!(
        is_sound
            && report.contains(&format!("13 bytes from byte {}", ends[1]))
            && report.contains("2 filters with 2 items"),
        "{report}"
    );
    server.run();
    assert!(server.log().contains("cut 13 bytes off the end of the log"));
    server.connect().run("SET later v").assert_ok();
    server.crash_and_restart();
    assert_eq!(server.connect().run("DBSIZE"), "5");
}

#[test]
fn the_way_out_of_damage_works_and_ends_readiness() {
    let (mut server, ends) = with_records(1);
    server.run();
    let mut client = server.connect();
    ["BF.READY f0", "BF.ADD f0 lost", "BF.ADD f0 later"]
        .into_iter()
        .for_each(|command| drop(client.run(command)));
    server.kill();
    let [first, second] = [1, 2].map(|number| server.dir().join(segment_name(number)));
    let mut log = fs::read(&second).unwrap();
    log[100] ^= 1;
    fs::write(&second, &log).unwrap();

    let before = files(&server.dir());
    // The log begins with a warning about these tests' settings.
    let refusal =
        server.try_run().unwrap_err().split_inclusive('\n').next_back().unwrap().to_owned();
    assert_eq!((files(&server.dir()), check(&server)), (before, (false, refusal.clone())));
    let offset = refusal
        .split("truncate the file to ")
        .nth(1)
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .parse::<usize>()
        .unwrap();
    fs::write(&second, &log[..offset])
        .and_then(|()| fs::remove_file(server.dir().join("bloomgate.state")))
        .unwrap();
    server.run();
    assert_eq!(
        [server.connect().run("BF.MEXISTS f0 a lost"), server.connect().run("BF.GUARD f0 lost")],
        ["[1, 0]", "1"]
    );
    assert_eq!(first.metadata().unwrap().len() as usize, ends[0] + SEAL_LEN);
}

#[test]
fn any_missing_segment_stops_start_up() {
    let (mut server, _) = with_records(1);
    for key in ["second", "third"] {
        server.run();
        server.connect().run(&format!("SET {key} v"));
        server.kill();
    }
    for number in 1..=3 {
        let path = server.dir().join(segment_name(number));
        fs::rename(&path, server.scratch("aside")).unwrap();
        let refusal = server.try_run().unwrap_err();
        assert!(
            refusal.contains("missing")
                && refusal.contains(&segment_name(number.max(2)))
                && refusal.contains("remove"),
            "{refusal}"
        );
        fs::rename(server.scratch("aside"), &path).unwrap();
    }
    server.run();
    assert_eq!(server.connect().run("DBSIZE"), "4");
}

#[test]
fn a_damaged_old_or_foreign_snapshot_stops_start_up_and_is_left_alone() {
    let mut server = Server::start(&[]);
    let mut other = Server::start(&[]);
    let mut client = server.connect();
    let path = server.dir().join("bloomgate.rdb");
    client.run("SAVE").assert_ok();
    let old = fs::read(&path).unwrap();
    client.count("BF.MADD f", &items("user", 0..1000));
    [&mut server, &mut other].into_iter().for_each(Server::stop);
    let good = fs::read(&path).unwrap();
    let foreign = fs::read(other.dir().join("bloomgate.rdb")).unwrap();
    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    for (bytes, cause) in [
        (&flipped[..], "checksum"),
        (&good[..good.len() - 20], "bloomgate.rdb"),
        (b"", "not an RDB file"),
        (&old, "missing or old"),
        (&foreign, "does not belong"),
    ] {
        fs::write(&path, bytes).unwrap();
        let before = files(&server.dir());
        let refusal = server.try_run().unwrap_err();
        assert!(refusal.contains(cause) && files(&server.dir()) == before, "{refusal}");
    }
}

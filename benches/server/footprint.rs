//! Resident memory, and the time that whole data sets take to save, load and copy.

use std::io::{BufWriter, Write};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::contender::Contender;
use crate::load::{Load, drive, fill};
use crate::support::{binary, encode, wait_until};
use crate::{Options, compared, heading};

const MILLION: u64 = 1_000_000;

fn fill_keys(server: &Contender, requests: &str, keys: u64) {
    fill(server, &Load { keys, pipeline: 50, ..Load::of(requests) }, keys);
}

/// A filter of about 500 MB with half of its bits set. Adding that many items would take the peer
/// minutes, so it is given random bits instead.
pub fn make_full_filter(server: &Contender) {
    if !server.is_peer {
        server.run("BF.RESERVE f 0.01 385000000");
        fill(server, &Load::of("BF.MADD f @new*5000"), 300 * MILLION);
        return wait_until("no snapshot is running", || !server.is_saving());
    }
    server.run("BF.RESERVE f 0.01 363000000");
    let (mut client, mut rng) = (server.connect(), fastrand::Rng::with_seed(1));
    let bytes = client.run("BF.DEBUG f").items()[1]
        .text()
        .split([':', ' '])
        .nth(1)
        .unwrap()
        .parse::<usize>()
        .unwrap();
    for start in (0..bytes).step_by(16 << 20) {
        let mut chunk = vec![0; (bytes - start).min(16 << 20)];
        rng.fill(&mut chunk);
        client.loadchunk("BF", "f", &((1 + start + chunk.len()) as i64, chunk)).assert_ok();
    }
}

pub fn memory(options: &Options) {
    heading(&["Resident memory, MB", "Peer", "Bloomgate", "Ratio", "Bloomgate's used_memory"]);
    let data_sets = [
        ("A million short strings", "SET @next 0123456789abcdef", MILLION),
        ("Ten million short strings", "SET @next 0123456789abcdef", 10 * MILLION),
        ("A million small filters", "BF.ADD @next @new", MILLION),
    ];
    for (name, requests, keys) in data_sets.into_iter().filter(|(name, ..)| options.wants(name)) {
        let mut used = 0.0;
        let resident =
            options.contenders(&[]).into_iter().map(Contender::started).rev().map(|server| {
                fill_keys(&server, requests, keys);
                // Allocators hand memory back some time after it is freed.
                std::thread::sleep(Duration::from_secs(3));
                used = server.connect().info_number("used_memory") as f64 / 1e6;
                server.resident_bytes() / 1e6
            });
        let resident: Vec<_> = resident.collect();
        println!("| {name} | {} | {used:.1} |", compared(resident.into_iter().rev(), 1));
    }
    if options.wants("connections") {
        let each =
            options.contenders(&["--maxclients", "10100"]).into_iter().map(Contender::started).map(
                |server| {
                    let before = server.resident_bytes();
                    let mut clients: Vec<_> = (0..10_000).map(|_| server.connect()).collect();
                    clients.iter_mut().for_each(|client| assert_eq!(client.run("PING"), "+PONG"));
                    (server.resident_bytes() - before) / 1e6
                },
            );
        println!("| Added by 10,000 idle connections | {} | |", compared(each, 1));
    }
    if options.wants("snapshot") {
        let extra = options
            .contenders(&[])
            .into_iter()
            .map(Contender::started)
            .map(|server| extra_memory_while_saving(&server) / 1e6);
        let extra: Vec<_> = extra.map(|megabytes| format!("{megabytes:.1}")).collect();
        let peer = extra.get(1).map_or("-", String::as_str);
        println!(
            "| Added by a snapshot of a 500 MB filter under adds | {peer} | {} | | |",
            extra[0]
        );
    }
}

fn extra_memory_while_saving(server: &Contender) -> f64 {
    make_full_filter(server);
    let (before, is_done, mut peak) = (server.resident_bytes(), AtomicBool::new(false), 0f64);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut next_item = 1 << 40;
            while !is_done.load(Relaxed) {
                drive(
                    server,
                    &Load::of("BF.MADD f @new*100"),
                    &mut next_item,
                    u64::MAX,
                    Duration::from_millis(100),
                );
            }
        });
        server.run("BGSAVE");
        while server.is_saving() {
            peak = peak.max(server.resident_bytes());
            std::thread::sleep(Duration::from_millis(50));
        }
        is_done.store(true, Relaxed);
    });
    peak - before
}

fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

pub fn storage(options: &Options) {
    heading(&["Seconds", "Peer", "Bloomgate", "Ratio"]);
    let data_sets = [
        ("a full 500 MB filter", make_full_filter as fn(&Contender)),
        ("a million short strings", |server| {
            fill_keys(server, "SET @next 0123456789abcdef", MILLION)
        }),
        ("ten million short strings", |server| {
            fill_keys(server, "SET @next 0123456789abcdef", 10 * MILLION)
        }),
        ("a million small filters", |server| fill_keys(server, "BF.ADD @next @new", MILLION)),
    ];
    for (name, make) in data_sets.into_iter().filter(|(name, _)| options.wants(name)) {
        let settings = ["--appendonly", "no"];
        let mut contenders: Vec<_> = options
            .contenders(&settings)
            .into_iter()
            .map(Contender::started)
            .inspect(make)
            .collect();
        let medians = options.medians(&mut contenders, |server| {
            let save = seconds(|| server.run("SAVE"));
            server.kill();
            [save, server.start().as_secs_f64(), full_sync(options, server)]
        });
        for (figure, what) in
            ["Save", "Restart from a snapshot of", "Full sync of"].into_iter().enumerate()
        {
            println!(
                "| {what} {name} | {} |",
                compared(medians.iter().map(|median| median[figure]), 3)
            );
        }
    }
    let comparisons = [
        (
            "Restart from a log of 2 million BF.ADD",
            restart_from_log as fn(&mut Contender) -> [f64; 1],
        ),
        ("DUMP and RESTORE of a full filter of 10 million", dump_and_restore),
        ("Load 10 million ids (peer: redis-cli --pipe)", bulk_load),
    ];
    for (name, turn) in comparisons.into_iter().filter(|(name, _)| options.wants(name)) {
        let mut contenders: Vec<_> =
            options.contenders(&[]).into_iter().map(Contender::started).collect();
        println!(
            "| {name} | {} |",
            compared(options.medians(&mut contenders, turn).iter().map(|median| median[0]), 3)
        );
    }
}

fn full_sync(options: &Options, primary: &Contender) -> f64 {
    let mut replica =
        options.contenders(&["--appendonly", "no"]).swap_remove(primary.is_peer.into());
    replica.cores = "1";
    replica.start();
    if primary.is_peer {
        primary.run("CONFIG SET repl-diskless-sync-delay 0");
    }
    let took = seconds(|| {
        replica.run(&format!("REPLICAOF 127.0.0.1 {}", primary.port));
        let mut client = replica.connect();
        wait_until("the link is up", || {
            client.run("INFO replication").text().contains("master_link_status:up")
        });
    });
    // Were it killed, the primary would wait for it after its next restart.
    replica.connect().try_call(&["SHUTDOWN", "NOSAVE"]).unwrap_err();
    took
}

fn restart_from_log(server: &mut Contender) -> [f64; 1] {
    if server.connect().run("EXISTS f") == "0" {
        server.run("BF.RESERVE f 0.01 10000000");
        // Between two keys, so that each add is a record of its own.
        fill(
            server,
            &Load { pipeline: 32, ..Load::of("BF.ADD f @new; BF.ADD g @new") },
            2 * MILLION,
        );
    }
    server.kill();
    [server.start().as_secs_f64()]
}

fn dump_and_restore(server: &mut Contender) -> [f64; 1] {
    let mut client = server.connect();
    if client.run("EXISTS f") == "0" {
        server.run("BF.RESERVE f 0.01 10000000");
        fill(server, &Load::of("BF.MADD f @new*1000"), 9_900_000);
    }
    [seconds(|| {
        let payload = client.run("DUMP f");
        client.call(&[b"RESTORE", &b"copy"[..], b"0", payload.bytes(), b"REPLACE"]).assert_ok();
    })]
}

fn bulk_load(server: &mut Contender) -> [f64; 1] {
    let path = server.home.path().join("ids");
    if !path.exists() {
        let (mut file, mut request) =
            (BufWriter::new(std::fs::File::create(&path).unwrap()), Vec::new());
        for id in (0..10 * MILLION).map(|number| format!("user:{number}")) {
            request.clear();
            if server.is_peer {
                encode(&mut request, &["BF.ADD", "f", &id])
            } else {
                writeln!(request, "{id}").unwrap()
            }
            file.write_all(&request).unwrap();
        }
    }
    server.run("FLUSHALL");
    let mut command = if server.is_peer { Command::new("redis-cli") } else { binary() };
    if server.is_peer {
        server.run("BF.RESERVE f 0.01 10000000");
        command
            .args(["-p", &server.port.to_string(), "--pipe"])
            .stdin(std::fs::File::open(&path).unwrap());
    } else {
        command
            .args(["load", "f", "--url", &format!("redis://127.0.0.1:{}", server.port)])
            .arg(&path);
    }
    let time = seconds(|| {
        assert!(command.output().expect("redis-cli must be on the PATH").status.success())
    });
    assert!(server.connect().run("BF.CARD f").int() > 9_900_000);
    [time]
}

//! `maxmemory` and eviction.

use crate::support::{Connection, Server, encode, items, wait_until};
use crate::{KINDS, contents};

/// Strings of about a kilobyte. `options` follow each `SET`.
pub fn cache(client: &mut Connection, keys: &[String], options: &[&str]) {
    cache_of_size(client, keys, 1000, options);
}

fn cache_of_size(client: &mut Connection, keys: &[String], bytes: usize, options: &[&str]) {
    let mut requests = Vec::new();
    let value = "v".repeat(bytes);
    keys.iter().for_each(|key| encode(&mut requests, &[&["SET", key, &value], options].concat()));
    client.write(&requests).unwrap();
    keys.iter().for_each(|_| client.receive().unwrap().assert_ok());
}

#[test]
fn what_cannot_fit_is_refused_with_its_size_and_nothing_is_evicted() {
    let (server, roomy) = (
        Server::start(&["--maxmemory", "4mb", "--maxmemory-policy", "allkeys-lru"]),
        Server::start(&[]),
    );
    let (mut client, mut donor) = (server.connect(), roomy.connect());
    client.run("BF.RESERVE held 0.01 2000000").assert_ok();
    client.run("BF.INSERT grows CAPACITY 100 EXPANSION 30000 ERROR 1e-9 ITEMS a");
    client.count("BF.MADD grows", &items("filler", 0..99));
    // The first refusal marks the filter, and that shows in its payload.
    client.run("BF.ADD grows b").assert_error("bytes are needed");
    cache(&mut client, &items("cached", 0..300), &[]);
    let before = contents(&mut client);

    for kind in &KINDS {
        client.run(&kind.reserve("big", 10_000_000)).assert_error("OOM");
        kind.create(&mut donor, 10_000_000, &items("a", 0..1));
        client
            .run_with("RESTORE big 0", &[donor.run(&format!("DUMP {}", kind.key)).bytes()])
            .assert_error("bytes are needed");
        client
            .loadchunk(kind.family, "big", &donor.scandump(kind.family, kind.key)[0])
            .assert_error("bytes are needed");
    }
    for command in [
        "COPY held big",
        "SETRANGE big 3000000 x",
        "BF.ADD grows b",
        "BF.REBUILD held BEGIN",
        "BF.MERGE big held",
    ] {
        client.run(command).assert_error("bytes are needed");
    }
    assert_eq!((contents(&mut client), client.info_number("evicted_keys")), (before, 0));
    assert_eq!(client.run("BF.ADD held a"), "1");
}

#[test]
fn an_allocation_that_the_system_refuses_is_an_error() {
    let server = Server::start(&["--maxmemory", "0"]);
    let mut client = server.connect();
    rustix::process::prlimit(
        rustix::process::Pid::from_raw(server.pid() as i32),
        rustix::process::Resource::As,
        rustix::process::Rlimit { current: Some(16 << 30), maximum: None },
    )
    .unwrap();
    for capacity in [50_000_000_000, 1 << 50, i64::MAX as usize] {
        // A window allocates at its first add.
        KINDS
            .iter()
            .filter(|kind| kind.key != "window")
            .for_each(|kind| client.run(&kind.reserve("big", capacity)).assert_error("OOM"));
    }
    assert_eq!(client.run("DBSIZE"), "0");
}

pub fn start_under_ulimit(option: &str, bytes: u64, args: &[&str]) -> Server {
    let mut server = Server::new(args);
    let script = format!("ulimit {option} {} && exec \"$0\" \"$@\"", bytes >> 10);
    // Each worker's stack counts, so their number must not depend on the machine.
    server.wrapper =
        ["env", "TOKIO_WORKER_THREADS=2", "sh", "-c", &script].map(String::from).into();
    server.run();
    server
}

#[test]
fn under_ulimit_a_filter_may_take_what_maxmemory_allows() {
    let server = start_under_ulimit("-v", 1200 << 20, &[]);
    server.connect().run("BF.RESERVE users 0.01 200000000").assert_ok();
}

#[test]
fn under_ulimit_a_cache_survives_values_that_do_not_fit_the_gaps() {
    let server = start_under_ulimit("-v", 300 << 20, &["--maxmemory-policy", "allkeys-random"]);
    let mut client = server.connect();
    for bytes in [3000, 20_000, 200_000, 2_000_000, 15_000_000] {
        let value = "v".repeat(bytes);
        for batch in 0..(200_000_000 / bytes.max(1_000_000)) {
            let keys = items(&format!("{bytes}:{batch}"), 0..1_000_000_usize.div_ceil(bytes));
            let pairs: Vec<_> = keys.iter().flat_map(|key| [key, &value]).collect();
            match client.try_run_with("MSET", &pairs) {
                Ok(reply) if reply == "+OK" => {}
                // Where there is no memory for the request itself, the connection is closed.
                _ => client = server.connect(),
            }
        }
        client.run("SAVE").assert_ok();
    }
    wait_until("it takes writes again", || server.connect().run("SET k v") == "+OK");
}

#[test]
fn under_ulimit_a_full_server_refuses_strings_and_lives() {
    const LIMIT: u64 = 300 << 20;
    for (option, args) in [("-v", &[][..]), ("-d", &[]), ("-v", &["--maxmemory", "0"])] {
        let server = start_under_ulimit(option, LIMIT, args);
        let mut client = server.connect();
        let value = "v".repeat(3000);
        let refusal = (0..).find_map(|batch| {
            let keys = items(&format!("cached{batch}"), 0..300);
            let pairs: Vec<_> = keys.iter().flat_map(|key| [key, &value]).collect();
            Some(client.run_with("MSET", &pairs)).filter(|reply| reply.is_error())
        });
        refusal.unwrap().assert_error("OOM");
        let used = client.info_number("used_memory_dataset");
        assert!((LIMIT / 8..LIMIT).contains(&used), "ulimit {option} {args:?}: {used}");
        client.run("SAVE").assert_ok();
    }
}

#[test]
fn the_memory_of_evicted_strings_goes_back_to_the_system() {
    const MAX: u64 = 64 << 20;
    let changes: [fn(&mut Connection); 2] = [
        |client| client.run("BF.RESERVE users 0.01 30000000").assert_ok(),
        |client| cache_of_size(client, &items("large", 0..12_000), 3000, &[]),
    ];
    for change in changes {
        // Random eviction leaves survivors in every page, as any policy does under real use.
        let server = Server::start(&[
            "--maxmemory",
            "64mb",
            "--maxmemory-policy",
            "allkeys-random",
            "--appendonly",
            "no",
        ]);
        let mut client = server.connect();
        for part in 0..20 {
            cache_of_size(&mut client, &items(&format!("small{part}"), 0..10_000), 300, &[]);
        }
        change(&mut client);
        let most = client.info_number("used_memory_startup") + MAX * 12 / 10;
        wait_until("the memory is back", || {
            let resident = client.info_number("used_memory_rss");
            // A new filter's pages take a moment to come in.
            (MAX..most).contains(&resident) && !is_faulting_in(&server)
        });
        let survivors = client.run("KEYS small*");
        let names: Vec<_> = survivors.items().iter().map(|name| name.text()).collect();
        assert!(names.len() > 50_000);
        let values = client.run_with("MGET", &names);
        assert!(values.items().iter().all(|value| value.bytes() == [b'v'; 300]));
    }
}

fn is_faulting_in(server: &Server) -> bool {
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
    let mut names =
        threads.filter_map(|thread| std::fs::read(thread.ok()?.path().join("comm")).ok());
    names.any(|name| name == b"prefault\n")
}

#[test]
fn every_policy_evicts_only_strings_and_lets_filters_grow() {
    for policy in [
        "allkeys-lru",
        "allkeys-lfu",
        "allkeys-random",
        "volatile-lru",
        "volatile-lfu",
        "volatile-random",
        "volatile-ttl",
    ] {
        let (mut server, users) = (
            Server::start(&["--maxmemory", "3mb", "--maxmemory-policy", policy]),
            items("user", 0..100_000),
        );
        let mut client = server.connect();
        client.run("BF.INSERT users ITEMS first");
        client.run("EXPIRE users 1000");
        cache(&mut client, &items("lasting", 0..10), &[]);
        cache(&mut client, &items("cached", 0..6000), &["EX", "100000"]);
        client.count("BF.MADD users", &users);
        client.run("MULTI");
        client.run("KEYS x");
        client.run("BF.REBUILD users BEGIN CAPACITY 1500000");
        assert!(client.run("EXEC").items()[1].int() > 0, "{policy}");
        assert_eq!(client.count("BF.MEXISTS users", &users), users.len(), "{policy}");
        assert!(
            client.info_number("used_memory_dataset") <= 3 << 20
                && client.info_number("evicted_keys") > 5000,
            "{policy}"
        );
        assert!(
            policy.starts_with("allkeys") || client.run("KEYS lasting*").items().len() == 10,
            "{policy}"
        );

        let before = contents(&mut client);
        server.args = vec!["--maxmemory".into(), "1mb".into()];
        server.crash_and_restart();
        assert_eq!(
            contents(&mut server.connect()),
            before,
            "{policy}: a replay neither evicts nor refuses"
        );
    }
}

/// Starts a script that runs `first` and then holds its keys until it is killed or has timed out.
fn start_holding(server: &Server, command: &str, first: &str, keys: &[String]) -> Connection {
    let (mut holder, mut watcher) = (server.connect(), server.connect());
    let (script, count) = (format!("{first} while true do redis.call('TIME') end"), keys.len());
    holder.send(&[&[command.into(), script, count.to_string()], keys].concat()).unwrap();
    wait_until("the script is running", || watcher.info().contains_key("cmdstat_time"));
    holder
}

#[test]
fn a_filter_grows_and_stays_ready_while_a_reader_holds_the_strings_that_must_go() {
    let server = Server::start(&["--maxmemory", "4mb", "--maxmemory-policy", "allkeys-lru"]);
    let (mut client, cached) = (server.connect(), items("cached", 0..3));
    cached.iter().for_each(|key| drop(client.run(&format!("SETRANGE {key} 1000000 x"))));
    client.run("BF.RESERVE users 0.01 100 EXPANSION 6000").assert_ok();
    client.run("BF.READY users").assert_ok();
    let _holder = start_holding(&server, "EVAL_RO", "", &cached);
    client.count("BF.MADD users", &items("user", 0..200));
    assert_eq!(client.run("BF.STATS users").field("ready").int(), 1);
    client.run("SCRIPT KILL");
    wait_until("the excess is evicted", || client.info_number("used_memory_dataset") <= 4 << 20);
}

#[test]
fn what_a_running_command_has_allocated_counts_once() {
    let server = Server::start(&["--maxmemory", "4mb"]);
    let reserve = "redis.call('BF.RESERVE', KEYS[1], 0.01, 2000000)";
    let _holder = start_holding(&server, "EVAL", reserve, &["users".into()]);
    server.connect().run("SET k v").assert_ok();
}

#[test]
fn a_large_mset_evicts_cold_strings_too() {
    let server = Server::start(&["--maxmemory", "16mb", "--maxmemory-policy", "allkeys-lru"]);
    let (mut client, hot) = (server.connect(), items("hot", 0..1000));
    (0..4).for_each(|part| cache(&mut client, &items(&format!("cold{part}"), 0..4000), &[]));
    cache(&mut client, &hot, &[]);
    let pairs = items("new", 0..4000).into_iter().flat_map(|key| [key, "v".repeat(1000)]);
    client.run_with("MSET", &pairs.collect::<Vec<_>>()).assert_ok();
    assert!(client.info_number("evicted_keys") > 4000);
    let left = client.run_with("EXISTS", &hot).int();
    assert!(left >= 998, "{left} hot strings are left");
}

#[test]
fn what_is_used_often_outlives_what_is_not() {
    for policy in ["allkeys-lru", "allkeys-lfu"] {
        let (server, hot) = (
            Server::start(&["--maxmemory", "4mb", "--maxmemory-policy", policy]),
            items("hot", 0..200),
        );
        let mut client = server.connect();
        cache(&mut client, &hot, &[]);
        for round in 0..40 {
            client.for_each("GET", &hot);
            cache(&mut client, &items(&format!("cold{round}"), 0..300), &[]);
        }
        assert!(client.run_with("EXISTS", &hot).int() >= 195, "{policy}");
    }
}

#[test]
fn without_a_policy_a_full_server_refuses_strings_but_takes_adds_and_deletes() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.run("BF.RESERVE users 0.01 1000");
    cache(&mut client, &items("cached", 0..3000), &[]);
    client.run("CONFIG SET maxmemory 1mb").assert_ok();
    client.run("SET more v").assert_error("OOM");
    assert_eq!([client.run("BF.ADD users a"), client.run("DEL cached:0")], ["1", "1"]);
    client.run("CONFIG SET maxmemory-policy allkeys-random").assert_ok();
    wait_until("the excess is evicted", || client.info_number("used_memory_dataset") <= 1 << 20);
}

#[test]
fn used_memory_is_within_fifteen_percent_of_the_resident_size() {
    let server = Server::start(&["--appendonly", "no"]);
    let mut client = server.connect();
    client.run("BF.RESERVE users 0.01 150000000").assert_ok();
    (0..10).for_each(|part| cache(&mut client, &items(&format!("cached{part}"), 0..10_000), &[]));
    (0..30).for_each(|part| {
        drop(client.for_each("INCR", &items(&format!("counter{part}"), 0..10_000)))
    });
    wait_until("the filter's pages are in and the buffers' out", || {
        (0.85..1.15).contains(
            &(client.info_number("used_memory") as f64
                / client.info_number("used_memory_rss") as f64),
        )
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_large_filter_may_have_huge_pages_and_the_heap_asks_for_none() {
    let server = Server::start(&[]);
    let read = |file| std::fs::read_to_string(format!("/proc/{}/{file}", server.pid())).unwrap();
    let advised = || read("smaps").split_whitespace().filter(|flag| *flag == "hg").count();
    let kernel_has_them = std::path::Path::new("/sys/kernel/mm/transparent_hugepage").exists();
    assert_eq!(advised(), 0);
    assert_eq!(server.connect().run("BF.RESERVE f 0.01 10000000"), "+OK");
    assert_eq!(advised(), usize::from(kernel_has_them));
    assert_eq!(read("status").contains("THP_enabled:\t1"), kernel_has_them);
}

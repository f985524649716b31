//! No client can take the server down, or keep it from the others.

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};

use crate::support::{Certificates, Connection, Server, encode, free_port, items, wait_until};

#[test]
fn a_million_commands_sent_before_reading_all_get_their_replies() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.write(&b"*2\r\n$4\r\nINCR\r\n$1\r\nn\r\n".repeat(1_000_000)).unwrap();
    assert!((1..=1_000_000).all(|count| client.receive().unwrap().int() == count));
}

#[test]
fn a_command_of_a_million_items_works_and_so_does_one_that_trickles_in() {
    let (server, many) = (Server::start(&[]), items("item", 0..1_000_000));
    let mut client = server.connect();
    assert_eq!(
        client.run_with("BF.INSERT f CAPACITY 1000000 ITEMS", &many).items().len(),
        1_000_000
    );
    let mut request = Vec::new();
    encode(&mut request, &[&["BF.MEXISTS".to_string(), "f".into()], &many[..3000]].concat());
    request.chunks(1).for_each(|byte| client.write(byte).unwrap());
    assert!(client.receive().unwrap().items().iter().all(|answer| *answer == "1"));
}

#[test]
fn a_client_that_never_reads_costs_bounded_memory_and_is_closed_at_its_limit() {
    let server = Server::start(&["--client-query-buffer-limit", "2mb"]);
    let (mut deaf, mut other) = (server.connect(), server.connect());
    other.call(&["SET", "big", &"v".repeat(1 << 20)]).assert_ok();
    deaf.write(&b"GET big\r\n".repeat(100_000)).unwrap();
    wait_until("its replies are blocked", || other.info_number("mem_clients_normal") > 1 << 20);
    assert!(
        other.info_number("used_memory_rss") < 100 << 20
            && other.info_number("total_commands_processed") < 10_000
    );
    wait_until("it is closed", || {
        deaf.write(&b"GET big\r\n".repeat(100_000)).is_err()
            || other.info_number("connected_clients") == 1
    });
    assert_eq!(other.info_number("client_query_buffer_limit_disconnections"), 1);
}

#[test]
fn input_past_a_limit_gets_a_clear_refusal() {
    let server = Server::start(&[
        "--proto-max-bulk-len",
        "1mb",
        "--client-query-buffer-limit",
        "4mb",
        "--client-output-buffer-limit",
        "normal 2mb 0 0",
    ]);
    let big = "v".repeat(1 << 20);
    server.connect().call(&["SET", "big", &big]).assert_ok();
    for (input, refusal) in [
        ("*2\r\n$3\r\nGET\r\n$1048577\r\n".into(), "invalid bulk length"),
        ("*16777217\r\n".into(), "invalid multibulk length"),
        ("*1\r\n".repeat(100_000), "expected '$', got '*'"),
        ("x".repeat(70_000), "too big inline request"),
        (
            format!("*9\r\n{}", format!("$1048576\r\n{big}\r\n").repeat(8)),
            "client-query-buffer-limit",
        ),
        ("MGET big big big\r\nPING\r\n".into(), "client-output-buffer-limit"),
    ] {
        let mut client = server.connect();
        client.write(format!("PING\r\n{input}").as_bytes()).unwrap();
        let output = client.read_until_closed();
        assert!(
            output.starts_with("+PONG\r\n-ERR ")
                && output.contains(refusal)
                && output.lines().count() == 2,
            "{output:.200}"
        );
    }
    let mut client = server.connect();
    client.run("MULTI").assert_ok();
    let queued = std::iter::repeat_with(|| client.try_call(&["SET", "k", &big])).take(6);
    assert!(queued.filter_map(Result::ok).any(|reply| reply.is_error()));
    assert_eq!(server.connect().run("EXISTS k"), "0");
}

#[test]
fn all_clients_together_have_a_limit_too() {
    let server = Server::start(&["--maxmemory-clients", "8mb"]);
    let (mut greedy, mut modest) = (server.connect(), server.connect());
    greedy
        .write(format!("*2\r\n$4\r\nECHO\r\n$100000000\r\n{}", "v".repeat(10 << 20)).as_bytes())
        .unwrap();
    assert!(greedy.read_until_closed().contains("maxmemory-clients"));
    assert_eq!(modest.run("PING"), "+PONG");
}

#[test]
fn messages_that_are_not_read_count_towards_the_limit_of_all_clients() {
    const LIMIT: u64 = 20 << 20;
    for listen in ["SUBSCRIBE news", "PSUBSCRIBE n*", "MONITOR"] {
        for (bytes, count) in [(7 << 20, 1), (10_000, 800)] {
            let server = Server::start(&["--maxmemory-clients", "20mb"]);
            let mut publisher = server.connect();
            let mut deaf: Vec<_> = (0..20).map(|_| server.connect()).collect();
            deaf.iter_mut().for_each(|client| assert!(!client.run(listen).is_error()));
            let message = "m".repeat(bytes);
            let mut most_shown = 0;
            for _ in 0..count {
                publisher.call(&["PUBLISH", "news", &message]).int();
                most_shown = most_shown.max(publisher.info_number("mem_clients_normal"));
            }
            let case = format!("{listen}, {bytes} bytes");
            assert!((LIMIT / 3..LIMIT + (1 << 20)).contains(&most_shown), "{case}: {most_shown}");
            assert!(publisher.info_number("evicted_clients") >= 10, "{case}");
            drop(deaf);
            wait_until("nothing is left counted", || {
                publisher.info_number("mem_clients_normal") == 0
            });
        }
    }
}

#[test]
fn a_subscriber_that_reads_gets_every_message_while_those_that_do_not_are_closed() {
    let server = Server::start(&["--maxmemory-clients", "4mb"]);
    let mut publisher = server.connect();
    let mut subscribers: Vec<_> = (0..5).map(|_| server.connect()).collect();
    subscribers.iter_mut().for_each(|client| drop(client.run("SUBSCRIBE news")));
    for number in 0.. {
        let message = format!("{number:0>50000}");
        let receivers = publisher.call(&["PUBLISH", "news", &message]).int();
        assert_eq!(subscribers[2].receive().unwrap().items()[2].text(), message);
        if receivers == 1 {
            break;
        }
    }
    assert_eq!(publisher.info_number("evicted_clients"), 4);
}

#[test]
fn a_burst_of_connections_leaves_descriptors_for_a_snapshot() {
    let certificates = Certificates::generate();
    for max_clients in ["5", "10000"] {
        let tls_port = free_port();
        let http_port = free_port();
        let ports = ["--tls-port", &tls_port.to_string(), "--http-port", &http_port.to_string()];
        let mut server = Server::new(&[&certificates.flags()[..], &ports].concat());
        server.wrapper =
            ["sh", "-c", "ulimit -n 80 && exec \"$0\" \"$@\""].map(String::from).into();
        server.run();
        let mut admin = server.connect();
        admin.run(&format!("CONFIG SET maxclients {max_clients}"));
        for port in [server.port, tls_port, http_port] {
            let mut burst: Vec<_> = (0..100).map(|_| Connection::to(port)).collect();
            // They are accepted in order, so the server has dealt with all once it closes the last.
            burst[99].read_until_closed();
            admin.run("SET k v").assert_ok();
            admin.run("SAVE").assert_ok();
        }
        assert!(!server.log().contains("cannot accept"), "{}", server.log());
    }
}

#[test]
fn clients_past_maxclients_are_refused_and_idle_ones_time_out() {
    let server = Server::start(&["--maxclients", "2"]);
    let (mut first, mut subscriber) = (server.connect(), server.connect());
    subscriber.run("SUBSCRIBE news");
    assert_eq!(server.connect().read_until_closed(), "-ERR max number of clients reached\r\n");
    first.run("CONFIG SET timeout 1").assert_ok();
    assert_eq!(first.read_until_closed(), "");
    assert_eq!(subscriber.run("PING"), r#"["pong", ""]"#);
}

#[test]
fn ten_thousand_idle_connections_take_under_16_kb_each() {
    setrlimit(
        Resource::Nofile,
        Rlimit { current: getrlimit(Resource::Nofile).maximum, ..getrlimit(Resource::Nofile) },
    )
    .unwrap();
    let server = Server::start(&[]);
    let mut watcher = server.connect();
    let before = watcher.info_number("used_memory_rss");
    let mut clients: Vec<_> = (1..10_000).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| {
        assert_eq!(client.call(&["ECHO", &"v".repeat(20_000)]).bytes().len(), 20_000)
    });
    assert_eq!(watcher.info_number("connected_clients"), 10_000);
    assert!(watcher.info_number("used_memory_rss") - before < 10_000 * 16_000);
}

#[test]
fn running_out_of_descriptors_is_survived() {
    let server = Server::start(&[]);
    let mut first = server.connect();
    assert_eq!(first.run("PING"), "+PONG");
    prlimit(
        Pid::from_raw(server.pid() as i32),
        Resource::Nofile,
        Rlimit { current: Some(40), maximum: Some(40) },
    )
    .unwrap();
    let crowd: Vec<_> = (0..60).map(|_| server.connect()).collect();
    wait_until("it has run out", || server.log().contains("lack of file descriptors"));
    assert_eq!(first.run("BF.ADD f a"), "1");
    drop(crowd);
    wait_until("the crowd has gone", || {
        let info = first.info();
        let count = |field: &str| info[field].parse::<u32>().unwrap();
        count("total_connections_received") + count("rejected_connections") == 61
            && count("connected_clients") == 1
    });
    assert_eq!(server.connect().run("BF.EXISTS f a"), "1");
}

#[test]
fn a_client_that_never_pauses_does_not_starve_another() {
    let mut server = Server::new(&[]);
    server.wrapper = ["env", "TOKIO_WORKER_THREADS=1"].map(String::from).into();
    server.run();
    let (mut busy, mut other) = (server.connect(), server.connect());
    let mut output = busy.stream.get_ref().try_clone().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || std::io::copy(&mut output, &mut std::io::sink()));
        let flood =
            scope.spawn(move || while busy.write(&b"INCR n\r\n".repeat(100_000)).is_ok() {});
        wait_until("the flood is on", || other.run("GET n") != "nil");
        (0..200).for_each(|_| assert_eq!(other.run("PING"), "+PONG"));
        assert!(!flood.is_finished());
        assert_eq!(other.run("CLIENT KILL TYPE normal"), "1");
    });
}

#[test]
fn random_arguments_to_every_command_get_a_reply() {
    const WORDS: &str = "f c s missing 0 1 -1 2 3 0.5 100 4294967296 9223372036854775807 -9223372036854775808 1e308 nan * ITEMS CAPACITY ERROR EXPANSION \
        WINDOW COUNTING BEGIN ADD COMMIT GET NX PX EXAT REPLACE DB MATCH COUNT TYPE ID LAYOUT redis \u{0} \r\n";
    let (mut server, mut rng) = (
        Server::start(&["--maxmemory", "64mb", "--proto-max-bulk-len", "1mb"]),
        fastrand::Rng::with_seed(1),
    );
    let (mut client, words) = (server.connect(), WORDS.split(' ').collect::<Vec<_>>());
    let leaves_the_rules = [
        "subscribe",
        "sync",
        "monitor",
        "quit",
        "shutdown",
        "aof",
        "slaveof",
        "replicaof",
        "wait",
        "kill",
        "save",
    ];
    let rows = bloomgate::internals::commands::TABLE.rows.iter().filter(|row| {
        !leaves_the_rules.iter().any(|name| row.name.contains(name)) && row.name != "multi"
    });
    for row in rows {
        ["BF.MADD f 1 2", "CF.ADD c 1", "SET s 1"]
            .into_iter()
            .for_each(|command| drop(client.run(command)));
        for _ in 0..400 {
            let mut args: Vec<_> = row.name.split('|').chain([words[rng.usize(..4)]]).collect();
            args.truncate(args.len() - usize::from(rng.u8(..4) == 0));
            args.extend((0..rng.usize(..6)).map(|_| words[rng.usize(..words.len())]));
            client.try_call(&args).unwrap_or_else(|error| panic!("{args:?}: {error}"));
        }
    }
    assert!(!server.log().contains("panicked"));
    server.crash_and_restart();
}

#[test]
fn neither_equal_layers_nor_long_patterns_make_quadratic_work() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.count("BF.INSERT f CAPACITY 1 EXPANSION 1 ITEMS", &items("item", 0..100_000));
    assert!((140..150).contains(&client.run("BF.INFO f FILTERS").items()[0].int()));
    for command in ["KEYS", "SCAN 0 MATCH", "PSUBSCRIBE"] {
        client.run(&format!("{command} *{}b", "a".repeat(2000))).assert_error("at most 1024 bytes");
    }
}

//! The stock `redis` crate, in both protocols.

use std::sync::Barrier;

use redis::{Client, Connection, TypedCommands};

use crate::support::{Server, items};

fn connections(server: &Server) -> [Connection; 2] {
    ["resp2", "resp3"].map(|protocol| {
        Client::open(format!("{}/?protocol={protocol}", server.url()))
            .unwrap()
            .get_connection()
            .unwrap()
    })
}

#[test]
fn a_filter_is_reserved_filled_queried_and_still_there_after_a_restart() {
    let (mut server, users) = (Server::start(&[]), items("user", 0..5000));
    for (key, mut client) in ["two", "three"].into_iter().zip(connections(&server)) {
        client.bf_reserve(key, 1e-9, 10_000).unwrap();
        assert!(client.bf_add(key, "first").unwrap() && !client.bf_add(key, "first").unwrap());
        assert_eq!(client.bf_madd(key, &users).unwrap(), vec![true; 5000]);
        assert_eq!(client.bf_insert(key, &["first", "second"]).unwrap(), [false, true]);
    }
    server.restart();
    for (key, mut client) in ["two", "three"].into_iter().zip(connections(&server)) {
        assert_eq!(client.bf_mexists(key, &users).unwrap(), vec![true; 5000]);
        assert!(!client.bf_exists(key, "stranger").unwrap());
        assert_eq!(client.bf_card(key).unwrap(), 5002);
        assert_eq!(client.bf_info(key).unwrap()["Capacity"], 10_000.0);
    }
}

#[test]
fn pipelines_transactions_and_scripts_work() {
    let server = Server::start(&[]);
    for mut client in connections(&server) {
        client.flushall().unwrap();
        let mut pipeline = redis::pipe();
        pipeline.bf_add("seen", "a").bf_add("seen", "a").incr("n", 2).bf_exists("seen", "a");
        assert_eq!(
            pipeline.query::<(bool, bool, i64, bool)>(&mut client).unwrap(),
            (true, false, 2, true)
        );
        assert_eq!(
            pipeline.atomic().query::<(bool, bool, i64, bool)>(&mut client).unwrap(),
            (false, false, 4, true)
        );
        let script = redis::Script::new("return redis.call('BF.ADD', KEYS[1], ARGV[1])");
        assert_eq!(script.key("seen").arg("b").invoke::<i64>(&mut client).unwrap(), 1);
    }
}

#[test]
fn of_many_clients_racing_to_add_an_item_exactly_one_gets_1() {
    let (server, start, contested) =
        (Server::start(&["--bf-error-rate", "1e-12"]), Barrier::new(16), items("item", 0..300));
    let race = |mut client: Connection| {
        start.wait();
        contested
            .iter()
            .map(|item| usize::from(client.bf_add("seen", item).unwrap()))
            .collect::<Vec<_>>()
    };
    let wins: Vec<_> = std::thread::scope(|scope| {
        let racers: Vec<_> = (0..8)
            .flat_map(|_| connections(&server))
            .map(|client| scope.spawn(|| race(client)))
            .collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    });
    assert_eq!(
        (0..300).map(|item| wins.iter().map(|wins| wins[item]).sum()).collect::<Vec<usize>>(),
        [1; 300]
    );
}

#[test]
fn watched_increments_from_many_clients_all_count() {
    let server = Server::start(&[]);
    std::thread::scope(|scope| {
        for mut client in (0..3).flat_map(|_| connections(&server)) {
            scope.spawn(move || {
                for _ in 0..100 {
                    redis::transaction(&mut client, &["n"], |client, pipeline| {
                        pipeline
                            .set("n", client.get_int("n")?.unwrap_or(0) + 1)
                            .ignore()
                            .query::<Option<()>>(client)
                    })
                    .unwrap();
                }
            });
        }
    });
    assert_eq!(server.connect().run("GET n"), "\"600\"");
}

#[test]
fn the_unix_socket_serves_and_is_private_and_removed() {
    use std::os::unix::fs::PermissionsExt;
    let mut server = Server::new(&[]);
    let path = server.scratch("socket");
    server.args = vec!["--unixsocket".into(), path.display().to_string()];
    server.run();
    server.crash_and_restart();
    assert!(
        Client::open(format!("redis+unix://{}", path.display()))
            .unwrap()
            .bf_add("seen", "a")
            .unwrap()
    );
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    server.stop();
    assert!(!path.exists());
}

#[test]
fn a_pipeline_gives_the_replies_that_its_commands_give_one_by_one() {
    let commands = "BF.ADD a x|BF.ADD a x|BF.ADD b x|bf.add b y|SELECT 1|BF.EXISTS a x|BF.ADD a z|BF.ADD a z|SELECT 0|SET s v|BF.ADD s x|BF.ADD s y\
        |BF.RESERVE n 1e-9 2 NONSCALING|BF.ADD n 1|BF.ADD n 2|BF.ADD n 3|BF.ADD n 1|BF.ADD n|BF.ADD n|MULTI|BF.ADD a p|BF.ADD a p|BF.ADD b p|EXEC\
        |BF.READY a|BF.GUARD a x GET s|BF.GUARD a x GOT s|BF.GUARD a q GET s|BF.GUARD a x GET a|CF.ADD c x|CF.DEL c x|CF.DEL c x|HELLO 4|BF.EXISTS a z";
    let server = Server::start(&["--filter-seed", "1"]);
    let mut client = server.connect();
    let one_by_one: Vec<_> = commands.split('|').map(|command| client.run(command)).collect();
    client.run("FLUSHALL").assert_ok();
    client.write((commands.replace('|', "\r\n") + "\r\n").as_bytes()).unwrap();
    assert_eq!(
        one_by_one.iter().map(|_| client.receive().unwrap()).collect::<Vec<_>>(),
        one_by_one
    );
}

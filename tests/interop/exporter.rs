//! The Prometheus exporter that Redis dashboards are built on.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::program::{Program, assert_contains};
use crate::redis_server::run_all;
use crate::support::{PATIENCE, Server, free_port, wait_until};

#[test]
#[ignore = "needs prometheus-redis-exporter"]
fn the_exporter_reports_true_values() {
    let server = Server::start(&["--requirepass", "secret"]);
    let mut client = server.connect();
    run_all(&mut client, &["AUTH secret", "CONFIG SET maxmemory 100000000"]);
    run_all(&mut client, &["BF.ADD seen a", "BF.ADD seen b", "SETEX name 5000 alder", "GET name"]);
    client.run("GET seen").assert_error("WRONGTYPE");

    let address = format!("127.0.0.1:{}", free_port());
    let exporter = Program::start(Command::new("prometheus-redis-exporter").args([
        format!("--redis.addr={}", server.url()),
        "--redis.password=secret".into(),
        format!("--web.listen-address={address}"),
    ]));
    wait_until("the exporter listens", || TcpStream::connect(&address).is_ok());
    let (mut stream, mut metrics) = (TcpStream::connect(&address).unwrap(), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut metrics).unwrap();

    for line in [
        "redis_up 1",
        r#"redis_exporter_last_scrape_error{err=""} 0"#,
        r#"redis_db_keys{db="db0"} 2"#,
        r#"redis_db_keys_expiring{db="db0"} 1"#,
        r#"redis_commands_total{cmd="bf.add"} 2"#,
        r#"redis_commands_failed_calls_total{cmd="get"} 1"#,
        r#"redis_errors_total{err="WRONGTYPE"} 1"#,
        "redis_connected_clients 2",
        "redis_connected_slaves 0",
        "redis_memory_max_bytes 1e+08",
        "redis_config_maxclients 10000",
        "redis_aof_enabled 1",
    ] {
        assert_contains(&metrics, &format!("\n{line}\n"));
    }
    assert!(!exporter.output().contains("level=error"), "{}", exporter.output());
}

//! `/metrics` and the example alerts.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;

use crate::client::{Metrics, Site};
use crate::support::{Server, items, repository_path, wait_until};

fn keys_of(metrics: &Metrics) -> BTreeSet<&str> {
    let labels = metrics.keys().filter_map(|series| series.strip_prefix("bloomgate_filter_items{"));
    labels
        .map(|labels| labels.split_once("key=\"").unwrap().1.rsplit_once("\",kind=").unwrap().0)
        .collect()
}

/// Names that break a careless encoder, and pairs that a lossy one would merge.
fn add_awkward_names(site: &Site) -> usize {
    let long = |last: &str| ["é".repeat(5000), last.into()].concat().into_bytes();
    let (long_one, long_other) = (long("1"), long("2"));
    let names: [&[u8]; 13] = [
        b"",
        b"quote\"} 1\nforged 2",
        b"back\\",
        b"\xff",
        b"\xfe",
        b"\\xff",
        "\u{fffd}".as_bytes(),
        b"\n",
        b"\\n",
        "\u{202e}reversed".as_bytes(),
        "用户".as_bytes(),
        &long_one,
        &long_other,
    ];
    let mut client = site.server.connect();
    for name in names {
        assert_eq!(client.call(&[b"BF.ADD", name, b"item"]).int(), 1);
    }
    names.len()
}

#[test]
fn each_kind_of_filter_is_reported_as_bf_stats_reports_it() {
    let site = Site::start(&[]);
    let mut client = site.server.connect();
    client.run("SELECT 3").assert_ok();
    for (reserve, add) in [
        ("BF.RESERVE bloom 0.01 1000", "BF.ADD bloom"),
        ("BF.RESERVE counting 0.02 5000 COUNTING", "BF.ADD counting"),
        ("BF.RESERVE window 0.03 5000 WINDOW 3600", "BF.ADD window"),
        ("CF.RESERVE cuckoo 5000", "CF.ADD cuckoo"),
    ] {
        client.run(reserve).assert_ok();
        client.for_each(add, &items("in", 0..2000));
    }
    client.run("BF.READY bloom").assert_ok();
    let absent = 500 - client.count("BF.MEXISTS bloom", &items("out", 0..500));
    client.for_each("BF.GUARD missing", &items("out", 0..7));
    client.run("NO-SUCH-COMMAND").assert_error("unknown");

    let (metrics, status) = (site.metrics(), site.json("/api/status"));
    let fields = "ready rebuilding capacity items layers bytes error_rate current_error_rate fill";
    let counters = ["checks", "absent_answers", "adds"].map(|field| (field, "_total"));
    for kind in ["bloom", "counting", "window", "cuckoo"] {
        let stats = client.run(&format!("BF.STATS {kind}"));
        let labels = format!(r#"{{db="3",key="{kind}",kind="{kind}",layout="native"}}"#);
        for (field, suffix) in fields.split(' ').map(|field| (field, "")).chain(counters) {
            let expected = match field {
                "error_rate" | "current_error_rate" | "fill" => {
                    stats.field(field).text().parse().unwrap()
                }
                _ => stats.field(field).int() as f64,
            };
            let series = format!("bloomgate_filter_{field}{suffix}{labels}");
            assert_eq!(metrics[&series], expected, "{series}");
        }
    }
    for (series, expected) in [
        ("bloomgate_filters", 4),
        ("bloomgate_filters_ready", 1),
        ("bloomgate_filters_left_out", 0),
        ("bloomgate_absent_answers_total", absent),
        ("bloomgate_guard_unready_lookups_total", 7),
        (r#"bloomgate_keys{db="3"}"#, 4),
        (r#"bloomgate_commands_total{command="cf.add"}"#, 2000),
        (r#"bloomgate_errors_total{code="ERR"}"#, 1),
    ] {
        assert_eq!(metrics[series], expected as f64, "{series}");
    }
    assert_eq!(status["filters"][0]["key"], "bloom");
    assert_eq!(status["filters"][0]["absent_answers"], absent);

    client.run("FLUSHALL").assert_ok();
    wait_until("deleted filters are gone", || keys_of(&site.metrics()).is_empty());
}

#[test]
fn every_name_gets_a_short_label_of_its_own() {
    let site = Site::start(&[]);
    let names = add_awkward_names(&site);
    let metrics = site.metrics();
    let keys = keys_of(&metrics);
    assert_eq!(keys.len(), names, "{keys:?}");
    assert!(metrics.keys().all(|series| series.starts_with("bloomgate_") && series.len() < 400));
    for label in ["用户", r"\\xff", r"\\\\xff", r#"quote\"} 1\\x0aforged 2"#] {
        assert!(keys.contains(label), "{label} is not among {keys:?}");
    }
    assert_eq!(site.json("/api/status")["filters"].as_array().unwrap().len(), names);
}

#[test]
fn among_very_many_filters_those_that_matter_are_reported() {
    let site = Site::start(&[]);
    let mut client = site.server.connect();
    let script = "for n = 1, 50000 do redis.call('BF.ADD', 'small:' .. n, 'item') end return 1";
    assert_eq!(client.call(&["EVAL", script, "0"]).int(), 1);
    // These names come last in order, so only their rank can get them in.
    client.run("BF.RESERVE z-large 0.01 1000000").assert_ok();
    client.run("BF.RESERVE z-guard 0.01 10").assert_ok();
    client.run("BF.READY z-guard").assert_ok();
    client.run("BF.RESERVE z-busy 0.01 10").assert_ok();
    client.count("BF.MEXISTS z-busy", &items("out", 0..5000));

    let metrics = site.metrics();
    let keys = keys_of(&metrics);
    assert_eq!(keys.len(), 500);
    assert!(["z-large", "z-guard", "z-busy"].iter().all(|key| keys.contains(key)));
    assert_eq!(metrics["bloomgate_filters_left_out"], 49_503.0);
    assert!(site.get("/metrics").len() < 1 << 20);
}

#[test]
fn a_replica_reports_losing_its_primary() {
    let mut primary = Server::start(&[]);
    let replica = Site::start(&[]);
    assert_eq!(replica.metrics()["bloomgate_replica_out_of_sync"], 0.0);
    replica.server.connect().run(&format!("REPLICAOF 127.0.0.1 {}", primary.port)).assert_ok();
    assert_eq!(replica.metrics()["bloomgate_replica"], 1.0);
    replica.wait_for_metric("bloomgate_replica_out_of_sync", 0.0);
    primary.kill();
    replica.wait_for_metric("bloomgate_replica_out_of_sync", 1.0);
}

#[test]
fn a_failing_log_is_reported() {
    let site = Site::start(&[]);
    assert_eq!(site.metrics()["bloomgate_log_failing"], 0.0);
    site.server.limit_file_size(Some(64 << 10));
    let mut client = site.server.connect();
    client.send(&["SET", "large", &"x".repeat(1 << 20)]).unwrap();
    site.wait_for_metric("bloomgate_log_failing", 1.0);
}

#[test]
fn the_alerts_use_only_metrics_that_exist() {
    let site = Site::start(&[]);
    site.server.connect().run("BF.ADD users alder");
    let metrics = site.metrics();
    let served: BTreeSet<_> =
        metrics.keys().filter_map(|series| series.split('{').next()).collect();
    let rules = fs::read_to_string(repository_path("examples/alerts.yml")).unwrap();
    let words = rules.split(|letter: char| letter != '_' && !letter.is_alphabetic());
    let used: Vec<_> = words.filter(|word| word.starts_with("bloomgate_")).collect();
    assert!(used.len() >= 4 && used.iter().all(|name| served.contains(name)), "{used:?}");
}

#[track_caller]
fn assert_accepted(promtool: &mut Command) {
    let output = promtool.output().expect("promtool is on the PATH");
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let site = Site::start(&[]);
    add_awkward_names(&site);
    site.server.connect().run("NO-SUCH-COMMAND").assert_error("unknown");
    let scrape = site.server.scratch("metrics");
    fs::write(&scrape, site.get("/metrics")).unwrap();
    let input = File::open(scrape).unwrap();
    assert_accepted(Command::new("promtool").args(["check", "metrics"]).stdin(input));
}

#[test]
#[ignore = "needs promtool"]
fn the_alerts_are_valid_and_fire_when_they_should() {
    for (action, file) in [("check", "examples/alerts.yml"), ("test", "tests/http/alerts-test.yml")]
    {
        assert_accepted(
            Command::new("promtool").args([action, "rules"]).arg(repository_path(file)),
        );
    }
}

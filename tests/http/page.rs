//! The page, and the JSON behind its calculator.

use std::process::Command;

use crate::client::Site;
use crate::support::{items, repository_path};

#[test]
fn the_page_may_load_nothing_from_elsewhere() {
    let answer = Site::start(&[]).ask("GET /", &[]);
    let policy = answer.header("content-security-policy");
    assert!(policy.starts_with("default-src 'none';"), "{policy}");
    let mut sources = policy.split(';').flat_map(|directive| directive.split_whitespace().skip(1));
    assert!(sources.all(|source| ["'none'", "'self'", "'script'"].contains(&source)), "{policy}");
    assert_eq!(answer.header("x-content-type-options"), "nosniff");
}

#[test]
fn the_page_is_told_what_the_settings_give_up() {
    let site = Site::start(&["--appendfsync", "everysec"]);
    let risks = || site.json("/api/status")["risks"].to_string();
    assert!(risks().contains("`appendfsync everysec`, a power cut loses"), "{}", risks());
    site.server.connect().run("CONFIG SET appendfsync always appendonly no").assert_ok();
    assert!(risks().contains("`appendonly no`") && !risks().contains("appendfsync"), "{}", risks());
    site.server.connect().run("CONFIG SET appendonly yes").assert_ok();
    assert_eq!(risks(), "[]");
}

#[test]
fn the_calculator_gives_the_size_that_the_server_allocates() {
    let site = Site::start(&[]);
    let mut client = site.server.connect();
    client.run("BF.RESERVE users 0.001 1000000").assert_ok();
    let allocated = client.run("BF.STATS users").field("bytes").int();
    let curves = site.json("/api/size?items=1000000&error=0.001");
    assert_eq!(curves[1]["kind"], "bloom");
    assert_eq!(curves[1]["full"]["bytes"], allocated);
}

#[test]
fn the_calculator_answers_throughout_its_range_and_refuses_the_rest() {
    let site = Site::start(&[]);
    for (items, rate) in [(1u64, 0.25), (1, 1e-12), (5_000_000_000, 0.25), (5_000_000_000, 1e-12)] {
        let curves = site.json(&format!("/api/size?items={items}&error={rate}"));
        let (textbook, ours) = curves.as_array().unwrap().split_first().unwrap();
        let worst = |curve: &serde_json::Value| {
            let points = curve["points"].as_array().unwrap().iter();
            points.map(|point| point["error_rate"].as_f64().unwrap()).fold(0.0, f64::max)
        };
        assert!(worst(textbook) > rate, "{items} at {rate}");
        assert_eq!(ours.len(), 4);
        assert!(ours.iter().all(|curve| worst(curve) <= rate), "{items} at {rate}");
    }
    for (query, cause) in [
        ("", "items"),
        ("items=0&error=0.01", "items"),
        ("items=18446744073709551615&error=0.01", "items"),
        ("items=5000000001&error=0.01", "items"),
        ("items=%ff&error=0.01", "items"),
        ("items=5", "rate"),
        ("items=5&error=NaN", "rate"),
        ("items=5&error=1e-300", "rate"),
        ("items=5&error=1", "rate"),
    ] {
        let answer = site.ask(&format!("GET /api/size?{query}"), &[]);
        assert!(answer.status == 400 && answer.body.contains(cause), "{query}: {answer:?}");
    }
}

#[test]
#[ignore = "needs node, chromium, and playwright-core under $NODE_PATH"]
fn the_page_works_in_a_browser() {
    let site = Site::start(&["--requirepass", "secret"]);
    let mut client = site.server.connect();
    client.run("AUTH secret").assert_ok();
    client.run("BF.RESERVE users 0.01 10000").assert_ok();
    client.count("BF.MADD users", &items("in", 0..5000));
    client.run("BF.READY users").assert_ok();
    client.count("BF.MEXISTS users", &items("in", 0..100));
    client.count("BF.MEXISTS users", &items("out", 0..300));
    client.call(&["BF.ADD", "<img src=x onerror=alert(1)>", "item"]);
    client.call(&["BF.ADD", &"long".repeat(100), "item"]);
    client.call(&["CF.RESERVE", "overfull", "1000", "LAYOUT", "redis"]).assert_ok();
    client.for_each("CF.ADD overfull", &items("in", 0..5000));

    let output = Command::new("node")
        .arg(repository_path("tests/http/browser.js"))
        .args([site.port, site.server.port].map(|port| port.to_string()))
        .arg("secret")
        .output()
        .expect("node is on the PATH");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

//! The programs in `examples/`, and the guide that quotes them.

use std::fs;
use std::process::Command;

use crate::cluster::{Cluster, succeed};
use crate::loader::*;
use crate::postgres::{ALL_USERS, create_users};
use crate::support::{Server, repository_path};

fn rust_example(name: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.args(["run", "--quiet", "--example", name, "--"]).current_dir(repository_path(""));
    // Build scripts watch some of what Cargo sets for a test, and would all run again.
    for (variable, _) in std::env::vars() {
        if variable.starts_with("CARGO_PKG_") || variable.starts_with("CARGO_MANIFEST_") {
            command.env_remove(variable);
        }
    }
    command
}

fn assert_snippet_guards(mut snippet: Command) {
    let (server, cluster) = (Server::start(&[]), Cluster::start());
    let (database, url) = (cluster.connect(), cluster.url());
    let mut users = create_users(&database, 10);
    let load = [&["--postgres", &url, "--query", ALL_USERS][..], &EXACT].concat();
    Loader::start(&server, &load).succeeds();
    // Only a lookup that skips the guard could find this one.
    database.run("INSERT INTO users VALUES ('unannounced')");

    snippet.env("BLOOMGATE_URL", server.url()).env("DATABASE_URL", &url);
    let output = succeed(snippet.args(["ada", "ada", "user:3", "unannounced"]));
    assert_eq!(output, "ada exists\nuser:3 exists\nunannounced is unknown\n");
    assert_eq!(database.column("SELECT name FROM users WHERE name = 'ada'"), ["ada"]);
    users.push("ada".into());
    assert_holds(&server, &users, "after the sign-up");
}

fn script(program: &str, path: &str) -> Command {
    let mut command = Command::new(program);
    command.arg(repository_path(path));
    command
}

#[test]
#[ignore = "needs PostgreSQL and Python"]
fn the_python_snippet_guards_a_table() {
    let python = std::env::var("INTEROP_PYTHON").expect("INTEROP_PYTHON must be set");
    assert_snippet_guards(script(&python, "examples/sign_up.py"));
}

#[test]
#[ignore = "needs PostgreSQL and Node"]
fn the_node_snippet_guards_a_table() {
    assert_snippet_guards(script("node", "examples/sign_up.js"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_rust_snippet_guards_a_table() {
    assert_snippet_guards(rust_example("sign_up"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_demonstration_keeps_94_percent_of_queries_from_the_database() {
    let (server, cluster) = (Server::start(&[]), Cluster::start());
    let mut example = rust_example("guard_postgres");
    example.args(["--users", "50000", "--lookups", "100000", "--url", &server.url()]);
    example.args(["--postgres", &cluster.url(), "--bloomgate", env!("CARGO_BIN_EXE_bloomgate")]);
    let output = succeed(&mut example);
    let figure = |label| -> u64 {
        let rest = output.lines().find_map(|line| line.strip_prefix(label)).expect(label);
        rest.split_whitespace().next().unwrap().parse().unwrap()
    };
    assert_eq!((figure("users found:"), figure("users refused:")), (5_000, 0), "{output}");
    assert!((5_000..=6_000).contains(&figure("database queries:")), "{output}");
}

#[test]
fn the_guide_quotes_the_snippets_verbatim() {
    let read = |path: &str| fs::read_to_string(repository_path(path)).unwrap();
    let guide = read("docs/guard.md");
    for (language, extension) in [("python", "py"), ("js", "js"), ("rust", "rs")] {
        let (_, rest) = guide.split_once(&format!("```{language}\n")).expect(language);
        let (quoted, _) = rest.split_once("```").unwrap();
        assert!(quoted.contains("BF.GUARD"), "{language}");
        assert!(read(&format!("examples/sign_up.{extension}")).contains(quoted), "{language}");
    }
}

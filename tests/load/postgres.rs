//! PostgreSQL as the source.

use crate::cluster::{Cluster, Session};
use crate::loader::*;
use crate::support::{Certificates, Server, items, wait_until};

pub const ALL_USERS: &str = "SELECT name FROM users";

pub fn create_users(session: &Session, count: usize) -> Vec<String> {
    session.run(&format!(
        "CREATE TABLE users (name text PRIMARY KEY);
         INSERT INTO users SELECT 'user:' || n FROM generate_series(0, {count} - 1) AS n"
    ));
    items("user", 0..count)
}

fn load(server: &Server, url: &str, sql: &str, flags: &[&str]) -> Loader {
    Loader::start(server, &[&["--postgres", url, "--query", sql], flags, &EXACT].concat())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_query_sizes_and_fills_the_filter_or_leaves_it_alone() {
    let (server, cluster) = (Server::start(&[]), Cluster::start());
    let (url, users) = (cluster.url(), create_users(&cluster.connect(), 20_000));
    load(&server, &url, "SELECT name FROM users;\n", &[]).succeeds();
    assert_eq!(stat(&server, "capacity"), 25_000);

    let fails_late = "SELECT 100000 / (19000 - n) + n FROM generate_series(1, 20000) AS n";
    let refusals = [
        ("SELECT nothing FROM users", "does not exist"),
        ("SELECT name, name FROM users", "one column"),
        ("SELECT name FROM users WHERE false", "empty"),
        ("SELECT name FROM users LIMIT 10", "under half"),
        ("SELECT 1.50", "cast it to text"),
        ("DELETE FROM users RETURNING name", "read-only"),
        (fails_late, "division by zero"),
    ];
    for (sql, cause) in refusals {
        load(&server, &url, sql, &["--capacity", "30k"]).fails(cause);
    }
    cluster.connect().run(
        "CREATE USER tenant; GRANT SELECT ON users TO tenant;
         ALTER TABLE users ENABLE ROW LEVEL SECURITY;
         CREATE POLICY most ON users USING (name <> 'user:7')",
    );
    load(&server, &cluster.url_for("tenant", "postgres"), ALL_USERS, &[]).fails("row-level");
    assert_holds(&server, &users, "after the refusals");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn values_are_spelled_as_an_application_sends_them() {
    let (server, cluster) = (Server::start(&[]), Cluster::start());
    cluster.connect().run("CREATE TYPE plan AS ENUM ('free'); CREATE DOMAIN id AS bigint");
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let cases: [(&str, &[&str]); 8] = [
        ("VALUES (1::int2), (-2::int2), (NULL)", &["1", "-2"]),
        ("VALUES (70000)", &["70000"]),
        ("VALUES (9007199254740993::id)", &["9007199254740993"]),
        (&format!("VALUES ('{}'::uuid)", uuid.to_uppercase()), &[uuid]),
        ("VALUES ('ab'::char(4))", &["ab  ", "ab"]),
        (r"VALUES (E'a\\b\nc'), (''), ('zoë')", &["a\\b\nc", "", "zoë"]),
        (r"VALUES ('\x610062'::bytea)", &["a\0b"]),
        ("VALUES ('free'::plan) -- a comment", &["free"]),
    ];
    for (sql, expected) in cases {
        load(&server, &cluster.url(), sql, &["--force"]).succeeds();
        assert_holds(&server, expected, sql);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_that_was_added_before_the_rebuild_and_committed_after_it_is_kept() {
    let (server, cluster) = (Server::start(&[]), Cluster::start());
    let session = cluster.connect();
    let mut users = create_users(&session, 100);
    session.run("ALTER DATABASE postgres SET default_transaction_isolation = 'repeatable read'");
    let ways =
        [("open", "", "COMMIT"), ("prepared", "PREPARE TRANSACTION 'p'", "COMMIT PREPARED 'p'")];
    for (name, pause, commit) in ways {
        // Being the newest transaction, this one is not on a snapshot's list of running ones.
        session.run(&format!("BEGIN; INSERT INTO users VALUES ('{name}'); {pause}"));
        server.connect().run(&format!("BF.ADD users {name}"));
        let loader = load(&server, &cluster.url(), ALL_USERS, &[]);
        wait_until("the loader waits", || loader.output().contains("waiting for"));
        session.run(commit);
        loader.succeeds();
        users.push(name.into());
        assert_holds(&server, &users, name);
    }
    session.run("BEGIN; INSERT INTO users VALUES ('never')");
    load(&server, &cluster.url(), ALL_USERS, &["--wait", "0.1"]).fails("is still open");
    assert_holds(&server, &users, "after giving up");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_standby_is_refused() {
    let (server, standby) = (Server::start(&[]), Cluster::start_as_standby());
    load(&server, &standby.url(), "VALUES ('a')", &[]).fails("is a standby");
    assert_eq!(server.connect().run("EXISTS users"), "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_follows_the_parameters_of_the_url() {
    let (ours, theirs) = (Certificates::generate(), Certificates::generate());
    let (server, cluster) = (Server::start(&[]), Cluster::start_with_tls(&ours));
    Session::to(&cluster.url_for("postgres", "template1")).run("CREATE USER certified");
    let with = |user, parameters: &str| {
        let url = format!("{}?{parameters}", cluster.url_for(user, "postgres"));
        load(&server, &url, "VALUES ('a')", &[])
    };
    let verified = format!("sslmode=verify-full&sslrootcert={}", ours.authority);
    let identity = format!("sslcert={}&sslkey={}", ours.certificate, ours.key);
    with("postgres", "sslmode=disable").fails("no encryption");
    with("postgres", "sslmode=verify-full").fails("invalid peer certificate");
    with("postgres", &format!("sslrootcert={}", theirs.authority))
        .fails("invalid peer certificate");
    let output = with("certified:s3cret", &verified).fails("client certificate");
    assert!(!output.contains("s3cret"), "{output}");
    with("postgres", "").succeeds();
    with("postgres", "sslmode=require").succeeds();
    with("postgres", &verified).succeeds();
    with("certified", &format!("{verified}&{identity}")).succeeds();
    assert_holds(&server, &["a"], "through TLS");
}

//! Stock client libraries, each with a script in `clients/` that takes the server's URL.

use std::process::Command;

use crate::program::{Program, assert_contains, required_variable};
use crate::support::{Server, repository_path};

fn run_with_and_without_a_password(interpreter: &str, script: &str, args: &[&str]) {
    for (settings, login) in [(&[][..], ""), (&["--requirepass", "secret"][..], ":secret@")] {
        let server = Server::start(settings);
        let mut command = Command::new(interpreter);
        command.arg(repository_path("tests/interop/clients").join(script));
        command.arg(format!("redis://{login}127.0.0.1:{}", server.port)).args(args);
        assert_contains(&Program::start(&mut command).finish(), "all checks passed");
    }
}

#[test]
#[ignore = "needs INTEROP_PYTHON with redis-py"]
fn redis_py_works() {
    for protocol in [&[][..], &["2"], &["3"]] {
        run_with_and_without_a_password(
            &required_variable("INTEROP_PYTHON"),
            "py_sync.py",
            protocol,
        );
    }
}

#[test]
#[ignore = "needs INTEROP_PYTHON with redis-py"]
fn redis_py_works_under_asyncio() {
    run_with_and_without_a_password(&required_variable("INTEROP_PYTHON"), "py_asyncio.py", &[]);
}

#[test]
#[ignore = "needs node, and redis in NODE_PATH"]
fn node_redis_works() {
    for protocol in [&[][..], &["2"], &["3"]] {
        run_with_and_without_a_password("node", "node_redis.js", protocol);
    }
}

#[test]
#[ignore = "needs node, and ioredis in NODE_PATH"]
fn ioredis_works() {
    run_with_and_without_a_password("node", "node_ioredis.js", &[]);
}

//! Stock client libraries, each with a script in `clients/` that takes the server's URL.

use std::process::Command;

use crate::program::{Program, assert_contains, required_variable};
use crate::support::{Server, repository_path};

pub fn java(class: &str) -> Command {
    let mut command = Command::new("java");
    command.args(["-ea", "-cp", &required_variable("INTEROP_CLASSPATH"), class]);
    command
}

#[track_caller]
pub fn assert_passes(command: &mut Command) {
    assert_contains(&Program::start(command).finish(), "all checks passed");
}

fn run_program(program: impl Fn() -> Command, args: &[&str]) {
    for (settings, login) in [(&[][..], ""), (&["--requirepass", "secret"][..], ":secret@")] {
        let server = Server::start(settings);
        assert_passes(
            program().arg(format!("redis://{login}127.0.0.1:{}", server.port)).args(args),
        );
    }
}

fn run_with_and_without_a_password(interpreter: &str, script: &str, args: &[&str]) {
    let program = || {
        let mut command = Command::new(interpreter);
        command.arg(repository_path("tests/interop/clients").join(script));
        command
    };
    run_program(program, args);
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

#[test]
#[ignore = "needs INTEROP_PYTHON with pottery, cashews and scrapy-redis-bloomfilter"]
fn pythons_own_filters_work() {
    run_with_and_without_a_password(&required_variable("INTEROP_PYTHON"), "py_guards.py", &[]);
}

#[test]
#[ignore = "needs java, and INTEROP_CLASSPATH"]
fn redisson_works() {
    run_program(|| java("RedissonCheck"), &[]);
}

#[test]
#[ignore = "needs java, and INTEROP_CLASSPATH"]
fn spring_data_redis_works_over_lettuce() {
    run_program(|| java("SpringCheck"), &[]);
}

#[test]
#[ignore = "needs java, and INTEROP_CLASSPATH"]
fn jedis_works() {
    run_program(|| java("JedisCheck"), &[]);
}

#[test]
#[ignore = "needs go-clients, built from clients/go"]
fn go_redis_and_go_zero_work() {
    run_program(|| Command::new("go-clients"), &[]);
}

//! A Redis server on a free port, and a Bloomgate that follows one. Shared with the `peer` tests.
#![allow(dead_code)]

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::program::Program;
use crate::support::{Connection, Server, free_port, wait_until};

pub struct Redis {
    pub port: u16,
    program: Program,
    dir: TempDir,
}

impl Redis {
    #[track_caller]
    pub fn start(args: &[&str]) -> Self {
        Self::try_start(Command::new("redis-server").args(args), TempDir::new().unwrap()).unwrap()
    }

    /// Returns the server's log if it stops instead of getting ready.
    pub fn try_start(command: &mut Command, dir: TempDir) -> Result<Self, String> {
        let port = free_port();
        command.args(["--repl-diskless-sync-delay", "0"]);
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", "", "--dir"]);
        let mut program = Program::start(command.arg(dir.path()));
        wait_until("Redis is ready or has stopped", || {
            program.status().is_some() || program.output().contains("Ready to accept connections")
        });
        match program.status() {
            None => Ok(Self { port, program, dir }),
            Some(_) => Err(program.output()),
        }
    }

    pub fn connect(&self) -> Connection {
        Connection::to(self.port)
    }

    pub fn snapshot_path(&self) -> PathBuf {
        self.dir.path().join("dump.rdb")
    }

    /// A Bloomgate that has been told to follow this server.
    #[track_caller]
    pub fn follower(&self, args: &[&str]) -> Server {
        let follower = Server::start(args);
        follower.connect().run(&format!("REPLICAOF 127.0.0.1 {}", self.port)).assert_ok();
        follower
    }
}

/// Waits until the follower has applied all that the primary has done so far.
#[track_caller]
pub fn wait_for_follower(primary: &mut Connection, follower: &mut Connection) {
    let offset = primary.info_number("master_repl_offset");
    wait_until("the follower has caught up", || {
        let info = follower.info();
        let error = info.get("master_link_error");
        assert!(!error.is_some_and(|error| error.contains("stopped following")), "{error:?}");
        info["master_link_status"] == "up"
            && info["slave_repl_offset"].parse::<u64>().unwrap() >= offset
    });
}

/// Waits until the follower says that its link is down for a reason that contains `cause`.
#[track_caller]
pub fn wait_for_link_error(follower: &mut Connection, cause: &str) -> String {
    let mut error = None;
    wait_until(&format!("the link is down because of {cause}"), || {
        error = follower.info().remove("master_link_error").filter(|error| error.contains(cause));
        error.is_some()
    });
    error.unwrap()
}

pub fn wait_for_link(follower: &mut Connection) {
    wait_until("the link is up", || follower.info()["master_link_status"] == "up");
}

/// Runs commands that must all succeed.
#[track_caller]
pub fn run_all(connection: &mut Connection, commands: &[&str]) {
    for command in commands {
        let reply = connection.run(command);
        assert!(!reply.is_error(), "{command} gave {reply:?}");
    }
}

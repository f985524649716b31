//! A Bloomgate process on a free port with a directory of its own, killed when it is dropped.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use tempfile::TempDir;

use super::{Connection, wait_until};

pub fn binary() -> Command {
    Command::new(env!("CARGO_BIN_EXE_bloomgate"))
}

/// A loopback port that no other test is given while this process lives.
pub fn free_port() -> u16 {
    // The lock files keep test processes apart. The ports lie below the kernel's own range, so no
    // outgoing connection takes one while its server is being restarted.
    static CLAIMS: Mutex<Vec<File>> = Mutex::new(Vec::new());
    loop {
        let port = fastrand::u16(10_000..32_000);
        let Ok(claim) =
            File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("port-{port}")))
        else {
            continue;
        };
        if claim.try_lock().is_ok() && TcpListener::bind(("127.0.0.1", port)).is_ok() {
            CLAIMS.lock().unwrap().push(claim);
            return port;
        }
    }
}

pub struct Server {
    pub port: u16,
    /// What follows the program's name, besides the port and the directory.
    pub args: Vec<String>,
    /// A program that runs the server, such as `prlimit`, with its arguments.
    pub wrapper: Vec<String>,
    home: TempDir,
    child: Option<Child>,
    /// What the runs before the latest have logged.
    earlier_logs: String,
}

impl Server {
    /// Not started yet. A configuration file must come first in `args`.
    pub fn new(args: &[&str]) -> Self {
        let home = TempDir::new().unwrap();
        let args = args.iter().map(|arg| arg.to_string()).collect();
        fs::create_dir(home.path().join("data")).unwrap();
        File::create(home.path().join("stderr")).unwrap();
        Self {
            port: free_port(),
            args,
            wrapper: Vec::new(),
            home,
            child: None,
            earlier_logs: String::new(),
        }
    }

    pub fn start(args: &[&str]) -> Self {
        let mut server = Self::new(args);
        server.run();
        server
    }

    /// The data directory.
    pub fn dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// A path for a test's own file, outside the data directory.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// What the latest run has logged.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch("stderr")).unwrap()).into()
    }

    /// Starts the process and does not wait for it.
    pub fn spawn(&mut self) {
        assert!(self.child.is_none(), "the server is running already");
        let mut words =
            self.wrapper.iter().map(String::as_str).chain([env!("CARGO_BIN_EXE_bloomgate")]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(&self.args)
            .args(["--port", &self.port.to_string(), "--dir"])
            .arg(self.dir());
        self.earlier_logs += &self.log();
        let log = File::create(self.scratch("stderr")).unwrap();
        self.child = Some(command.stdin(Stdio::null()).stderr(log).spawn().unwrap());
    }

    /// Starts the server, and returns its log if it stops instead of getting ready.
    pub fn try_run(&mut self) -> Result<(), String> {
        self.spawn();
        let mut status = None;
        wait_until("the server is ready or has stopped", || {
            status = self.child.as_mut().unwrap().try_wait().unwrap();
            status.is_some() || self.log().contains(" is ready on ")
        });
        let Some(status) = status else { return Ok(()) };
        self.child = None;
        assert!(
            matches!(status.code(), Some(1 | 2)),
            "the server ended with {status}: {}",
            self.log()
        );
        Err(self.log())
    }

    #[track_caller]
    pub fn run(&mut self) {
        self.try_run().unwrap_or_else(|log| panic!("the server did not start: {log}"));
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("the server is running").id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    /// Writes past this size fail, as on a full disk.
    pub fn limit_file_size(&self, bytes: Option<u64>) {
        let limit = Rlimit { current: bytes, maximum: None };
        prlimit(Pid::from_raw(self.pid() as i32), Resource::Fsize, limit).unwrap();
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let child = self.child.as_mut().expect("the server is running");
        let mut status = None;
        wait_until("the server has stopped", || {
            status = child.try_wait().unwrap();
            status.is_some()
        });
        self.child = None;
        status.unwrap()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait_for_exit();
    }

    /// A clean shutdown.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.wait_for_exit().success(), "{}", self.log());
    }

    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.run();
    }

    #[track_caller]
    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.run();
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn connect(&self) -> Connection {
        Connection::to(self.port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
        let logs = self.earlier_logs.clone() + &self.log();
        if std::thread::panicking() {
            eprintln!("the server on port {} logged:\n{logs}", self.port);
        } else {
            assert!(!logs.contains("panicked"), "a run of the server panicked:\n{logs}");
        }
    }
}

//! A server under measurement, pinned to the first core while the load has the second.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::time::ClockId;
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::support::{Certificates, Connection, free_port};

/// For both servers, unless a suite says otherwise: waiting for the disk would hide the rest.
const COMMON_SETTINGS: [&str; 2] = ["--appendfsync", "everysec"];
const PEER_SETTINGS: [&str; 6] =
    ["--save", "", "--appendonly", "yes", "--auto-aof-rewrite-percentage", "0"];

pub const SERVER_CORE: usize = 0;
pub const LOAD_CORE: usize = 1;

pub fn pin_thread(core: usize) {
    let mut cores = CpuSet::new();
    cores.set(core).unwrap();
    sched_setaffinity(Pid::from_raw(0), &cores).expect("the benchmark needs two cores");
}

fn new_home() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub struct Contender {
    pub is_peer: bool,
    pub port: u16,
    pub tls_port: u16,
    pub certificates: Certificates,
    pub home: TempDir,
    pub cores: &'static str,
    command: Vec<String>,
    child: Option<Child>,
}

impl Contender {
    pub fn bloomgate(settings: &[&str]) -> Self {
        Self::new(
            false,
            [env!("CARGO_BIN_EXE_bloomgate")]
                .iter()
                .chain(&COMMON_SETTINGS)
                .chain(settings)
                .copied(),
        )
    }

    pub fn peer(command: &str, settings: &[&str]) -> Self {
        Self::new(
            true,
            command
                .split_whitespace()
                .chain(PEER_SETTINGS)
                .chain(COMMON_SETTINGS)
                .chain(settings.iter().copied()),
        )
    }

    fn new<'a>(is_peer: bool, command: impl Iterator<Item = &'a str>) -> Self {
        Self {
            is_peer,
            port: free_port(),
            tls_port: 0,
            certificates: Certificates::generate(),
            home: new_home(),
            cores: "0",
            command: command.map(String::from).collect(),
            child: None,
        }
    }

    pub fn socket_path(&self) -> PathBuf {
        std::env::temp_dir().join(format!("bloomgate-bench-{}.sock", self.port))
    }

    /// Returns how long it took until the server answered with its data loaded.
    pub fn start(&mut self) -> Duration {
        let mut command = Command::new("taskset");
        command.args(["-c", self.cores]).args(&self.command).args([
            "--bind",
            "127.0.0.1",
            "--port",
            &self.port.to_string(),
        ]);
        command.arg("--dir").arg(self.home.path()).arg("--unixsocket").arg(self.socket_path());
        if self.tls_port != 0 {
            command
                .args(["--tls-port", &self.tls_port.to_string(), "--tls-auth-clients", "no"])
                .args(self.certificates.flags());
        }
        let started = Instant::now();
        let child =
            self.child.insert(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        while !Connection::try_to(self.port)
            .and_then(|mut client| client.try_call(&["PING"]))
            .is_ok_and(|reply| reply == "+PONG")
        {
            assert!(child.try_wait().unwrap().is_none(), "{command:?} stopped");
            std::thread::sleep(Duration::from_millis(1));
        }
        started.elapsed()
    }

    pub fn start_empty(&mut self) {
        self.kill();
        self.home = new_home();
        self.start();
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
            let _ = std::fs::remove_file(self.socket_path());
        }
    }

    pub fn connect(&self) -> Connection {
        Connection::to(self.port)
    }

    /// Runs commands that must not fail, separated by semicolons. A `~` is a space inside a word.
    pub fn run(&self, commands: &str) {
        for command in commands.split("; ").filter(|command| !command.is_empty()) {
            let reply = self
                .connect()
                .call(&command.split(' ').map(|word| word.replace('~', " ")).collect::<Vec<_>>());
            assert!(!reply.is_error(), "{command}: {reply:?}");
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    /// User and system, of all its threads.
    pub fn cpu_time(&self) -> Duration {
        ClockId::pid_cpu_clock_id(Pid::from_raw(self.pid() as i32)).unwrap().now().unwrap().into()
    }

    /// With that of its child processes, counting shared pages once.
    pub fn resident_bytes(&self) -> f64 {
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.pid()))
            .unwrap_or_default();
        let of = |pid: &str| {
            let summary = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
            summary
                .lines()
                .find_map(|line| line.strip_prefix("Pss:"))?
                .split_whitespace()
                .next()?
                .parse::<f64>()
                .ok()
        };
        children
            .split_whitespace()
            .chain([self.pid().to_string().as_str()])
            .filter_map(of)
            .sum::<f64>()
            * 1024.0
    }

    pub fn is_saving(&self) -> bool {
        self.connect().run("INFO persistence").text().contains("rdb_bgsave_in_progress:1")
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        self.kill();
    }
}

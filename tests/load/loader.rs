//! Runs the loader against the filter `users`, and looks at what it left.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, ChildStdin, Command, Stdio};

use flate2::Compression;
use flate2::write::GzEncoder;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::support::{Server, binary, wait_until};

/// So tight that every item is counted, and no stranger is found.
pub const EXACT: [&str; 2] = ["--error", "1e-12"];

pub fn command(url: &str, args: &[&str]) -> Command {
    let mut command = binary();
    command.args(["load", "users", "--url", url]).args(args);
    command
}

/// A loader that is running, and is killed when this is dropped.
pub struct Loader {
    child: Child,
    output: NamedTempFile,
}

impl Loader {
    pub fn start(server: &Server, args: &[&str]) -> Self {
        Self::spawn(&mut command(&server.url(), args))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let sink = || File::options().append(true).open(output.path()).unwrap();
        let child = command.stdin(Stdio::piped()).stdout(sink()).stderr(sink()).spawn().unwrap();
        Self { child, output }
    }

    pub fn input(&mut self) -> &mut ChildStdin {
        self.child.stdin.as_mut().unwrap()
    }

    pub fn feed(mut self, bytes: impl AsRef<[u8]>) -> Self {
        // A loader that refuses its job does not read on.
        let _ = self.input().write_all(bytes.as_ref());
        drop(self.child.stdin.take());
        self
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn output(&self) -> String {
        fs::read_to_string(self.output.path()).unwrap()
    }

    #[track_caller]
    fn ends_with(mut self, code: i32) -> String {
        wait_until("the loader has ended", || self.child.try_wait().unwrap().is_some());
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", self.output());
        self.output()
    }

    #[track_caller]
    pub fn succeeds(self) -> String {
        self.ends_with(0)
    }

    #[track_caller]
    pub fn fails(self, cause: &str) -> String {
        let output = self.ends_with(1);
        assert!(output.contains(cause), "expected {cause:?} in {output:?}");
        output
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Loads a file with these contents.
pub fn load_file(server: &Server, contents: impl AsRef<[u8]>, args: &[&str]) -> Loader {
    let path = server.scratch("source");
    fs::write(&path, contents).unwrap();
    Loader::start(server, &[&[path.to_str().unwrap()], args].concat())
}

pub fn as_lines(items: &[String]) -> String {
    items.iter().flat_map(|item| [item, "\n"]).collect()
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

/// A field of `BF.STATS`, or 0 if there is no filter.
pub fn stat(server: &Server, field: &str) -> i64 {
    let stats = server.connect().run("BF.STATS users");
    if stats.is_error() { 0 } else { stats.field(field).int() }
}

pub fn wait_for_rebuild(server: &Server) {
    wait_until("the rebuild has begun", || stat(server, "rebuilding") == 1);
}

/// The filter is ready, is not being rebuilt, and holds these items and no others.
#[track_caller]
pub fn assert_holds(server: &Server, items: &[impl AsRef<[u8]>], case: &str) {
    assert_eq!((stat(server, "ready"), stat(server, "rebuilding")), (1, 0), "{case}");
    assert_eq!(server.connect().count("BF.MEXISTS users", items), items.len(), "{case}");
    assert_eq!(stat(server, "items"), items.len() as i64, "{case}");
}

#[track_caller]
pub fn assert_reads(server: &Server, contents: &[u8], args: &[&str], items: &[impl AsRef<[u8]>]) {
    server.connect().run("DEL users");
    load_file(server, contents, &[args, &EXACT].concat()).succeeds();
    let shown = &contents[..contents.len().min(200)];
    assert_holds(server, items, &shown.escape_ascii().to_string());
}

#[track_caller]
pub fn assert_refuses(server: &Server, contents: &[u8], args: &[&str], cause: &str) -> String {
    server.connect().run("DEL users");
    let output = load_file(server, contents, args).fails(cause);
    assert_eq!((stat(server, "ready"), stat(server, "rebuilding")), (0, 0), "{output}");
    output
}

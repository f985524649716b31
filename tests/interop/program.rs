//! An outside program, killed when it is dropped. Shared with the `peer` tests.
#![allow(dead_code)]

use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::NamedTempFile;

use crate::support::wait_until;

pub struct Program {
    name: String,
    child: Child,
    output: NamedTempFile,
}

impl Program {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        Self::start_reading(command, Stdio::null())
    }

    #[track_caller]
    pub fn start_reading(command: &mut Command, input: impl Into<Stdio>) -> Self {
        let (name, output) =
            (command.get_program().display().to_string(), NamedTempFile::new().unwrap());
        let sink = || output.as_file().try_clone().unwrap();
        match command.stdin(input).stdout(sink()).stderr(sink()).spawn() {
            Ok(child) => Self { name, child, output },
            Err(error) => panic!("cannot run {name}: {error}"),
        }
    }

    /// Standard output and standard error so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.output.path()).unwrap()).into()
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Waits for the program to succeed, and returns its output.
    #[track_caller]
    pub fn finish(mut self) -> String {
        wait_until(&format!("{} has ended", self.name), || self.status().is_some());
        let status = self.status().unwrap();
        assert!(status.success(), "{} ended with {status}", self.name);
        self.output()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("{} wrote:\n{}", self.name, self.output());
        }
    }
}

#[track_caller]
pub fn required_variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"))
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

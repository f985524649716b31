//! A shell command whose output is the source.

use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Dropping it ends the command and all that the command has started.
pub struct Running(Child);

impl Running {
    pub fn start(line: &str) -> Result<(Self, ChildStdout)> {
        let spawn = |shell, flags: &[&str]| {
            let mut command = Command::new(shell);
            command.args(flags).args(["-c", line]).process_group(0);
            command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()
        };
        // Without pipefail, `export | cut` succeeds when the export dies halfway.
        let mut child = match spawn("bash", &["-o", "pipefail"]) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                spawn("sh", if line.contains('|') { &["-o", "pipefail"] } else { &[] })
            }
            spawned => spawned,
        }
        .context("cannot start a shell")?;
        let output = child.stdout.take().context("the command has no output")?;
        Ok((Self(child), output))
    }

    pub async fn finish(mut self) -> Result<()> {
        loop {
            if let Some(status) = self.0.try_wait()? {
                ensure!(status.success(), "the command failed with {status}");
                return Ok(());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Once the child has been reaped, its id may be another process's.
        if let Ok(None) = self.0.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.0), Signal::TERM);
        }
    }
}

//! A throwaway PostgreSQL cluster on a free loopback port.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls};

use crate::support::{Certificates, free_port};

pub struct Cluster {
    port: u16,
    home: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        let cluster = Self::initialised();
        cluster.run("");
        cluster
    }

    pub fn start_as_standby() -> Self {
        let cluster = Self::initialised();
        cluster.install("standby.signal", "");
        cluster.run("");
        cluster
    }

    /// Takes only TLS connections, and asks the user `certified` for a certificate.
    pub fn start_with_tls(certificates: &Certificates) -> Self {
        let cluster = Self::initialised();
        let Certificates { authority, certificate, key, .. } = certificates;
        for (name, from) in
            [("ca.crt", authority), ("server.crt", certificate), ("server.key", key)]
        {
            cluster.install(name, &fs::read_to_string(from).unwrap());
        }
        let rules = "hostssl all certified 127.0.0.1/32 trust clientcert=verify-ca\n\
                     hostssl all postgres 127.0.0.1/32 trust\n\
                     host template1 postgres 127.0.0.1/32 trust\n";
        cluster.install("pg_hba.conf", rules);
        cluster.run("-c ssl=on -c ssl_ca_file=ca.crt");
        cluster
    }

    fn initialised() -> Self {
        let cluster = Self { port: free_port(), home: TempDir::new().unwrap() };
        fs::set_permissions(cluster.home.path(), Permissions::from_mode(0o777)).unwrap();
        let flags = ["--no-sync", "--auth=trust", "-U", "postgres", "-E", "UTF8", "--locale=C"];
        succeed(cluster.program("initdb").args(flags));
        cluster
    }

    fn run(&self, settings: &str) {
        let settings = format!(
            "-p {} -h 127.0.0.1 -k '' -c fsync=off -c max_prepared_transactions=2 {settings}",
            self.port
        );
        succeed(self.program("pg_ctl").args(["start", "--wait", "-l", "log", "-o", &settings]));
    }

    fn data(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// Writes a file that only the cluster's owner can read.
    fn install(&self, name: &str, contents: &str) {
        let path = self.data().join(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        chown(path, Some(fs::metadata(self.data()).unwrap().uid()), None).unwrap();
    }

    fn program(&self, name: &str) -> Command {
        let directory = std::env::var("POSTGRES_BIN").expect("POSTGRES_BIN must be set");
        let path = Path::new(&directory).join(name);
        let mut command = Command::new(&path);
        // PostgreSQL refuses to run as root.
        if rustix::process::geteuid().is_root() {
            command = Command::new("runuser");
            command.args(["-u", "postgres", "--"]).arg(path);
        }
        command.current_dir(self.home.path()).arg("-D").arg(self.data());
        command
    }

    pub fn url(&self) -> String {
        self.url_for("postgres", "postgres")
    }

    pub fn url_for(&self, user: &str, database: &str) -> String {
        format!("postgres://{user}@127.0.0.1:{}/{database}", self.port)
    }

    pub fn connect(&self) -> Session {
        Session::to(&self.url())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.data().join("postmaster.pid").exists() {
            let _ = self.program("pg_ctl").args(["stop", "-m", "immediate"]).output();
        }
    }
}

/// Runs a program to a successful end, and returns its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub struct Session {
    client: Client,
    runtime: Runtime,
}

impl Session {
    pub fn to(url: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (client, connection) = runtime.block_on(tokio_postgres::connect(url, NoTls)).unwrap();
        runtime.spawn(connection);
        Self { client, runtime }
    }

    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.runtime.block_on(self.client.batch_execute(sql)).unwrap();
    }

    /// The first column, which must be text.
    #[track_caller]
    pub fn column(&self, sql: &str) -> Vec<String> {
        let rows = self.runtime.block_on(self.client.query(sql, &[])).unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    }
}

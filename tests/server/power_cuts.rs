//! A server in this process on a simulated disk, which fails on demand and, when the power goes,
//! keeps, drops or garbles each sector's share of each write that was not synced.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bloomgate::internals::commands::TABLE;
use bloomgate::internals::config::{Fsync, Settings};
use bloomgate::internals::engine::{self, Scratch, Session};
use bloomgate::internals::keyspace::{Access, Authority, Key, Keyspace};
use bloomgate::internals::node::Node;
use bloomgate::internals::persist::log::file::LogFile;
use bloomgate::internals::persist::log::segment::{HEADER_LEN, Header};
use bloomgate::internals::persist::{Directory, Machine, recover, segment_name};
use bloomgate::internals::resp::Requests;
use bloomgate::internals::server;

use rustix::process::{Resource, Rlimit, Signal, setrlimit};

use crate::support::{Connection, Reply, free_port, wait_until};

const SECTOR: u64 = 512;

#[derive(Default)]
struct Disk {
    /// Each with its file, its offset and the bytes that it replaced.
    unsynced: Vec<(Arc<File>, u64, Vec<u8>)>,
    fails_writes: bool,
    fails_syncs: bool,
    holds_syncs: bool,
    /// As on some file systems, writes to the file then wait too.
    held_file: Option<Arc<File>>,
    syncs: usize,
}

struct SimulatedFile(Arc<File>, Arc<Mutex<Disk>>);

impl SimulatedFile {
    fn is_held(&self) -> bool {
        self.1.lock().unwrap().held_file.as_ref().is_some_and(|file| Arc::ptr_eq(file, &self.0))
    }
}

impl LogFile for SimulatedFile {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        wait_until("the sync is over", || !self.is_held());
        let mut disk = self.1.lock().unwrap();
        let written = if disk.fails_writes { &bytes[..bytes.len() / 2] } else { bytes };
        let mut replaced = vec![0; written.len()];
        self.0.read_at(&mut replaced, offset)?;
        disk.unsynced.push((Arc::clone(&self.0), offset, replaced));
        self.0.write_all_at(written, offset)?;
        if disk.fails_writes { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn sync(&self) -> io::Result<()> {
        wait_until("the sync may go on", || {
            let mut disk = self.1.lock().unwrap();
            disk.held_file = disk.holds_syncs.then(|| Arc::clone(&self.0));
            !disk.holds_syncs
        });
        let mut disk = self.1.lock().unwrap();
        disk.syncs += 1;
        let is_failing = disk.fails_syncs;
        for (file, offset, replaced) in disk
            .unsynced
            .extract_if(.., |(file, ..)| Arc::ptr_eq(file, &self.0))
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            // As on Linux, a failed sync drops the pages, and the next one succeeds without them.
            if is_failing {
                file.write_all_at(&replaced, offset)?;
            }
        }
        if is_failing { Err(io::Error::other("input/output error")) } else { Ok(()) }
    }
}

struct Booted {
    session: Session,
    disk: Arc<Mutex<Disk>>,
    runtime: tokio::runtime::Runtime,
}

impl Booted {
    fn new(dir: &Path, fsync: Fsync) -> Self {
        let disk = Arc::<Mutex<Disk>>::default();
        let settings =
            Settings { dir: dir.into(), fsync, bf_error_rate: 1e-12, ..Settings::default() };
        let files_disk = Arc::clone(&disk);
        let machine = Machine {
            boot: Some(fastrand::u64(..).to_string()),
            log_file: Box::new(move |file| {
                Box::new(SimulatedFile(file.into(), Arc::clone(&files_disk)))
            }),
        };
        let node = Arc::new(Node::open(settings, None, machine).unwrap());
        node.load(Duration::ZERO).unwrap();
        Self {
            session: Session::new(&TABLE, node, Arc::default()),
            disk,
            runtime: tokio::runtime::Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .build()
                .unwrap(),
        }
    }

    /// Without `awaits_release`, the change is written but the client has no reply yet.
    fn send(&mut self, command: &str, awaits_release: bool) -> Reply {
        let mut requests = Requests::default();
        let mut reply = bloomgate::internals::resp::Reply::default();
        let mut scratch = Scratch::default();
        requests.buffer = format!("{command}\r\n").into();
        requests.decode(self.session.limits()).unwrap();
        let node = Arc::clone(&self.session.node);
        engine::execute(&node, &mut self.session, &mut requests, &mut reply, &mut scratch);
        if awaits_release && !scratch.held.is_empty() {
            self.runtime.block_on(engine::release(&self.session, &mut reply, &mut scratch));
        }
        let _ = node.storage.log.write_all();
        Reply::read(&mut &reply.buffer[..]).unwrap()
    }

    fn run(&mut self, command: &str) -> Reply {
        self.send(command, true)
    }

    /// Through the real connection loop, on the only worker thread.
    fn connect(&self) -> Connection {
        let listener = self.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let client = Connection::to(listener.local_addr().unwrap().port());
        let (stream, _) = self.runtime.block_on(listener.accept()).unwrap();
        let session = Session::new(&TABLE, Arc::clone(&self.session.node), Arc::default());
        self.runtime.spawn(server::connection::serve(stream, session));
        client
    }

    fn hold_syncs(&self, holds: bool) {
        self.disk.lock().unwrap().holds_syncs = holds;
    }

    fn wait_for_held_sync(&self) {
        wait_until("a sync is under way", || self.disk.lock().unwrap().held_file.is_some());
    }

    /// Leaves in `into` what the disk holds when the power comes back.
    fn cut_power(self, rng: &mut fastrand::Rng, from: &Path, into: &Path) {
        let mut disk = self.disk.lock().unwrap();
        for (file, offset, mut bytes) in disk.unsynced.drain(..).rev() {
            spoil_write(rng, &file, offset, &mut bytes);
        }
        // The old server lives on with its lock, so the files move to a new directory. That would
        // count as a copy, so the state file is told its new home.
        std::fs::create_dir(into).unwrap();
        crate::files(from)
            .into_iter()
            .for_each(|(name, bytes)| std::fs::write(into.join(name), bytes).unwrap());
        let identity = |dir| Directory::at(dir).identity("bloomgate.state").unwrap();
        let state = std::fs::read_to_string(into.join("bloomgate.state")).unwrap();
        std::fs::write(
            into.join("bloomgate.state"),
            state.replace(&identity(from), &identity(into)),
        )
        .unwrap();
        disk.holds_syncs = false;
    }
}

/// Keeps, undoes or garbles each sector's share of a write, and may lose some of the length it added.
fn spoil_write(rng: &mut fastrand::Rng, file: &File, mut offset: u64, mut replaced: &mut [u8]) {
    let start = offset;
    while !replaced.is_empty() {
        let len = replaced.len().min((SECTOR - offset % SECTOR) as usize);
        let piece = replaced.split_off_mut(..len).unwrap();
        let fate = rng.u8(..4);
        if fate == 0 {
            rng.fill(piece);
        }
        if fate <= 1 {
            file.write_all_at(piece, offset).unwrap();
        }
        offset += len as u64;
    }
    if start > HEADER_LEN && offset == file.metadata().unwrap().len() && rng.u8(..4) == 0 {
        file.set_len(rng.u64(start..=offset)).unwrap();
    }
}

#[test]
fn after_a_power_cut_the_server_starts_with_a_prefix_and_the_guard_refuses_nobody() {
    for (seed, fsync) in (0..80)
        .zip([Fsync::Always, Fsync::EverySecond, Fsync::Always, Fsync::Never].into_iter().cycle())
    {
        let home = tempfile::TempDir::new().unwrap();
        let mut rng = fastrand::Rng::with_seed(seed);
        let [before, after] = ["before", "after"].map(|name| home.path().join(name));
        let mut server = Booted::new(&before, fsync);
        ["BF.ADD f first", "BF.READY f", "SAVE"]
            .into_iter()
            .for_each(|command| drop(server.run(command)));
        let acknowledged = rng.usize(1..60);
        let mut synced = 0;
        for number in 0..acknowledged + rng.usize(..25) {
            assert_eq!(server.send(&format!("BF.ADD f {number}"), number < acknowledged), "1");
            match rng.u8(..40) {
                0 => server.run("SAVE").assert_ok(),
                1 => server.session.node.storage.log.sync().unwrap(),
                _ => continue,
            }
            synced = number + 1;
        }
        // The power may also go while a snapshot is moving the log to a new segment.
        let saving = rng.bool().then(|| {
            server.send("SET unsynced 1", false);
            server.hold_syncs(true);
            let storage = Arc::clone(&server.session.node.storage);
            let saving = std::thread::spawn(move || storage.save().map(drop));
            server.wait_for_held_sync();
            saving
        });
        server.cut_power(&mut rng, &before, &after);
        saving.into_iter().for_each(|saving| saving.join().unwrap().unwrap());

        let mut server = Booted::new(&after, fsync);
        let present: Vec<_> =
            (0..90).map(|number| server.run(&format!("BF.EXISTS f {number}")) == "1").collect();
        let kept = present.iter().take_while(|&&present| present).count();
        assert!(kept >= synced && !present[kept..].contains(&true), "seed {seed}: {present:?}");
        let is_ready = server.run("BF.STATS f").field("ready").int() == 1;
        assert_eq!(is_ready, fsync == Fsync::Always, "seed {seed}");
        assert!(!is_ready || kept >= acknowledged, "seed {seed}");
        assert!(
            (0..acknowledged).all(|number| server.run(&format!("BF.GUARD f {number}")) == "1"),
            "seed {seed}"
        );
    }
}

#[test]
fn writes_that_the_disk_fails_are_refused_and_those_after_its_recovery_are_kept() {
    for (seed, fails_syncs) in (0..6).zip([false, true].into_iter().cycle()) {
        let home = tempfile::TempDir::new().unwrap();
        let [before, after] = ["before", "after"].map(|name| home.path().join(name));
        let mut server = Booted::new(&before, Fsync::Always);
        let set_failing = |server: &Booted, failing: bool| {
            let mut disk = server.disk.lock().unwrap();
            (disk.fails_syncs, disk.fails_writes) =
                (failing && fails_syncs, failing && !fails_syncs);
        };
        assert_eq!(server.run("BF.ADD f before"), "1");
        set_failing(&server, true);
        (0..2).for_each(|_| server.run("BF.ADD f during").assert_error("MISCONF"));
        assert_eq!(server.run("BF.EXISTS f before"), "1");
        if seed >= 2 {
            server.run("SAVE");
        }

        set_failing(&server, false);
        let node = Arc::clone(&server.session.node);
        wait_until("writes resume", || {
            if node.storage.save_is_due(&node.settings()) {
                node.storage.save().unwrap();
            }
            !server.run("BF.MADD f during after").is_error()
        });
        server.cut_power(&mut fastrand::Rng::with_seed(seed), &before, &after);
        assert_eq!(
            Booted::new(&after, Fsync::Always).run("BF.MEXISTS f before during after"),
            "[1, 1, 1]",
            "seed {seed}"
        );
    }
}

#[test]
fn after_a_power_cut_damage_to_acknowledged_writes_does_not_pass_for_a_torn_tail() {
    let home = tempfile::TempDir::new().unwrap();
    let [before, after] = ["before", "after"].map(|name| home.path().join(name));
    let mut server = Booted::new(&before, Fsync::Always);
    let ends: Vec<_> = (0..5)
        .map(|number| {
            server.run(&format!("SET key{number} value")).assert_ok();
            (HEADER_LEN + server.session.last_write) as usize
        })
        .collect();
    let header =
        || std::fs::read(before.join(segment_name(1))).unwrap()[..HEADER_LEN as usize].to_vec();
    wait_until("the header has caught up", || {
        Header::decode(&header()).unwrap().synced == server.session.last_write
    });
    server.session.node.storage.log.sync().unwrap();
    server.disk.lock().unwrap().unsynced.clear();
    server.cut_power(&mut fastrand::Rng::with_seed(0), &before, &after);

    let path = after.join(segment_name(1));
    let whole = std::fs::read(&path).unwrap();
    let is_noticed = |log: &[u8]| {
        std::fs::write(&path, log).unwrap();
        let found = recover(&Directory::at(&after), Some("next"), &Keyspace::default());
        !found.is_ok_and(|found| found.doubt.is_none())
    };
    // Without the header's note, the seal still vouches for all but the last sync.
    let mut only_sealed = whole.clone();
    only_sealed[HEADER_LEN as usize - 1] ^= 1;
    for (log, vouched) in [(whole, ends[4]), (only_sealed, ends[3])] {
        assert!(!is_noticed(&log));
        for at in HEADER_LEN as usize..vouched {
            let mut damaged = log.clone();
            damaged[at] ^= 1 << (at % 8);
            assert!(is_noticed(&damaged), "byte {at} of {vouched}");
        }
    }
}

#[test]
fn checks_go_on_during_a_sync_and_the_writes_that_came_meanwhile_share_the_next() {
    let home = tempfile::TempDir::new().unwrap();
    let server = Booted::new(home.path(), Fsync::Always);
    let mut checker = server.connect();
    assert_eq!(checker.run("BF.ADD f before"), "1");
    let syncs_before = server.disk.lock().unwrap().syncs;

    server.hold_syncs(true);
    let mut writers: Vec<_> = (0..10).map(|_| server.connect()).collect();
    for (number, writer) in writers.iter_mut().enumerate() {
        writer.send(&["BF.ADD", "f", &number.to_string()]).unwrap();
        server.wait_for_held_sync();
        wait_until("the add has run", || checker.run(&format!("BF.EXISTS f {number}")) == "1");
        assert_eq!(checker.run("BF.MEXISTS f before absent"), "[1, 0]");
    }
    server.hold_syncs(false);
    writers.iter_mut().for_each(|writer| assert_eq!(writer.receive().unwrap(), "1"));
    assert_eq!(server.disk.lock().unwrap().syncs, syncs_before + 2);
}

#[test]
fn a_panic_on_any_thread_ends_the_process_before_half_a_transaction_is_committed() {
    const DOOMED_DIR: &str = "BLOOMGATE_TEST_DOOMED_DIR";
    if let Some(dir) = std::env::var_os(DOOMED_DIR) {
        return panic_halfway(Path::new(&dir));
    }
    let home = tempfile::TempDir::new().unwrap();
    let doomed = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
        .env(DOOMED_DIR, home.path())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&doomed.stderr);
    assert!(report.contains("halfway through"), "{report}");
    assert_eq!(doomed.status.signal(), Some(Signal::ABORT.as_raw()));
    assert_eq!(Booted::new(home.path(), Fsync::Always).run("EXISTS first second"), "2");
}

fn panic_halfway(dir: &Path) {
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
    let mut booted = Booted::new(dir, Fsync::Always);
    booted.run("MSET first 1 second 2").assert_ok();
    // It finds the directory taken, but has by then set the process up as the binary does.
    let settings = Settings { dir: dir.into(), port: free_port(), ..Settings::default() };
    server::run(settings, None).unwrap_err();

    let node = Arc::clone(&booted.session.node);
    let task = booted.runtime.spawn(async move {
        let mut scratch = Vec::new();
        let mut txn = node.keyspace.txn(Authority::Primary, &mut scratch);
        txn.lock_all(Access::Write);
        assert!(txn.delete(Key::new(0, b"first")));
        panic!("halfway through a transaction");
    });
    booted.runtime.block_on(task).unwrap_err();
    booted.run("SET third 3");
}

//! A server in this process on a simulated disk, which fails on demand and, when the power goes,
//! keeps, drops or garbles each write that was not synced.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bloomgate::internals::commands::TABLE;
use bloomgate::internals::config::{Fsync, Settings};
use bloomgate::internals::engine::{self, Scratch, Session};
use bloomgate::internals::node::Node;
use bloomgate::internals::persist::Machine;
use bloomgate::internals::persist::log::segment::LogFile;
use bloomgate::internals::resp::Requests;

use crate::support::{Reply, wait_until};

#[derive(Default)]
struct Disk {
    /// Each with its file, its offset and the bytes that it replaced.
    unsynced: Vec<(Arc<File>, u64, Vec<u8>)>,
    fails_writes: bool,
    fails_syncs: bool,
}

struct SimulatedFile(Arc<File>, Arc<Mutex<Disk>>);

impl LogFile for SimulatedFile {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut disk = self.1.lock().unwrap();
        let written = if disk.fails_writes { &bytes[..bytes.len() / 2] } else { bytes };
        let mut replaced = vec![0; written.len()];
        self.0.read_at(&mut replaced, offset)?;
        disk.unsynced.push((Arc::clone(&self.0), offset, replaced));
        self.0.write_all_at(written, offset)?;
        if disk.fails_writes { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn sync(&self) -> io::Result<()> {
        let mut disk = self.1.lock().unwrap();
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
        let (disk, settings) = (
            Arc::<Mutex<Disk>>::default(),
            Settings { dir: dir.into(), fsync, bf_error_rate: 1e-12, ..Settings::default() },
        );
        let files_disk = Arc::clone(&disk);
        let machine = Machine {
            boot: Some(fastrand::u64(..).to_string()),
            log_file: Box::new(move |file| {
                Box::new(SimulatedFile(file.into(), Arc::clone(&files_disk)))
            }),
        };
        let node = Arc::new(Node::open(settings, None, machine).unwrap());
        node.load().unwrap();
        Self {
            session: Session::new(&TABLE, node, Arc::default()),
            disk,
            runtime: tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap(),
        }
    }

    /// Without `awaits_release`, the change is written but the client has no reply yet.
    fn send(&mut self, command: &str, awaits_release: bool) -> Reply {
        let (mut requests, mut reply, mut scratch) =
            (Requests::default(), bloomgate::internals::resp::Reply::default(), Scratch::default());
        requests.buffer = format!("{command}\r\n").into();
        requests.decode(self.session.limits()).unwrap();
        let node = Arc::clone(&self.session.node);
        engine::execute(&node, &mut self.session, &mut requests, &mut reply, &mut scratch);
        if awaits_release && !scratch.held.is_empty() {
            self.runtime.block_on(engine::release(&self.session, &mut reply, &mut scratch.held));
        }
        let _ = node.storage.log.write_all();
        Reply::read(&mut &reply.buffer[..]).unwrap()
    }

    fn run(&mut self, command: &str) -> Reply {
        self.send(command, true)
    }

    /// Leaves in `into` what the disk holds when the power comes back.
    fn cut_power(self, rng: &mut fastrand::Rng, from: &Path, into: &Path) {
        let mut disk = self.disk.lock().unwrap();
        for (file, offset, mut bytes) in disk.unsynced.drain(..).rev() {
            match rng.u8(..4) {
                0 => continue,
                1 => rng.fill(&mut bytes),
                2 if offset > 56
                    && offset + bytes.len() as u64 == file.metadata().unwrap().len() =>
                {
                    file.set_len(offset + rng.u64(..=bytes.len() as u64)).unwrap();
                    continue;
                }
                _ => {}
            }
            file.write_all_at(&bytes, offset).unwrap();
        }
        // The old server lives on with its lock, so the files move to a new directory. That would
        // count as a copy, so the state file is told its new home.
        std::fs::create_dir(into).unwrap();
        crate::files(from)
            .into_iter()
            .for_each(|(name, bytes)| std::fs::write(into.join(name), bytes).unwrap());
        let identity = |dir| {
            bloomgate::internals::persist::Directory::at(dir).identity("bloomgate.state").unwrap()
        };
        let state = std::fs::read_to_string(into.join("bloomgate.state")).unwrap();
        std::fs::write(
            into.join("bloomgate.state"),
            state.replace(&identity(from), &identity(into)),
        )
        .unwrap();
    }
}

#[test]
fn after_a_power_cut_the_server_starts_with_a_prefix_and_the_guard_refuses_nobody() {
    for (seed, fsync) in
        (0..36).zip([Fsync::Always, Fsync::EverySecond, Fsync::Never].into_iter().cycle())
    {
        let (home, mut rng) = (tempfile::TempDir::new().unwrap(), fastrand::Rng::with_seed(seed));
        let (before, after) = (home.path().join("before"), home.path().join("after"));
        let mut server = Booted::new(&before, fsync);
        ["BF.ADD f first", "BF.READY f", "SAVE"]
            .into_iter()
            .for_each(|command| drop(server.run(command)));
        let (acknowledged, mut synced) = (rng.usize(1..60), 0);
        for number in 0..acknowledged + rng.usize(..5) {
            assert_eq!(server.send(&format!("BF.ADD f {number}"), number < acknowledged), "1");
            match rng.u8(..40) {
                0 => server.run("SAVE").assert_ok(),
                1 => server.session.node.storage.log.sync().unwrap(),
                _ => continue,
            }
            synced = number + 1;
        }
        server.cut_power(&mut rng, &before, &after);

        let mut server = Booted::new(&after, fsync);
        let present: Vec<_> =
            (0..70).map(|number| server.run(&format!("BF.EXISTS f {number}")) == "1").collect();
        let kept = present.iter().take_while(|&&present| present).count();
        assert!(kept >= synced && !present[kept..].contains(&true), "seed {seed}: {present:?}");
        assert!(fsync != Fsync::Always || kept >= acknowledged, "seed {seed}");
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
        let (before, after) = (home.path().join("before"), home.path().join("after"));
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

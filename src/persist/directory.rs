//! The data directory: its files' names, its lock, and how a file is replaced safely.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

pub const SNAPSHOT: &str = "bloomgate.rdb";
pub const STATE: &str = "bloomgate.state";
/// A primary's snapshot while it arrives.
pub const ARRIVING: &str = "bloomgate.arriving";
/// One that has arrived whole, and takes the place of the snapshot and the log.
pub const ARRIVED: &str = "bloomgate.arrived";
const LOCK: &str = "bloomgate.lock";
pub const UNFINISHED: &str = ".unfinished";

pub fn segment_name(number: u64) -> String {
    format!("bloomgate-{number:010}.log")
}

#[derive(Clone)]
pub struct Directory {
    pub path: PathBuf,
}

impl Directory {
    pub fn at(path: &Path) -> Self {
        Self { path: path.into() }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Creates the directory if need be, and keeps other servers out while the result is alive.
    pub fn lock(&self) -> anyhow::Result<File> {
        let open = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
            OpenOptions::new().create(true).append(true).mode(0o600).open(self.file(LOCK))
        };
        let lock =
            open().with_context(|| format!("cannot use the directory {}", self.path.display()))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                bail!("another server is using the directory {}", self.path.display())
            }
            Err(TryLockError::Error(error)) => {
                bail!("cannot lock {}: {error}", self.file(LOCK).display())
            }
        }
        for leftover in
            [ARRIVING.into(), [SNAPSHOT, UNFINISHED].concat(), [STATE, UNFINISHED].concat()]
        {
            self.remove(&leftover)?;
        }
        Ok(lock)
    }

    /// Differs between a file and any copy of it, such as one restored from a backup.
    pub fn identity(&self, name: &str) -> Option<String> {
        let file = fs::metadata(self.file(name)).ok()?;
        let born =
            file.created().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        Some(format!("{}-{}", file.ino(), born.unwrap_or_default().as_nanos()))
    }

    /// Differs each time that the directory's volume is mounted. Linux tells it from 6.8 on.
    pub fn mount(&self) -> Option<u64> {
        cfg_select! {
            target_os = "linux" => {
                use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
                // The plain `MNT_ID` is used again by the next mount.
                const MNT_ID_UNIQUE: StatxFlags = StatxFlags::from_bits_retain(0x4000);
                let status = statx(CWD, &self.path, AtFlags::empty(), MNT_ID_UNIQUE).ok()?;
                (status.stx_mask & MNT_ID_UNIQUE.bits() != 0).then_some(status.stx_mnt_id)
            }
            _ => { None }
        }
    }

    pub fn free_bytes(&self) -> u64 {
        rustix::fs::statvfs(&self.path)
            .map_or(0, |volume| volume.f_bavail.saturating_mul(volume.f_frsize))
    }

    /// The numbers of the log's segments, in order.
    pub fn segments(&self) -> io::Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let name = entry?.file_name();
            let number = name.to_str().and_then(|name| {
                name.strip_prefix("bloomgate-")?.strip_suffix(".log")?.parse().ok()
            });
            numbers.extend(number.filter(|&number| name == *segment_name(number)));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// An empty file that only its owner can read.
    pub fn create(&self, name: &str) -> io::Result<File> {
        OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(self.file(name))
    }

    pub fn open(&self, name: &str) -> io::Result<Option<File>> {
        unless_missing(File::open(self.file(name)))
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        unless_missing(fs::remove_file(self.file(name))).map(drop)
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.file(from), self.file(to))?;
        self.sync()
    }

    pub fn sync(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }

    /// After a crash the file has either its old contents or all that `write` wrote.
    pub fn replace(
        &self,
        name: &str,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<File> {
        let unfinished = [name, UNFINISHED].concat();
        let attempt = || {
            let mut file = Paced { file: self.create(&unfinished)?, unsynced: 0 };
            write(&mut file)?;
            file.file.sync_all()?;
            self.rename(&unfinished, name)?;
            Ok(file.file)
        };
        attempt().inspect_err(|_| drop(self.remove(&unfinished)))
    }
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Syncs as it goes: the log's own syncs would otherwise queue behind a whole snapshot.
struct Paced {
    file: File,
    unsynced: usize,
}

impl Write for Paced {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= 32 << 20 {
            self.flush()?;
        }
        self.file.write(bytes).inspect(|written| self.unsynced += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unsynced = 0;
        self.file.sync_data()
    }
}

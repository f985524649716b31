//! A replica's full sync. The old data stays until the new has arrived whole.

use std::fs::File;
use std::io;

use anyhow::{Context, Result};

use super::Storage;
use crate::config::Settings;
use crate::keyspace::{Access, Authority, DATABASES};
use crate::persist::directory::{ARRIVED, ARRIVING, SNAPSHOT};
use crate::persist::import;
use crate::persist::rdb::{self, Contents};
use crate::persist::state::Durability;

impl Storage {
    pub fn create_arriving(&self) -> io::Result<File> {
        self.directory.create(ARRIVING)
    }

    pub fn discard_arriving(&self) {
        let _ = self.directory.remove(ARRIVING);
    }

    pub fn vet_arriving(&self, file: &File, settings: &Settings) -> Result<()> {
        file.sync_all()?;
        import::vet(file, std::path::Path::new("the primary's snapshot"), settings)
    }

    /// Replaces all data, in memory and on disk. Nothing else may be using the keyspace. After the
    /// inner error the keyspace is again what the directory holds; after the outer it is unusable.
    pub fn adopt_arriving(&self, file: &File, settings: &Settings) -> Result<Result<Contents>> {
        let _files = self.files.lock();
        if let Err(error) = self.finish_start() {
            return Ok(Err(error.into()));
        }
        let adopted = self.replace_data(file, settings);
        if adopted.is_err() {
            self.log.end_segment();
            self.empty_keyspace();
            self.load_files(settings)?;
        }
        Ok(adopted)
    }

    fn replace_data(&self, file: &File, settings: &Settings) -> Result<Contents> {
        self.log.end_segment();
        self.empty_keyspace();
        let contents = rdb::read_file(file, Some(&self.keyspace))
            .context("cannot load the primary's snapshot")?;
        self.update_state(|state| {
            state.lineage = contents.origin.lineage;
            state.newest_segment = None;
            state.durability = Durability::Memory;
            state.seed = contents.origin.seed.unwrap_or(state.seed);
            self.seed.store(state.seed, std::sync::atomic::Ordering::Relaxed);
        })?;
        self.directory.rename(ARRIVING, ARRIVED)?;
        self.install_arrived()?;
        self.log.restart_at(contents.origin.position);
        if settings.append_only {
            self.begin_segment()?;
        }
        self.settle_log(settings)?;
        let bytes = file.metadata()?.len();
        let mut status = self.status.lock();
        status.bytes = bytes;
        status.position = contents.origin.position;
        status.records = self.keyspace.journal.records();
        Ok(contents)
    }

    fn empty_keyspace(&self) {
        let mut scratch = Vec::new();
        let mut txn = self.keyspace.txn(Authority::Replay, &mut scratch);
        txn.lock_all(Access::Write);
        (0..DATABASES).for_each(|db| txn.flush_database(db));
    }

    /// Safe to repeat after a crash, since the rename comes last.
    pub(super) fn install_arrived(&self) -> io::Result<()> {
        self.remove_segments_before(None)?;
        self.directory.sync()?;
        self.directory.rename(ARRIVED, SNAPSHOT)
    }
}

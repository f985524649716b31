//! Reads a data directory into a keyspace, changing no file, and judges whether anything is missing.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};

use super::directory::{ARRIVED, Directory, SNAPSHOT, STATE, segment_name};
use super::log::reader::{Ending, replay};
use super::log::segment::{BadHeader, HEADER_LEN, Header};
use super::rdb::{self, Contents, Origin};
use super::state::{Durability, State, Trust};
use crate::keyspace::Keyspace;

const END_LOST: &str = "the end of the log was lost";

/// What a data directory held.
#[derive(Debug, Default)]
pub struct Recovered {
    pub snapshot: Option<Contents>,
    pub segments: usize,
    pub records: u64,
    /// Where the change stream goes on.
    pub origin: Origin,
    /// The end of the log that is no use, if any.
    pub cut: Option<Cut>,
    /// Why an acknowledged change may be missing, unless none can be.
    pub doubt: Option<&'static str>,
    /// The kernel cannot have lost a write, so any fault in the files is damage.
    pub(super) nothing_lost: bool,
    pub(super) state: Option<State>,
}

/// This segment from this byte on, and all later segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    pub segment: u64,
    pub offset: u64,
    pub bytes: u64,
}

struct Found {
    number: u64,
    file: File,
    len: u64,
    header: Result<Header, BadHeader>,
}

/// Checks and loads an RDB file.
pub(super) fn load_snapshot(
    file: &File,
    path: &Path,
    keyspace: Option<&Keyspace>,
) -> Result<Contents> {
    let contents = rdb::verify_checksum(file).and_then(|()| rdb::read_file(file, keyspace));
    contents.map_err(|error| {
        anyhow!("cannot load {}: {error}; the file has been left as it is", path.display())
    })
}

/// `boot` names this start of the machine.
pub fn recover(
    directory: &Directory,
    boot: Option<&str>,
    keyspace: &Keyspace,
) -> Result<Recovered> {
    let mut recovered = Recovered { state: State::read(directory)?, ..Recovered::default() };
    let state = recovered.state.clone();
    let arrived = directory.file(ARRIVED).exists();
    let name = if arrived { ARRIVED } else { SNAPSHOT };
    if let Some(file) = directory
        .open(name)
        .with_context(|| format!("cannot read {}", directory.file(name).display()))?
    {
        let contents = load_snapshot(&file, &directory.file(name), Some(keyspace))?;
        // A Redis primary's snapshot is kept as it came, with what the operator chose to leave out.
        let was_vetted = arrived || state.as_ref().is_some_and(|state| state.lineage == 0);
        if !contents.unsupported.is_empty() && !was_vetted {
            bail!(
                "{} holds types that this Bloomgate does not have",
                directory.file(name).display()
            );
        }
        recovered.origin = contents.origin;
        recovered.snapshot = Some(contents);
    }
    if arrived {
        recovered.doubt = Some("a full sync was interrupted");
        return Ok(recovered);
    }

    // The kernel loses no write while the volume stays mounted, and a clean shutdown leaves all on disk.
    let same_boot =
        state.as_ref().is_some_and(|state| boot.is_some() && state.boot.as_deref() == boot);
    let same_mount = same_boot
        && state
            .as_ref()
            .is_some_and(|state| state.mount.is_some() && state.mount == directory.mount());
    recovered.nothing_lost =
        state.as_ref().is_none_or(|state| same_mount || state.stopped_at.is_some());
    Replay { directory, keyspace, state: state.as_ref(), nothing_lost: recovered.nothing_lost }
        .run(&mut recovered)?;

    let doubt = match &state {
        None => Some("the directory has no state file, as when a backup is restored"),
        Some(State { trust: Trust::Copied, .. }) => Some("the directory is a copy"),
        Some(State { trust: Trust::Withheld, .. }) => {
            Some("the last run stopped while it was ending readiness")
        }
        Some(state) if state.lineage != recovered.origin.lineage => {
            Some("the snapshot has been replaced")
        }
        Some(state) => match (state.stopped_at, state.durability) {
            (Some(position), _) if position == recovered.origin.position => None,
            (Some(_), _) => Some("the data is not as the last shutdown left it"),
            (None, Durability::Memory) => {
                Some("the server was stopped without saving, and appendonly was no")
            }
            (None, Durability::Kernel) if !same_boot => {
                Some("the machine restarted without a clean shutdown")
            }
            (None, Durability::Kernel) if !same_mount => Some(
                "there was no clean shutdown, and the volume may have been mounted again since",
            ),
            (None, _) => None,
        },
    };
    recovered.doubt = recovered.doubt.or(doubt);
    Ok(recovered)
}

struct Replay<'a> {
    directory: &'a Directory,
    keyspace: &'a Keyspace,
    state: Option<&'a State>,
    nothing_lost: bool,
}

impl Replay<'_> {
    fn run(&self, recovered: &mut Recovered) -> Result<()> {
        let segments = self.open_segments()?;
        let newest = self.newest();
        if let Some(newest) =
            newest.filter(|&newest| segments.iter().all(|found| found.number != newest))
        {
            return Err(self.missing(newest));
        }
        if recovered.snapshot.is_none() {
            let first = segments.iter().find_map(|found| found.header.ok());
            recovered.origin.lineage = first
                .map(|header| header.lineage)
                .or(self.state.map(|state| state.lineage))
                .unwrap_or(0);
        }
        let snapshot_position = recovered.origin.position;
        let first = segments
            .iter()
            .rposition(|found| found.header.is_ok_and(|header| header.start <= snapshot_position));

        let mut previous: Option<(u64, Header)> = None;
        for (index, found) in segments.iter().enumerate().skip(first.unwrap_or(0)) {
            let whole_segment = Cut {
                segment: found.number,
                offset: 0,
                bytes: segments[index..].iter().map(|later| later.len).sum(),
            };
            let header = match found.header {
                Ok(header) => header,
                Err(BadHeader::Newer) => {
                    bail!("{} was written by a newer Bloomgate", self.path(found.number))
                }
                // It was being created, and no acknowledgement rested on it.
                Err(BadHeader::Damaged)
                    if Some(found.number) > newest
                        && (found.len <= HEADER_LEN || !self.nothing_lost) =>
                {
                    recovered.cut = Some(whole_segment);
                    break;
                }
                Err(BadHeader::Damaged) => return Err(self.damaged(found.number, 0)),
            };
            if header.lineage != recovered.origin.lineage {
                bail!(
                    "{} does not belong to {}; to start from that snapshot alone, remove the .log files and {STATE}",
                    self.path(found.number),
                    self.directory.file(SNAPSHOT).display()
                );
            }
            if header.start > recovered.origin.position {
                self.explain_gap(found.number, previous, recovered.origin.position)?;
                recovered.cut = Some(whole_segment);
                if self.was_synced_before(found.number) {
                    recovered.doubt = Some(END_LOST);
                }
                break;
            }
            let next_start =
                segments.get(index + 1).and_then(|next| next.header.ok()).map(|next| next.start);
            let is_last = segments[index + 1..].iter().all(|later| later.len <= HEADER_LEN);
            if let Some(cut) = self.replay_segment(found, header, next_start, is_last, recovered)? {
                let later_bytes = whole_segment.bytes - found.len;
                recovered.cut = Some(Cut { bytes: cut.bytes + later_bytes, ..cut });
                break;
            }
            previous = Some((found.number, header));
        }
        Ok(())
    }

    fn newest(&self) -> Option<u64> {
        self.state.and_then(|state| state.newest_segment)
    }

    /// The state file names a segment only once all before it are on disk.
    fn was_synced_before(&self, number: u64) -> bool {
        Some(number) <= self.newest()
    }

    fn open_segments(&self) -> Result<Vec<Found>> {
        let numbers = self
            .directory
            .segments()
            .with_context(|| format!("cannot read {}", self.directory.path.display()))?;
        let open = |number| -> std::io::Result<Found> {
            let file = File::open(self.directory.file(&segment_name(number)))?;
            let mut header = Vec::new();
            (&file).take(HEADER_LEN).read_to_end(&mut header)?;
            Ok(Found { number, len: file.metadata()?.len(), file, header: Header::decode(&header) })
        };
        numbers
            .into_iter()
            .map(|number| {
                open(number).with_context(|| format!("cannot read {}", self.path(number)))
            })
            .collect()
    }

    /// Returns what must be cut off this segment, if anything.
    fn replay_segment(
        &self,
        found: &Found,
        header: Header,
        next_start: Option<u64>,
        is_last: bool,
        recovered: &mut Recovered,
    ) -> Result<Option<Cut>> {
        let offset_of = |position: u64| HEADER_LEN + position.saturating_sub(header.start);
        // A write that failed halfway was repeated in the next segment.
        let end = next_start.map_or(found.len, offset_of).min(found.len);
        let position = recovered.origin.position;
        let mut file = &found.file;
        let replayed = file
            .seek(SeekFrom::Start(offset_of(position)))
            .and_then(|start| {
                replay(file, end.saturating_sub(start), header.lineage, position, self.keyspace)
            })
            .with_context(|| format!("cannot read {}", self.path(found.number)))?;
        recovered.segments += 1;
        recovered.records += replayed.records;
        recovered.origin.position = replayed.position;

        let offset = offset_of(replayed.position);
        let was_synced = replayed.position < header.synced.max(replayed.synced);
        let is_tail = is_last && replayed.ending != Ending::Hole;
        match replayed.ending {
            Ending::Refused(error) => {
                bail!("cannot replay {} at byte {offset}: {error}", self.path(found.number))
            }
            Ending::Nothing => {}
            _ if !is_tail && (self.nothing_lost || was_synced) => {
                return Err(self.damaged(found.number, offset));
            }
            Ending::Garbage if self.nothing_lost => {
                recovered.doubt = Some("the end of the log was damaged")
            }
            // A kill or a power cut does this to writes that were not synced. Whether any of those
            // was acknowledged depends on `appendfsync`, which the caller weighs.
            Ending::Torn | Ending::Garbage | Ending::Hole => {}
        }
        if was_synced
            || replayed.ending != Ending::Nothing && self.was_synced_before(found.number + 1)
        {
            recovered.doubt = Some(END_LOST);
        }
        let cut = Cut { segment: found.number, offset, bytes: replayed.ending_len };
        Ok((replayed.ending != Ending::Nothing).then_some(cut))
    }

    /// Fails unless there is an innocent reason why the stream stops short of segment `number`.
    fn explain_gap(
        &self,
        number: u64,
        previous: Option<(u64, Header)>,
        position: u64,
    ) -> Result<()> {
        match previous {
            // The log was being switched on, and the snapshot that it needs was not finished.
            _ if self.state.is_some_and(|state| state.durability == Durability::Memory) => Ok(()),
            Some((before, _)) if before + 1 != number => Err(self.missing(before + 1)),
            Some((before, header)) if self.nothing_lost || position < header.synced => {
                Err(self.damaged(before, HEADER_LEN + position - header.start))
            }
            Some(_) => Ok(()),
            None => bail!(
                "{} begins after the end of {}, so the log segment before it is missing, or the snapshot is missing or old; \
                 put the file back, or to start from the snapshot alone, remove the .log files and {STATE}",
                self.path(number),
                self.directory.file(SNAPSHOT).display()
            ),
        }
    }

    fn path(&self, number: u64) -> String {
        self.directory.file(&segment_name(number)).display().to_string()
    }

    fn missing(&self, number: u64) -> anyhow::Error {
        anyhow!(
            "the log segment {} is missing; put it back, or to start without its changes, remove any later .log files and {STATE}",
            self.path(number)
        )
    }

    fn damaged(&self, number: u64, offset: u64) -> anyhow::Error {
        anyhow!(
            "{} is damaged at byte {offset}; restore the directory from a backup or a replica, or to start without the changes \
             from there on, truncate the file to {offset} bytes and remove any later .log files and {STATE}",
            self.path(number)
        )
    }
}

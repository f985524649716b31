//! How a segment's bytes reach its file.
//!
//! Bytes that are synced at once gain nothing from the page cache, and filling it costs CPU time. So
//! on Linux they go straight to the disk, in whole blocks. Each write then repeats the start of its
//! first block, as the page cache would.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use memmap2::MmapMut;
use parking_lot::Mutex;

pub const BLOCK: usize = 4096;
/// The most that one system call writes.
const STAGE_BYTES: usize = 256 << 10;

/// What the log needs of a file. Tests put a faulty disk behind it.
pub trait LogFile: Send + Sync {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;

    /// The same for bytes that will be synced at once. It may wait for the disk, and may put zeros
    /// after them up to the end of their [`BLOCK`].
    fn write_uncached_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_at(bytes, offset)
    }

    /// Fills whole blocks past the end of the file.
    fn write_zeros(&self, blocks: Range<u64>) -> io::Result<()> {
        self.write_at(&vec![0; (blocks.end - blocks.start) as usize], blocks.start)
    }

    fn sync(&self) -> io::Result<()>;
}

pub struct DiskFile {
    file: File,
    /// Held for each write, since the kernel does not order cached and uncached ones.
    stage: Mutex<Stage>,
}

#[derive(Default)]
struct Stage {
    /// Mapped, because an uncached write needs memory that begins at a block's edge.
    memory: Option<MmapMut>,
    /// The part of the file that `memory` begins with, so that the next write need not read it.
    holds: Range<u64>,
    bypasses_cache: bool,
}

impl DiskFile {
    pub fn new(file: File) -> Self {
        Self { file, stage: Mutex::default() }
    }

    fn bypass_cache(&self, is_set: &mut bool, wanted: bool) -> io::Result<()> {
        if *is_set != wanted {
            #[cfg(target_os = "linux")]
            {
                use rustix::fs::{OFlags, fcntl_setfl};
                fcntl_setfl(&self.file, if wanted { OFlags::DIRECT } else { OFlags::empty() })?;
            }
            *is_set = wanted;
        }
        Ok(())
    }

    fn write_blocks(&self, bypasses_cache: &mut bool, blocks: &[u8], at: u64) -> io::Result<()> {
        let mut write = |uncached| {
            self.bypass_cache(bypasses_cache, uncached)?;
            self.file.write_all_at(blocks, at)
        };
        match write(true) {
            // Not every file system takes uncached writes.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => write(false),
            outcome => outcome,
        }
    }
}

impl LogFile for DiskFile {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut stage = self.stage.lock();
        if offset + bytes.len() as u64 > stage.holds.start {
            stage.holds = 0..0;
        }
        self.bypass_cache(&mut stage.bypasses_cache, false)?;
        self.file.write_all_at(bytes, offset)
    }

    fn write_uncached_at(&self, mut bytes: &[u8], offset: u64) -> io::Result<()> {
        let Stage { memory, holds, bypasses_cache } = &mut *self.stage.lock();
        let memory = match memory {
            Some(memory) => memory,
            None => memory.insert(MmapMut::map_anon(STAGE_BYTES)?),
        };
        let mut filled = offset as usize % BLOCK;
        let mut at = offset - filled as u64;
        let held = std::mem::take(holds);
        if held.start <= at && offset <= held.end {
            let from = (at - held.start) as usize;
            memory.copy_within(from..from + filled, 0);
        } else if filled > 0 {
            self.bypass_cache(bypasses_cache, false)?;
            self.file.read_exact_at(&mut memory[..filled], at)?;
        }
        loop {
            let (now, later) = bytes.split_at(bytes.len().min(STAGE_BYTES - filled));
            let end = filled + now.len();
            let blocks = &mut memory[..end.next_multiple_of(BLOCK)];
            blocks[filled..end].copy_from_slice(now);
            blocks[end..].fill(0);
            self.write_blocks(bypasses_cache, blocks, at)?;
            if later.is_empty() {
                *holds = at..at + end as u64;
                return Ok(());
            }
            bytes = later;
            at += end as u64;
            filled = 0;
        }
    }

    fn write_zeros(&self, blocks: Range<u64>) -> io::Result<()> {
        let zeros = MmapMut::map_anon((blocks.end - blocks.start) as usize)?;
        self.write_blocks(&mut self.stage.lock().bypasses_cache, &zeros, blocks.start)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_mix_of_cached_and_uncached_writes_leaves_the_same_bytes() {
        const SEAL: usize = 16;
        for seed in 0..8 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let named = tempfile::NamedTempFile::new().unwrap();
            let file = DiskFile::new(named.reopen().unwrap());
            let mut expected = vec![1; 4 * SEAL];
            file.write_at(&expected, 0).unwrap();
            for step in 0..60 {
                // As in a segment, each write covers the end of the one before.
                let offset = expected.len() - SEAL;
                let to_edge = BLOCK - offset % BLOCK;
                let lens = [0, rng.usize(..BLOCK), to_edge, to_edge.saturating_sub(SEAL)];
                let len = if step % 20 == 9 { 2 * STAGE_BYTES } else { rng.choice(lens).unwrap() };
                expected.resize(offset + len + SEAL, 0);
                rng.fill(&mut expected[offset..]);
                match rng.u8(..4) {
                    0 => file.write_at(&expected[offset..], offset as u64).unwrap(),
                    _ => file.write_uncached_at(&expected[offset..], offset as u64).unwrap(),
                }
                if rng.u8(..4) == 0 {
                    rng.fill(&mut expected[..SEAL]);
                    file.write_at(&expected[..SEAL], 0).unwrap();
                }
                if rng.u8(..4) == 0 {
                    let edge = expected.len().next_multiple_of(BLOCK) as u64;
                    file.write_zeros(edge..edge + 2 * BLOCK as u64).unwrap();
                }
                let found = std::fs::read(named.path()).unwrap();
                let (written, rest) = found.split_at(expected.len());
                assert!(written == expected, "seed {seed}, step {step}");
                assert!(rest.iter().all(|&byte| byte == 0), "seed {seed}, step {step}");
            }
        }
    }
}

//! Holds what came from a pipe until the filter has been sized for it.
//!
//! All but a small spool goes to a temporary file without a name. Items may be secrets, so they
//! are encrypted under a key that exists only in this process.

use std::io::{Read, Seek, Write};

use anyhow::{Context, Result, anyhow};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use tempfile::SpooledTempFile;

use super::batch::{Batch, Deliver};

const BYTES_IN_MEMORY: usize = 4 << 20;

pub struct Spool {
    file: SpooledTempFile,
    key: LessSafeKey,
    batches: u64,
    arguments: u64,
}

impl Spool {
    pub fn new() -> Result<Self> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).map_err(|error| anyhow!("no randomness: {error}"))?;
        let key = UnboundKey::new(&CHACHA20_POLY1305, &secret).map_err(failure)?;
        let file = SpooledTempFile::new(BYTES_IN_MEMORY);
        Ok(Self { file, key: LessSafeKey::new(key), batches: 0, arguments: 0 })
    }

    pub fn arguments(&self) -> u64 {
        self.arguments
    }

    pub fn push(&mut self, Batch { mut encoded, arguments, items }: Batch) -> Result<()> {
        self.key
            .seal_in_place_append_tag(nonce(self.batches), Aad::empty(), &mut encoded)
            .map_err(failure)?;
        self.batches += 1;
        self.arguments += arguments as u64;
        [bytemuck::bytes_of(&[encoded.len(), arguments, items]), &encoded]
            .iter()
            .try_for_each(|part| self.file.write_all(part))
            .context("cannot write a temporary file; set TMPDIR, or pass --capacity to need none")
    }

    pub fn replay(mut self, deliver: Deliver) -> Result<()> {
        self.file.rewind()?;
        for index in 0..self.batches {
            let mut header = [0_usize; 3];
            self.file.read_exact(bytemuck::bytes_of_mut(&mut header))?;
            let [len, arguments, items] = header;
            let mut encoded = vec![0; len];
            self.file.read_exact(&mut encoded)?;
            let opened = self.key.open_in_place(nonce(index), Aad::empty(), &mut encoded);
            let len = opened.map_err(failure)?.len();
            encoded.truncate(len);
            deliver(Batch { encoded, arguments, items })?;
        }
        Ok(())
    }
}

fn nonce(index: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&index.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

fn failure(_: ring::error::Unspecified) -> anyhow::Error {
    anyhow!("cannot encrypt or decrypt the temporary file")
}

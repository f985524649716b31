//! A file, a pipe or standard input.

use std::fs::{File, Metadata};
use std::io::{IsTerminal, Seek, SeekFrom, stdin};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::arguments::Format;
use super::batch::Batcher;
use super::text;

pub struct InputFile {
    file: File,
    name: String,
    when_opened: Metadata,
    format: Format,
}

impl InputFile {
    pub fn open(path: Option<&Path>, format: Format) -> Result<Self> {
        ensure!(
            path.is_some() || !stdin().is_terminal(),
            "name a source: a file, - for standard input, --postgres or --exec"
        );
        let (name, file) = match path.filter(|path| *path != "-") {
            Some(path) => (path.display().to_string(), File::open(path)),
            None => ("standard input".into(), stdin().as_fd().try_clone_to_owned().map(File::from)),
        };
        let file = file.with_context(|| format!("cannot open {name}"))?;
        let lowercase = name.to_lowercase();
        let is_table = [".csv", ".tsv"]
            .iter()
            .any(|ending| lowercase.trim_end_matches(".gz").ends_with(ending));
        ensure!(
            !is_table || format.column.is_some() || format.lines,
            "{name} is named like a table; pass --column NAME, or --lines if each line is an item"
        );
        Ok(Self { when_opened: file.metadata()?, file, name, format })
    }

    pub fn can_be_reread(&self) -> bool {
        self.when_opened.is_file()
    }

    pub fn count_lines(&mut self) -> Result<u64> {
        let start = self.file.stream_position()?;
        let lines = text::count_lines(&self.file, &self.format).context(self.name.clone())?;
        self.file.seek(SeekFrom::Start(start))?;
        Ok(lines)
    }

    pub fn read(self, batcher: &mut Batcher) -> Result<()> {
        text::read(&self.file, &self.format, batcher).context(self.name.clone())?;
        let version = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        ensure!(
            !self.can_be_reread() || version(&self.file.metadata()?) == version(&self.when_opened),
            "{} changed while it was being read",
            self.name
        );
        Ok(())
    }
}

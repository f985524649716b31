//! `bloomgate check`: reads a data directory as a start would, and says what it found.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::keyspace::{Counter, Keyspace};
use crate::persist::{Directory, boot_id, recover, segment_name};

#[derive(clap::Args)]
pub struct Arguments {
    /// The data directory. Checking takes as much memory as serving it would
    dir: PathBuf,
}

pub fn run(Arguments { dir }: Arguments) -> Result<()> {
    ensure!(dir.is_dir(), "{} is not a directory", dir.display());
    let keyspace = Keyspace::default();
    let found = recover(&Directory::at(&dir), boot_id().as_deref(), &keyspace)?;
    ensure!(
        found.snapshot.is_some() || found.segments > 0,
        "{} holds no Bloomgate data",
        dir.display()
    );

    let mut lines = vec![
        found
            .snapshot
            .as_ref()
            .map_or("snapshot:  none".into(), |snapshot| format!("snapshot:  {}", snapshot.keys)),
        format!(
            "log:       {} records after the snapshot, in {} segments",
            found.records, found.segments
        ),
    ];
    lines.extend(found.cut.filter(|cut| cut.bytes > 0).map(|cut| {
        format!(
            "torn tail: {} bytes from byte {} of {}, which a start will cut",
            cut.bytes,
            cut.offset,
            segment_name(cut.segment)
        )
    }));
    let total = |counter| keyspace.totals.get(counter);
    let mut kinds = BTreeMap::<_, (u64, u64)>::new();
    keyspace.for_each_filter(|_, _, stored| {
        let (filters, items) = kinds.entry(stored.filter().kind().name()).or_default();
        *filters += 1;
        *items = items.saturating_add(stored.filter().summary().items);
    });
    lines.push(format!(
        "data:      {} keys in {} bytes of memory",
        total(Counter::Keys),
        total(Counter::Bytes)
    ));
    lines.extend(kinds.iter().map(|(kind, (filters, items))| {
        format!("{:<10} {filters} filters with {items} items", format!("{kind}:"))
    }));
    lines.push(format!(
        "guards:    {} ready, {} being rebuilt",
        total(Counter::ReadyFilters),
        total(Counter::RebuildingFilters)
    ));
    lines.push(match found.doubt {
        Some(doubt) => format!("sound, but a start will end all readiness, since {doubt}"),
        None => "sound, with every acknowledged change".into(),
    });
    super::print(&(lines.join("\n") + "\n"))
}

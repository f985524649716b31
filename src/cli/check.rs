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

    match &found.snapshot {
        Some(snapshot) => {
            println!("snapshot:  {} filters and {} strings", snapshot.filters, snapshot.strings)
        }
        None => println!("snapshot:  none"),
    }
    println!(
        "log:       {} records after the snapshot, in {} segments",
        found.records, found.segments
    );
    if let Some(cut) = found.cut.filter(|cut| cut.bytes > 0) {
        println!(
            "torn tail: {} bytes from byte {} of {}, which a start will cut",
            cut.bytes,
            cut.offset,
            segment_name(cut.segment)
        );
    }
    let (total, mut kinds) =
        (|counter| keyspace.totals.get(counter), BTreeMap::<_, (u64, u64)>::new());
    keyspace.for_each_filter(|_, _, stored| {
        let (filters, items) = kinds.entry(stored.filter().kind().name()).or_default();
        (*filters, *items) = (*filters + 1, items.saturating_add(stored.filter().summary().items));
    });
    println!(
        "data:      {} keys in {} bytes of memory",
        total(Counter::Keys),
        total(Counter::Bytes)
    );
    kinds.iter().for_each(|(kind, (filters, items))| {
        println!("{:<10} {filters} filters with {items} items", format!("{kind}:"))
    });
    println!(
        "guards:    {} ready, {} being rebuilt",
        total(Counter::ReadyFilters),
        total(Counter::RebuildingFilters)
    );
    match found.doubt {
        Some(doubt) => println!("sound, but a start will end all readiness, since {doubt}"),
        None => println!("sound, with every acknowledged change"),
    }
    Ok(())
}

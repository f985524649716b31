//! The server as its users meet it: the real binary, over sockets.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod bitmaps;
mod clients;
mod collection_model;
mod collections;
mod copies;
mod crashes;
mod damage;
mod docs;
mod expiring_filters;
mod failover;
mod filter_limits;
mod golden;
mod group;
mod guard;
mod keys;
mod kinds;
mod limits;
mod memory;
mod model;
mod observing;
mod planned;
mod power_cuts;
mod refusals;
mod replicas;
mod scripts;
mod settings;
mod sketches;
mod snapshots;
mod upgrade;
mod user_files;
mod users;

use std::collections::BTreeMap;

use support::{Connection, Reply};

/// One filter of each kind and layout.
struct Kind {
    key: &'static str,
    /// `BF` or `CF`.
    family: &'static str,
    options: &'static str,
    can_delete: bool,
}

const KINDS: [Kind; 6] = [
    Kind { key: "bloom", family: "BF", options: "SEED 1", can_delete: false },
    Kind { key: "counting", family: "BF", options: "SEED 1 COUNTING", can_delete: true },
    Kind { key: "window", family: "BF", options: "SEED 1 WINDOW 3000000000", can_delete: false },
    Kind { key: "cuckoo", family: "CF", options: "SEED 1", can_delete: true },
    Kind { key: "redis-bloom", family: "BF", options: "LAYOUT redis", can_delete: false },
    Kind {
        key: "redis-cuckoo",
        family: "CF",
        options: "EXPANSION 2 LAYOUT redis",
        can_delete: true,
    },
];

impl Kind {
    fn reserve(&self, key: &str, capacity: usize) -> String {
        format!(
            "{}.RESERVE {key} {}{capacity} {}",
            self.family,
            if self.family == "BF" { "0.01 " } else { "" },
            self.options
        )
    }

    /// The command that adds the items after it.
    fn add(&self, key: &str) -> String {
        format!("{}.INSERT {key} NOCREATE ITEMS", self.family)
    }

    fn check(&self, key: &str) -> String {
        format!("{}.MEXISTS {key}", self.family)
    }

    #[track_caller]
    fn create(&self, client: &mut Connection, capacity: usize, items: &[String]) {
        client.run(&self.reserve(self.key, capacity)).assert_ok();
        client.count(&self.add(self.key), items);
    }

    #[track_caller]
    fn assert_holds(&self, client: &mut Connection, key: &str, items: &[String]) {
        assert_eq!(client.count(&self.check(key), items), items.len(), "{key} lacks items");
    }
}

/// Everything that a server holds, bit for bit: each key's expiry, payload hash and readiness.
fn contents(client: &mut Connection) -> BTreeMap<(u8, String), String> {
    let mut contents = BTreeMap::new();
    for db in (0..3).rev() {
        client.run(&format!("SELECT {db}")).assert_ok();
        for key in client.run("KEYS *").items().iter().map(Reply::text) {
            let (payload, stats) =
                (client.run(&format!("DUMP {key}")), client.run(&format!("BF.STATS {key}")));
            let state = (!stats.is_error()).then(|| {
                ["ready", "rebuilding", "items", "layers"].map(|name| stats.field(name).int())
            });
            let hash = match collection_model::records_of(client, &key, payload.bytes()) {
                Some(records) => xxhash_rust::xxh3::xxh3_64(format!("{records:?}").as_bytes()),
                None => xxhash_rust::xxh3::xxh3_64(payload.bytes()),
            };
            contents.insert(
                (db, key.clone()),
                format!("{:?} {hash:x} {state:?}", client.run(&format!("PEXPIRETIME {key}"))),
            );
        }
    }
    contents
}

fn wait_for_snapshots(client: &mut Connection) {
    support::wait_until("no snapshot is running", || {
        client.info_number("rdb_bgsave_in_progress") == 0
    });
}

/// Every file of a directory.
fn files(dir: &std::path::Path) -> BTreeMap<String, Vec<u8>> {
    let file = |entry: std::fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), std::fs::read(entry.path()).unwrap())
    };
    dir.read_dir().unwrap().map(Result::unwrap).map(file).collect()
}

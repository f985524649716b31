//! The keys whose value on a Redis primary we no longer know, since we skipped a change to it.
//!
//! A later command would take such a key for missing and build a wrong value on that. So it stays
//! out, with whatever is made from it, until the primary deletes or replaces it.

use std::collections::BTreeMap;

use ahash::AHashSet;

use super::dialect::{self, KeyName};
use crate::keyspace::Key;
use crate::resp::Args;

/// A program may have such a key for each of its users.
const MOST_NAMED: usize = 1000;

#[derive(Default)]
pub struct LeftOut {
    by_db: BTreeMap<u8, AHashSet<Vec<u8>>>,
    named: usize,
}

impl LeftOut {
    pub fn insert(&mut self, (db, name): &KeyName, cause: &str) {
        if !self.by_db.entry(*db).or_default().insert(name.clone()) {
            return;
        }
        self.named += 1;
        if self.named <= MOST_NAMED {
            log::warn!("{} in database {db} is left out, because {cause}", Key::new(*db, name));
        } else if self.named.is_power_of_two() {
            log::warn!("{} keys have been left out; only {MOST_NAMED} are named", self.named);
        }
    }

    pub fn remove(&mut self, db: u8, name: &[u8]) {
        self.by_db.entry(db).and_modify(|names| drop(names.take(name)));
    }

    fn contains(&self, db: u8, name: &[u8]) -> bool {
        self.by_db.get(&db).is_some_and(|names| names.contains(name))
    }

    /// Takes note of a command. If it must not run, returns the keys that it has changed on the primary.
    pub fn spoiled_by(&mut self, db: u8, args: Args) -> Option<Vec<KeyName>> {
        if self.by_db.is_empty() {
            return None;
        }
        let keys = dialect::keys(args);
        let keeps_expiry = || args.iter().skip(3).any(|word| word.eq_ignore_ascii_case(b"KEEPTTL"));
        match &args.at(0).to_ascii_uppercase()[..] {
            b"FLUSHALL" => self.by_db.clear(),
            b"FLUSHDB" => drop(self.by_db.remove(&db)),
            b"DEL" | b"UNLINK" | b"GETDEL" | b"DELEX" | b"RESTORE" | b"SETNX" | b"SETEX"
            | b"PSETEX" | b"GETSET" | b"MSET" | b"MSETNX" => {
                keys.iter().for_each(|name| self.remove(db, name))
            }
            b"SET" | b"MSETEX" if !keeps_expiry() => {
                keys.iter().for_each(|name| self.remove(db, name))
            }
            command @ (b"RENAME" | b"RENAMENX" | b"MOVE" | b"COPY") => {
                let target = dialect::placed_key(db, args)?;
                if self.contains(db, args.at(1)) {
                    if command != b"COPY" {
                        self.remove(db, args.at(1));
                    }
                    return Some(vec![target]);
                }
                self.remove(target.0, &target.1);
            }
            command if keys.iter().any(|name| self.contains(db, name)) => {
                // The others only read their keys after the first.
                let changed = if matches!(command, b"SMOVE" | b"MSETEX") { keys.len() } else { 1 };
                return Some(keys[..changed].iter().map(|name| (db, name.to_vec())).collect());
            }
            _ => {}
        }
        None
    }
}

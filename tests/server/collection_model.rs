//! The model's hashes and sets, which have keys and random numbers of their own.

use std::collections::BTreeMap;

use crate::support::{Connection, Reply};

/// A set's members have empty values.
pub type Records = BTreeMap<String, String>;

/// Of a hash or a set, by the first byte of its payload. Their own order differs between servers.
pub fn records_of(client: &mut Connection, key: &str, payload: &[u8]) -> Option<Records> {
    match payload[0] {
        2 => Some(records(client, key, false)),
        4 => Some(records(client, key, true)),
        _ => None,
    }
}

pub fn records(client: &mut Connection, key: &str, is_hash: bool) -> Records {
    let reply = client.call(&[if is_hash { "HGETALL" } else { "SMEMBERS" }, key]);
    let record =
        |texts: &[Reply]| (texts[0].text(), texts.get(1).map(Reply::text).unwrap_or_default());
    reply.items().chunks(1 + usize::from(is_hash)).map(record).collect()
}

pub struct CollectionModel {
    /// None is empty. Hashes' names start with `h`.
    keys: BTreeMap<String, Records>,
    rng: fastrand::Rng,
}

impl CollectionModel {
    pub fn new(seed: u64) -> Self {
        Self { keys: BTreeMap::new(), rng: fastrand::Rng::with_seed(seed) }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    fn texts(&mut self, count: usize, integers_only: bool) -> Vec<String> {
        let text = |_| match self.rng.i64(-1000..1000) {
            number if integers_only || number % 3 == 0 => number.pow(3).to_string(),
            number if number % 50 == 1 => format!("{number:-<600}"),
            number => format!("f{number}"),
        };
        (0..count).map(text).collect()
    }

    /// Now and then, runs one random command.
    pub fn step(&mut self, client: &mut Connection) {
        if self.rng.u8(..4) != 0 {
            return;
        }
        let is_hash = self.rng.bool();
        let [key, other] =
            [(); 2].map(|()| format!("{}{}", if is_hash { 'h' } else { 's' }, self.rng.u8(..4)));
        let count = if self.rng.u8(..8) == 0 { 700 } else { self.rng.usize(1..20) };
        let fields = self.texts(count, key.ends_with('0'));
        let mut held = self.keys.remove(&key).unwrap_or_default();
        let source = if other == key {
            held.clone()
        } else {
            self.keys.get(&other).cloned().unwrap_or_default()
        };
        let len = held.len() as i64;
        match (self.rng.u8(..20), is_hash) {
            (0, _) => {
                assert_eq!(client.run(&format!("DEL {key}")).int(), len.min(1));
                held.clear();
            }
            (1, _) if key != other && !source.is_empty() => {
                assert_eq!(client.run(&format!("COPY {other} {key} REPLACE")), "1");
                held = source;
            }
            (2, _) if key != other && !source.is_empty() => {
                client.run(&format!("RENAME {other} {key}")).assert_ok();
                held = self.keys.remove(&other).unwrap();
            }
            (3, _) if !source.is_empty() => {
                let payload = client.run(&format!("DUMP {other}"));
                client
                    .call(&[b"RESTORE", key.as_bytes(), b"90000000", payload.bytes(), b"REPLACE"])
                    .assert_ok();
                held = source;
            }
            (4..8, _) => {
                let name = if is_hash { "HDEL" } else { "SREM" };
                let removed = fields.iter().filter(|field| held.remove(*field).is_some()).count();
                assert_eq!(
                    client.run_with(&format!("{name} {key}"), &fields).int(),
                    removed as i64
                );
            }
            (8..10, true) => {
                let sum = held.get("sum").map_or(0.0, |sum| sum.parse().unwrap()) + 0.25_f64;
                assert_eq!(
                    client.run(&format!("HINCRBYFLOAT {key} sum 0.25")).text(),
                    sum.to_string()
                );
                held.insert("sum".into(), sum.to_string());
            }
            (8..10, false) => {
                // The server chooses them, so they are taken out and put back to keep the run seeded.
                let popped = client.run(&format!("SPOP {key} {count}"));
                let popped: Vec<_> = popped.items().iter().map(Reply::text).collect();
                assert_eq!(popped.len(), count.min(held.len()));
                assert!(popped.iter().all(|member| held.contains_key(member)));
                if !popped.is_empty() {
                    assert_eq!(
                        client.run_with(&format!("SADD {key}"), &popped).int(),
                        popped.len() as i64
                    );
                }
            }
            (choice @ 10..13, false) => {
                let name = ["SUNIONSTORE", "SINTERSTORE", "SDIFFSTORE"][usize::from(choice - 10)];
                match name {
                    "SUNIONSTORE" => held.extend(source),
                    _ => held
                        .retain(|member, _| source.contains_key(member) == (name == "SINTERSTORE")),
                }
                assert_eq!(
                    client.run(&format!("{name} {key} {key} {other}")).int(),
                    held.len() as i64
                );
            }
            (_, true) => {
                let pairs: Vec<_> = fields.into_iter().zip(self.texts(count, false)).collect();
                let words: Vec<_> =
                    pairs.iter().flat_map(|(field, value)| [field, value]).collect();
                let new = client.run_with(&format!("HSET {key}"), &words).int();
                held.extend(pairs);
                assert_eq!(new, held.len() as i64 - len);
            }
            (_, false) => {
                let replies = client.for_each(&format!("SADD {key}"), &fields);
                for (member, reply) in fields.into_iter().zip(replies) {
                    assert_eq!(reply.int() == 1, held.insert(member, String::new()).is_none());
                }
            }
        }
        if !held.is_empty() {
            self.keys.insert(key, held);
        }
    }

    #[track_caller]
    pub fn verify(&self, client: &mut Connection) {
        for (key, held) in &self.keys {
            assert!(records(client, key, key.starts_with('h')) == *held, "{key} differs");
        }
    }
}

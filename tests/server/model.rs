//! Seeded commands against a model that knows exactly what each key must hold.

use std::collections::BTreeMap;

use crate::support::{Connection, Reply, Server, items};
use crate::{KINDS, contents};

/// A snapshot copies a filter of the first size, and streams one of the second while it is written.
const CAPACITIES: [usize; 2] = [30, 40_000];

#[derive(Clone)]
enum Held {
    Text(String),
    /// An index into `KINDS`, the items, and a rebuild's token and items.
    Filter(usize, Vec<String>, Option<(i64, Vec<String>)>),
}

pub struct Model {
    keys: BTreeMap<String, Held>,
    rng: fastrand::Rng,
}

impl Model {
    pub fn new(seed: u64) -> Self {
        Self { keys: BTreeMap::new(), rng: fastrand::Rng::with_seed(seed) }
    }

    /// Runs one random command, or a few in a transaction.
    pub fn step(&mut self, client: &mut Connection) {
        let (key, other) = (
            format!("k{}", self.rng.u8(..24)),
            format!("k{}", self.rng.u8(24..30) * self.rng.u8(1..5) % 24),
        );
        let batch = items(&format!("i{}", self.rng.u32(..5000)), 0..self.rng.usize(1..40));
        let Some(held) = self.keys.get_mut(&key) else { return self.create(client, key) };
        match (self.rng.u8(..100), held) {
            (0, _) => {
                assert_eq!(client.run(&format!("DEL {key}")), "1");
                self.keys.remove(&key);
            }
            (1..5, _) => {
                client.run(&format!("RENAME {key} {other}")).assert_ok();
                let held = self.keys.remove(&key).unwrap();
                self.keys.insert(other, held);
            }
            (5..9, held) if key != other => {
                let copy = if let Held::Filter(kind, items, _) = held {
                    Held::Filter(*kind, items.clone(), None)
                } else {
                    held.clone()
                };
                if self.rng.bool() {
                    assert_eq!(client.run(&format!("COPY {key} {other} REPLACE")), "1");
                } else {
                    let payload = client.run(&format!("DUMP {key}"));
                    client
                        .call(&[b"RESTORE", other.as_bytes(), b"0", payload.bytes(), b"REPLACE"])
                        .assert_ok();
                }
                self.keys.insert(other, copy);
            }
            (9..12, _) => assert_eq!(
                client.run(&format!("EXPIRE {key} {}", self.rng.u32(10_000..20_000))),
                "1"
            ),
            (12..14, _) => {
                client.write(format!("MULTI\r\nMOVE {key} 1\r\nSELECT 1\r\nINCR moves\r\nMOVE {key} 0\r\nSELECT 0\r\nEXEC\r\n").as_bytes()).unwrap();
                assert_eq!(
                    (0..7).map(|_| client.receive().unwrap()).last().unwrap().items()[3],
                    "1"
                );
            }
            (_, Held::Text(text)) => {
                *text += &batch.concat();
                assert_eq!(
                    client.call(&["APPEND", &key, &batch.concat()]).int(),
                    text.len() as i64
                );
            }
            (14, Held::Filter(_, items, rebuild)) => {
                client.run(&format!("BF.CLEAR {key}")).assert_ok();
                (*items, *rebuild) = (Vec::new(), None);
            }
            (15..17, Held::Filter(..)) => client.run(&format!("BF.READY {key}")).assert_ok(),
            (17..25, Held::Filter(kind, items, rebuild)) if KINDS[*kind].key.ends_with("bloom") => {
                match rebuild.take() {
                    None => {
                        *rebuild = Some((
                            client
                                .run(&format!(
                                    "BF.REBUILD {key} BEGIN CAPACITY {}",
                                    CAPACITIES[self.rng.usize(..2)]
                                ))
                                .int(),
                            Vec::new(),
                        ))
                    }
                    Some((token, next)) => {
                        client.run_with(&format!("BF.REBUILD {key} ADD {token}"), &batch).int();
                        client.run(&format!("BF.REBUILD {key} COMMIT {token}")).assert_ok();
                        *items = [next, batch].concat();
                    }
                }
            }
            (25..35, Held::Filter(kind, ..)) if KINDS[*kind].key.ends_with("bloom") => {
                if let (Some(Held::Filter(_, merged, _)), false) = (
                    self.keys.get(&other).cloned(),
                    client.run(&format!("BF.MERGE {key} {other}")).is_error(),
                ) && let Some(Held::Filter(_, items, _)) = self.keys.get_mut(&key)
                {
                    items.extend(merged);
                    items.sort_unstable();
                    items.dedup();
                }
            }
            (17..20, Held::Filter(kind, ..)) if KINDS[*kind].family == "CF" => {
                client.run(&format!("CF.COMPACT {key}")).assert_ok()
            }
            (20..50, Held::Filter(kind, items, _)) if KINDS[*kind].can_delete => {
                let gone: Vec<_> = (0..batch.len().min(items.len()))
                    .map(|_| items.swap_remove(self.rng.usize(..items.len())))
                    .collect();
                assert!(
                    client
                        .for_each(&format!("{}.DEL {key}", KINDS[*kind].family), &gone)
                        .iter()
                        .all(|reply| *reply == "1")
                );
            }
            (_, Held::Filter(kind, items, rebuild)) => {
                client.count(&KINDS[*kind].add(&key), &batch);
                rebuild
                    .iter_mut()
                    .map(|(_, next)| next)
                    .chain([items])
                    .for_each(|items| items.extend(batch.clone()));
            }
        }
    }

    fn create(&mut self, client: &mut Connection, key: String) {
        let (kind, capacity) = (self.rng.usize(..=KINDS.len()), CAPACITIES[self.rng.usize(..2)]);
        client
            .run(
                &KINDS
                    .get(kind)
                    .map_or(format!("SET {key} start"), |kind| kind.reserve(&key, capacity)),
            )
            .assert_ok();
        self.keys.insert(
            key,
            if kind < KINDS.len() {
                Held::Filter(kind, Vec::new(), None)
            } else {
                Held::Text("start".into())
            },
        );
    }

    #[track_caller]
    pub fn verify(&self, client: &mut Connection) {
        assert_eq!(client.run("DBSIZE").int(), self.keys.len() as i64);
        for (key, held) in &self.keys {
            match held {
                Held::Text(text) => {
                    assert_eq!(client.run(&format!("GET {key}")), Reply::Bulk(text.clone().into()))
                }
                Held::Filter(kind, items, _) => KINDS[*kind].assert_holds(client, key, items),
            }
        }
    }
}

#[test]
fn the_server_agrees_with_the_model_and_is_the_same_bit_for_bit_after_each_restart() {
    for seed in 0..4 {
        let (mut server, mut model) = (Server::start(&[]), Model::new(seed));
        for round in 0..6 {
            let mut client = server.connect();
            for step in 0..600 {
                model.step(&mut client);
                if step % 50 == 0 && round % 3 != 0 {
                    client.run("BGSAVE");
                }
            }
            let before = contents(&mut client);
            if round == 4 {
                server.restart()
            } else {
                server.crash_and_restart()
            }
            assert_eq!(contents(&mut server.connect()), before, "seed {seed}, round {round}");
            model.verify(&mut server.connect());
        }
    }
}

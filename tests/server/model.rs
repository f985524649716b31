//! Seeded commands against a model that knows exactly what each key must hold.

use std::collections::{BTreeMap, BTreeSet};

use crate::collection_model::CollectionModel;
use crate::support::{Connection, Reply, Server, items};
use crate::{KINDS, Kind, contents};

/// A snapshot copies a filter of the first size, and streams one of the second while it is written.
const CAPACITIES: [usize; 2] = [30, 40_000];
const KEYS: u8 = 24;

#[derive(Clone)]
enum Held {
    Text(String),
    Filter(Filter),
}

#[derive(Clone)]
struct Filter {
    kind: &'static Kind,
    /// Of the first layer.
    capacity: usize,
    items: Vec<String>,
    is_ready: bool,
    rebuild: Option<Rebuild>,
}

#[derive(Clone)]
struct Rebuild {
    token: i64,
    capacity: usize,
    items: Vec<String>,
}

impl Filter {
    fn new(kind: &'static Kind, capacity: usize) -> Self {
        Self { kind, capacity, items: Vec::new(), is_ready: false, rebuild: None }
    }

    fn is_plain(&self) -> bool {
        self.kind.key.ends_with("bloom")
    }

    #[track_caller]
    fn verify(&self, client: &mut Connection, key: &str) {
        self.kind.assert_holds(client, key, &self.items);
        assert_eq!(client.count(&format!("BF.MGUARD {key}"), &self.items), self.items.len());

        let mut asked = items("stranger", 0..100);
        asked.extend(self.items.last().cloned());
        let expected = if self.is_ready {
            client.run_with(&self.kind.check(key), &asked).items().to_vec()
        } else {
            vec![Reply::Int(1); asked.len()]
        };
        assert_eq!(expected.contains(&Reply::Int(0)), self.is_ready, "{key}");
        assert_eq!(client.for_each(&format!("BF.GUARD {key}"), &asked), expected, "{key}");
        assert_eq!(client.run_with(&format!("BF.MGUARD {key}"), &asked).items(), expected, "{key}");
    }
}

/// What `BF.MERGE` must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Merge {
    Succeeds,
    /// With an error that says this.
    Fails(&'static str),
}

/// `None` if the union is so near the capacity that chance decides.
fn predict_merge(into: Option<&Held>, from: Option<&Held>) -> Option<Merge> {
    let from = match from {
        None => return Some(Merge::Fails("not found")),
        Some(Held::Filter(from)) if from.kind.family == "BF" => from,
        Some(_) => return Some(Merge::Fails("WRONGTYPE")),
    };
    let blank = Filter::new(from.kind, from.capacity);
    let into = match into {
        None => &blank,
        Some(Held::Filter(into)) if into.kind.family == "BF" => into,
        Some(_) => return Some(Merge::Fails("WRONGTYPE")),
    };
    let ours: BTreeSet<_> = into.items.iter().collect();
    let theirs: BTreeSet<_> = from.items.iter().collect();
    let smaller = ours.len().min(theirs.len());
    if into.rebuild.is_some() {
        Some(Merge::Fails("being rebuilt"))
    } else if !into.is_plain() || !from.is_plain() {
        Some(Merge::Fails("only plain Bloom filters"))
    } else if into.kind.key != from.kind.key {
        Some(Merge::Fails("different layouts"))
    } else if into.capacity != from.capacity {
        Some(Merge::Fails("differ in capacity"))
    } else if smaller == 0 || ours.union(&theirs).count() <= into.capacity * 9 / 10 {
        Some(Merge::Succeeds)
    } else if smaller >= into.capacity && ours.is_disjoint(&theirs) {
        Some(Merge::Fails("would exceed the error rate"))
    } else {
        None
    }
}

pub struct Model {
    keys: BTreeMap<String, Held>,
    rng: fastrand::Rng,
    merges: BTreeSet<Merge>,
    collections: CollectionModel,
}

impl Model {
    pub fn new(seed: u64) -> Self {
        Self {
            keys: BTreeMap::new(),
            rng: fastrand::Rng::with_seed(seed),
            merges: BTreeSet::new(),
            collections: CollectionModel::new(seed),
        }
    }

    /// Runs one random command, or a few in a transaction.
    pub fn step(&mut self, client: &mut Connection) {
        self.collections.step(client);
        let key = format!("k{}", self.rng.u8(..KEYS));
        let other = format!("k{}", self.rng.u8(..KEYS));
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
            (5..9, _) if key != other => self.copy(client, &key, other),
            (9..12, _) => {
                let seconds = self.rng.u32(10_000..20_000);
                assert_eq!(client.run(&format!("EXPIRE {key} {seconds}")), "1");
            }
            (12..14, _) => {
                let there_and_back = format!(
                    "MULTI\r\nMOVE {key} 1\r\nSELECT 1\r\nINCR moves\r\nMOVE {key} 0\r\nSELECT 0\r\nEXEC\r\n"
                );
                client.write(there_and_back.as_bytes()).unwrap();
                let replies = (0..7).map(|_| client.receive().unwrap()).last().unwrap();
                assert_eq!(replies.items()[3], "1");
            }
            (14..17, _) if key != other => self.merge(client, other, &key),
            (17..22, Held::Filter(filter)) if filter.is_plain() => {
                // Two keys picked at random are seldom of one kind.
                let kind = filter.kind.key;
                let is_alike =
                    |held: &Held| matches!(held, Held::Filter(it) if it.kind.key == kind);
                let alike = self.keys.iter().filter(|(name, held)| **name != key && is_alike(held));
                if let Some(into) = self.rng.choice(alike.collect::<Vec<_>>()) {
                    self.merge(client, into.0.clone(), &key);
                }
            }
            (22..50, Held::Text(text)) => {
                // One of a byte's low seven bits, so that the text stays ASCII.
                let mut bytes = std::mem::take(text).into_bytes();
                let at = self.rng.usize(..bytes.len() + 3000);
                let bit = self.rng.usize(1..8);
                bytes.resize(bytes.len().max(at + 1), 0);
                let old = bytes[at] >> (7 - bit) & 1;
                bytes[at] ^= 0x80 >> bit;
                let flip = format!("SETBIT {key} {} {}", at * 8 + bit, 1 - old);
                assert_eq!(client.run(&flip).int(), i64::from(old));
                *text = String::from_utf8(bytes).unwrap();
            }
            (_, Held::Text(text)) => {
                *text += &batch.concat();
                let len = client.call(&["APPEND", &key, &batch.concat()]).int();
                assert_eq!(len, text.len() as i64);
                assert_eq!(client.run(&format!("BF.GUARD {key} stranger")), "1");
            }
            (_, Held::Filter(filter)) => step_filter(&mut self.rng, client, &key, filter, batch),
        }
    }

    fn create(&mut self, client: &mut Connection, key: String) {
        let capacity = CAPACITIES[self.rng.usize(..2)];
        let (command, held) = match KINDS.get(self.rng.usize(..=KINDS.len())) {
            Some(kind) => (kind.reserve(&key, capacity), Held::Filter(Filter::new(kind, capacity))),
            None => (format!("SET {key} start"), Held::Text("start".into())),
        };
        client.run(&command).assert_ok();
        self.keys.insert(key, held);
    }

    fn copy(&mut self, client: &mut Connection, from: &str, to: String) {
        if self.rng.bool() {
            assert_eq!(client.run(&format!("COPY {from} {to} REPLACE")), "1");
        } else {
            let payload = client.run(&format!("DUMP {from}"));
            client
                .call(&[b"RESTORE", to.as_bytes(), b"0", payload.bytes(), b"REPLACE"])
                .assert_ok();
        }
        let copy = match self.keys[from].clone() {
            Held::Filter(filter) => {
                Held::Filter(Filter { is_ready: false, rebuild: None, ..filter })
            }
            text => text,
        };
        self.keys.insert(to, copy);
    }

    fn merge(&mut self, client: &mut Connection, mut into: String, from: &str) {
        let mut from = from.to_string();
        if self.rng.u8(..4) == 0 && !self.keys.contains_key(&into) {
            std::mem::swap(&mut into, &mut from);
        }
        let Some(expected) = predict_merge(self.keys.get(&into), self.keys.get(&from)) else {
            return;
        };
        self.merges.insert(expected);
        let before = client.run(&format!("DUMP {into}"));
        let reply = client.run(&format!("BF.MERGE {into} {from}"));
        if let Merge::Fails(cause) = expected {
            reply.assert_error(cause);
            assert!(client.run(&format!("DUMP {into}")) == before, "{into} has changed");
            return;
        }
        reply.assert_ok();
        let Held::Filter(source) = self.keys[&from].clone() else { unreachable!() };
        let blank = Held::Filter(Filter::new(source.kind, source.capacity));
        let Held::Filter(union) = self.keys.entry(into.clone()).or_insert(blank) else {
            unreachable!()
        };
        union.items.extend(source.items);
        union.items.sort_unstable();
        union.items.dedup();
        union.verify(client, &into);
    }

    #[track_caller]
    pub fn verify(&self, client: &mut Connection) {
        assert_eq!(client.run("DBSIZE").int(), (self.keys.len() + self.collections.len()) as i64);
        self.collections.verify(client);
        for (key, held) in &self.keys {
            match held {
                Held::Text(text) => {
                    assert_eq!(client.run(&format!("GET {key}")), Reply::Bulk(text.clone().into()))
                }
                Held::Filter(filter) => filter.verify(client, key),
            }
        }
    }
}

fn step_filter(
    rng: &mut fastrand::Rng,
    client: &mut Connection,
    key: &str,
    filter: &mut Filter,
    batch: Vec<String>,
) {
    let kind = filter.kind;
    match rng.u8(..100) {
        0..2 => {
            client.run(&format!("BF.CLEAR {key}")).assert_ok();
            *filter = Filter::new(kind, filter.capacity);
        }
        2..8 => {
            client.run(&format!("BF.READY {key}")).assert_ok();
            filter.is_ready = true;
        }
        8..10 => {
            client.run(&format!("BF.UNREADY {key}")).assert_ok();
            filter.is_ready = false;
            if let Some(Rebuild { token, .. }) = filter.rebuild.take() {
                client.run(&format!("BF.REBUILD {key} COMMIT {token}")).assert_error("aborted");
            }
        }
        10..18 => filter.verify(client, key),
        18..28 if filter.is_plain() => match filter.rebuild.take() {
            None => {
                let capacity = CAPACITIES[rng.usize(..2)];
                let token =
                    client.run(&format!("BF.REBUILD {key} BEGIN CAPACITY {capacity}")).int();
                filter.rebuild = Some(Rebuild { token, capacity, items: Vec::new() });
            }
            Some(Rebuild { token, capacity, items }) => {
                client.run_with(&format!("BF.REBUILD {key} ADD {token}"), &batch).int();
                client.run(&format!("BF.REBUILD {key} COMMIT {token}")).assert_ok();
                let items = [items, batch].concat();
                *filter = Filter { kind, capacity, items, is_ready: true, rebuild: None };
            }
        },
        18..21 if kind.family == "CF" => client.run(&format!("CF.COMPACT {key}")).assert_ok(),
        21..55 if kind.can_delete => {
            let held = &mut filter.items;
            let gone: Vec<_> = (0..batch.len().min(held.len()))
                .map(|_| held.swap_remove(rng.usize(..held.len())))
                .collect();
            let replies = client.for_each(&format!("{}.DEL {key}", kind.family), &gone);
            assert!(replies.iter().all(|reply| *reply == "1"), "{key}");
        }
        _ => {
            client.count(&kind.add(key), &batch);
            if let Some(rebuild) = &mut filter.rebuild {
                rebuild.items.extend(batch.clone());
            }
            filter.items.extend(batch);
        }
    }
}

#[test]
fn the_server_agrees_with_the_model_and_is_the_same_bit_for_bit_after_each_restart() {
    let mut merges = BTreeSet::new();
    for seed in 0..4 {
        let mut server = Server::start(&[]);
        let mut model = Model::new(seed);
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
        merges.append(&mut model.merges);
    }
    assert_eq!(merges.len(), 8, "some outcome of a merge was never tried: {merges:?}");
}

//! Checks that each filter which a Redis primary creates gets the same shape here.
//!
//! Redis replicates the command and not its result, so the shape rests on defaults that may change
//! without a word, or that an older RedisBloom does not show. So we ask about each new filter on a
//! second connection. The answer comes from later in the stream, when the key may be another
//! filter's, so it counts only once we have come that far and the key was not made again.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Result, anyhow, bail};
use redis_protocol::resp2::types::Resp2Frame;

use super::defaults::{self, Defaults};
use super::dial::Dialer;
use super::dialect::KeyName;
use super::in_time;
use super::link::Stuck;
use crate::config::{Address, Settings};
use crate::filter::RedisHeader;
use crate::filter::redis::BloomHeader;
use crate::keyspace::{Access, Authority, Key};
use crate::node::Node;
use crate::resp::Reply;
use crate::resp::client::{Client, Frame};

/// The client takes only so many arrays in one read.
const ASKED_TOGETHER: usize = 64;
const NON_SCALING: u32 = 8;

/// Our data is not the primary's. A full sync mends that, but the cause may come again.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Mismatch {
    pub cause: String,
    /// What it shows the primary's defaults to be.
    pub lessons: Defaults,
}

impl Mismatch {
    pub fn because(cause: String) -> Self {
        Self { cause, lessons: Defaults::new() }
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Bloom {
    capacity: u64,
    error_rate: f64,
    expansion: u32,
    bits: u64,
    hashes: u32,
    flags: u32,
}

#[derive(Clone, Copy, PartialEq)]
struct Cuckoo {
    buckets: u64,
    bucket_size: u64,
    max_iterations: u64,
    expansion: u64,
}

/// What is settled when a filter is created.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Bloom(Bloom),
    Cuckoo(Cuckoo),
}

impl fmt::Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bloom(Bloom { capacity, error_rate, expansion, bits, .. }) => write!(
                out,
                "capacity {capacity}, error rate {error_rate}, expansion {expansion} and {bits} bits"
            ),
            Self::Cuckoo(Cuckoo { buckets, bucket_size, max_iterations, expansion }) => write!(
                out,
                "{buckets} buckets of {bucket_size}, {max_iterations} iterations and expansion {expansion}"
            ),
        }
    }
}

impl Shape {
    fn of_bloom(header: &BloomHeader) -> Option<Self> {
        let first = header.layers.first()?;
        let grows = header.flags & NON_SCALING == 0;
        Some(Self::Bloom(Bloom {
            capacity: first.capacity,
            error_rate: first.error_rate * if grows { 2.0 } else { 1.0 },
            expansion: if grows { header.expansion } else { 0 },
            bits: first.bits,
            hashes: first.hashes,
            flags: header.flags,
        }))
    }

    fn held(node: &Node, (db, name): &KeyName) -> Option<Self> {
        let key = Key::new(*db, name);
        let mut no_changes = Vec::new();
        let mut txn = node.keyspace.txn(Authority::Replay, &mut no_changes);
        txn.lock_one(key, Access::Read);
        match txn.get(key)?.as_filter()?.filter().image(false).redis_header()? {
            RedisHeader::Bloom(header) => Self::of_bloom(&header),
            RedisHeader::Cuckoo(header) => Some(Self::Cuckoo(Cuckoo {
                buckets: header.buckets,
                bucket_size: header.bucket_size.into(),
                max_iterations: header.max_iterations.into(),
                expansion: header.expansion.into(),
            })),
        }
    }

    /// `BF.DEBUG` rounds the rate, and `CF.SCANDUMP` says nothing of an empty filter.
    fn write_question(self, name: &[u8], out: &mut Reply) {
        match self {
            Self::Bloom(_) => out.bulks([b"BF.SCANDUMP", name, b"0"]),
            Self::Cuckoo(_) => out.bulks([b"CF.DEBUG", name]),
        }
    }

    fn from_answer(answer: &Frame) -> Option<Self> {
        match answer {
            Frame::Array(chunk) => {
                Self::of_bloom(&BloomHeader::decode(&mut chunk.get(1)?.as_bytes()?).ok()?)
            }
            _ => Some(Self::Cuckoo(Cuckoo {
                buckets: number_in(answer, "buckets:")?,
                bucket_size: number_in(answer, "bktsize:")?,
                max_iterations: number_in(answer, "max_iterations:")?,
                expansion: number_in(answer, "expansion:")?,
            })),
        }
    }

    /// Wherever our filter has our default, the primary's probably has the primary's.
    fn lessons(self, theirs: Self, ours: &Settings) -> Defaults {
        let mut lessons = Defaults::new();
        if let (Self::Bloom(held), Self::Bloom(theirs)) = (self, theirs) {
            if held.capacity == ours.bf_capacity {
                lessons.insert("bf-initial-size", theirs.capacity.to_string());
            }
            if held.error_rate == ours.bf_error_rate {
                lessons.insert("bf-error-rate", theirs.error_rate.to_string());
            }
            if held.expansion == u32::from(ours.bf_expansion) {
                lessons.insert("bf-expansion-factor", theirs.expansion.to_string());
            }
        }
        lessons
    }
}

fn number_in(report: &Frame, label: &str) -> Option<u64> {
    report.as_str()?.split_whitespace().find_map(|field| field.strip_prefix(label))?.parse().ok()
}

fn is_refusal(answer: &Frame) -> bool {
    matches!(answer, Frame::Error(text) if text.starts_with("NOPERM") || text.contains("unknown command"))
}

/// The second connection to the primary, made when it is first needed.
pub struct Questions<'a> {
    dialer: &'a Dialer,
    primary: &'a Address,
    connection: Option<Client>,
}

impl<'a> Questions<'a> {
    pub fn new(dialer: &'a Dialer, primary: &'a Address) -> Self {
        Self { dialer, primary, connection: None }
    }

    async fn ask(&mut self, requests: &Reply, count: usize) -> Result<Vec<Frame>> {
        // The primary may have closed a connection that was idle.
        if let Some(connection) = self.connection.take()
            && let Ok(answers) = self.ask_on(connection, requests, count).await
        {
            return Ok(answers);
        }
        let connection = self.dialer.for_questions(self.primary).await?;
        self.ask_on(connection, requests, count).await
    }

    async fn ask_on(
        &mut self,
        mut connection: Client,
        requests: &Reply,
        count: usize,
    ) -> Result<Vec<Frame>> {
        let timeout = self.dialer.node.settings().replication_timeout;
        in_time(timeout, connection.write(&requests.buffer)).await?;
        let mut answers = Vec::new();
        for _ in 0..count {
            let is_passing = |text: &str| {
                ["BUSY", "LOADING", "MASTERDOWN", "ERR max number"]
                    .iter()
                    .any(|start| text.starts_with(start))
            };
            match in_time(timeout, connection.receive()).await? {
                Frame::Error(text) if is_passing(&text) => bail!("the primary says: {text}"),
                answer => answers.push(answer),
            }
        }
        self.connection = Some(connection);
        Ok(answers)
    }
}

/// A filter that had another shape on the primary, no later than at this offset.
struct Suspect {
    theirs: Shape,
    offset: u64,
}

#[derive(Default)]
pub struct Shapes {
    unasked: BTreeSet<KeyName>,
    suspects: BTreeMap<KeyName, Suspect>,
}

impl Shapes {
    /// The key may hold another filter from now on.
    pub fn note_new(&mut self, key: KeyName) {
        self.suspects.remove(&key);
        self.unasked.insert(key);
    }

    pub fn are_unsure(&self) -> bool {
        !self.unasked.is_empty() || !self.suspects.is_empty()
    }

    /// Call it when the stream has been applied up to `offset`, under `settings`.
    pub async fn check(
        &mut self,
        questions: &mut Questions<'_>,
        settings: &Settings,
        offset: u64,
    ) -> Result<()> {
        let node = &questions.dialer.node;
        while !self.unasked.is_empty() {
            let keys: Vec<_> = self.unasked.iter().take(ASKED_TOGETHER).cloned().collect();
            let filters: Vec<_> =
                keys.iter().filter_map(|key| Some((key, Shape::held(node, key)?))).collect();
            if !filters.is_empty() {
                self.ask_about(&filters, questions, settings).await?;
            }
            keys.iter().for_each(|key| drop(self.unasked.take(key)));
        }
        let due = self.suspects.extract_if(.., |_, suspect| suspect.offset <= offset);
        for (key, Suspect { theirs, .. }) in due {
            if let Some(ours) = Shape::held(node, &key) {
                let name = Key::new(key.0, &key.1);
                let cause = format!("{name} has {theirs} on the primary, but got {ours} here");
                bail!(Mismatch { cause, lessons: ours.lessons(theirs, settings) });
            }
        }
        Ok(())
    }

    async fn ask_about(
        &mut self,
        filters: &[(&KeyName, Shape)],
        questions: &mut Questions<'_>,
        settings: &Settings,
    ) -> Result<()> {
        let mut requests = Reply::default();
        for ((db, name), ours) in filters {
            requests.bulks(["SELECT", &db.to_string()]);
            ours.write_question(name, &mut requests);
        }
        requests.bulks(["INFO", "replication"]);
        let answers = questions.ask(&requests, 2 * filters.len() + 1).await?;
        // Without an offset, every answer counts at once.
        let offset = number_in(&answers[2 * filters.len()], "master_repl_offset:").unwrap_or(0);
        let mut is_refused = false;
        for (&(key, ours), [selected, answer]) in filters.iter().zip(answers.as_chunks().0) {
            if is_refusal(answer) || key.0 != 0 && is_refusal(selected) {
                is_refused = true;
            } else if let Some(theirs) = Shape::from_answer(answer).filter(|shape| *shape != ours) {
                self.suspects.insert(key.clone(), Suspect { theirs, offset });
            }
        }
        if is_refused { compare_defaults(questions, settings).await } else { Ok(()) }
    }
}

/// The next best check, for a primary that will not show us its filters.
async fn compare_defaults(questions: &mut Questions<'_>, settings: &Settings) -> Result<()> {
    let mut request = Reply::default();
    request.bulks(defaults::QUESTION);
    let shown = defaults::shown_in(&questions.ask(&request, 1).await?[0]);
    if shown.is_empty() && !questions.dialer.node.settings().primary_has_same_defaults {
        let cause =
            "the primary shows neither its defaults nor, by BF.SCANDUMP and CF.DEBUG, its filters";
        return Err(
            anyhow!("{cause}; allow those commands, or {}", defaults::advice()).context(Stuck)
        );
    }
    let mut theirs = settings.clone();
    defaults::apply(&shown, &mut theirs)?;
    if defaults::of(&theirs) != defaults::of(settings) {
        bail!(Mismatch::because("the primary's bf- or cf- defaults have changed".into()));
    }
    Ok(())
}

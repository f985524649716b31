//! Follows a Redis primary by running its commands, so that filters end up with the very same bits.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::link::{Link, Stuck};
use super::{STREAM_LIMITS, dialect, in_time, sync};
use crate::commands::TABLE;
use crate::config::{DefaultLayout, Setting, Settings};
use crate::engine::{self, Scratch, Session};
use crate::failover::Event;
use crate::node::{LinkState, Node};
use crate::resp::client::Frame;
use crate::resp::{Args, Reply, Requests, quote};

const ACK_INTERVAL: Duration = Duration::from_millis(250);
/// The settings that decide what a filter is when an add creates it.
const FILTER_DEFAULTS: [&str; 7] = [
    "bf-error-rate",
    "bf-initial-size",
    "bf-expansion-factor",
    "cf-initial-size",
    "cf-bucket-size",
    "cf-max-iterations",
    "cf-expansion-factor",
];

/// `known` is where the last connection left off.
pub async fn follow(link: &mut Link<'_>, known: &mut Option<RedisPrimary>) -> Result<Infallible> {
    let defaults = primary_defaults(link).await?;
    let old = known.take();
    let synced = match synchronise(link, old.as_ref().map(RedisPrimary::resume_point)).await {
        Ok(synced) => synced,
        Err(error) => {
            // Unless a snapshot began to arrive, the data is still that of the old position.
            *known = old.filter(|_| link.node.upstream.lock().state != LinkState::Syncing);
            return Err(error);
        }
    };
    let primary = known.insert(RedisPrimary::after(link.node, synced, old, defaults)?);
    link.come_up(Some(primary.offset));
    let _ = link.node.tell(Event::RedisLink { job: link.job, is_up: true });
    let Err(error) = primary.follow(link).await;
    known.take_if(|_| error.is::<Stuck>() || error.is::<Diverged>());
    Err(error)
}

struct Synced {
    /// The primary's history.
    id: String,
    /// After a full sync: where the primary's stream goes on, and the database that it has selected.
    restart: Option<(u64, u8)>,
}

async fn synchronise(link: &mut Link<'_>, resume: Option<(String, u64)>) -> Result<Synced> {
    link.store().await?;
    let own_id = resume.as_ref().map(|(id, _)| id.clone()).unwrap_or_default();
    let line = sync::ask(link, resume).await?;
    match line.split(' ').collect::<Vec<_>>()[..] {
        ["+CONTINUE"] => Ok(Synced { id: own_id, restart: None }),
        ["+CONTINUE", id] => Ok(Synced { id: id.into(), restart: None }),
        ["+FULLRESYNC", id, position] => {
            let position = position.parse().context("the primary's offset is malformed")?;
            let db = sync::take_snapshot(link, || Ok(())).await?;
            Ok(Synced { id: id.into(), restart: Some((position, db)) })
        }
        _ => anyhow::bail!("the primary says: {}", line.trim_start_matches('-')),
    }
}

/// The settings under which the primary's commands mean here what they meant there.
async fn primary_defaults(link: &mut Link<'_>) -> Result<Settings> {
    let mut settings = Settings::clone(&link.node.settings());
    settings.filter_layout = DefaultLayout::Redis;
    settings.max_bulk.0 = STREAM_LIMITS.bulk_bytes;
    settings.input_limit.0 = u32::MAX as usize;
    let request = [&["CONFIG", "GET"][..], &FILTER_DEFAULTS].concat();
    match in_time(settings.replication_timeout, link.connection.call(&request)).await? {
        // It is empty if the primary has no filters to create.
        Frame::Array(pairs) => {
            for pair in pairs.chunks(2) {
                let [Frame::BulkString(name), Frame::BulkString(value)] = pair else { continue };
                let Some(setting) =
                    Setting::named(name).filter(|setting| FILTER_DEFAULTS.contains(&setting.name))
                else {
                    continue;
                };
                (setting.set)(&mut settings, &String::from_utf8_lossy(value))
                    .map_err(|expected| anyhow!("the primary's {} {expected}", setting.name))?;
            }
        }
        Frame::Error(text) if text.starts_with("LOADING") => {
            anyhow::bail!("the primary says: {text}")
        }
        _ if settings.primary_has_same_defaults => {}
        _ => {
            let names = FILTER_DEFAULTS.join(", ");
            let advice = anyhow!(
                "the primary refuses CONFIG GET; set {names} here to its values, and then primary-has-same-defaults to yes"
            );
            return Err(advice.context(Stuck));
        }
    }
    Ok(settings)
}

/// Our data is not the primary's, and a full sync will mend that.
#[derive(Debug, thiserror::Error)]
#[error("the primary has {0}")]
struct Diverged(&'static str);

/// Where we are in a Redis primary's stream. It outlives a connection, for a partial resync.
pub struct RedisPrimary {
    id: String,
    offset: u64,
    /// It may be in the middle of a transaction.
    session: Session,
}

impl RedisPrimary {
    fn after(
        node: &Arc<Node>,
        synced: Synced,
        old: Option<Self>,
        defaults: Settings,
    ) -> Result<Self> {
        let Some((offset, db)) = synced.restart else {
            let mut primary = old.context("the primary offers to go on from nowhere")?;
            primary.id = synced.id;
            primary.session.settings = Arc::new(defaults);
            return Ok(primary);
        };
        Ok(Self {
            id: synced.id,
            offset,
            session: Session::of_redis_upstream(&TABLE, Arc::clone(node), defaults, db),
        })
    }

    fn resume_point(&self) -> (String, u64) {
        (self.id.clone(), self.offset)
    }

    async fn follow(&mut self, link: &mut Link<'_>) -> Result<Infallible> {
        let node = link.node;
        let mut stream = Requests::default();
        let mut runner = Runner::default();
        let mut received = self.offset;
        let mut next_ack = pin!(tokio::time::sleep(Duration::ZERO));
        loop {
            received += link.receive(&mut stream.buffer, next_ack.as_mut()).await? as u64;
            let mut must_ack = tokio::time::Instant::now() >= next_ack.deadline();
            {
                let _data = link.hold_data()?;
                while stream.decode(STREAM_LIMITS).map(|()| stream.ready() > 0)? {
                    for args in (0..stream.ready()).map(|at| stream.args(at..at + 1)) {
                        must_ack |= args.at(0).eq_ignore_ascii_case(b"REPLCONF");
                        runner.take(node, &mut self.session, args)?;
                    }
                    runner.run(node, &mut self.session)?;
                    stream.consume(stream.ready());
                    self.offset = received - stream.backlog() as u64;
                }
            }
            node.upstream.lock().redis_offset = Some(self.offset);
            if must_ack {
                next_ack.as_mut().reset(tokio::time::Instant::now() + ACK_INTERVAL);
                link.store().await?;
                let ack = ["REPLCONF", "ACK", &self.offset.to_string()];
                in_time(node.settings().replication_timeout, link.connection.send(&ack)).await?;
            } else {
                // A failure is found when the offset is next confirmed.
                let _ = node.storage.log.write_all();
            }
        }
    }
}

/// Gathers the primary's commands in our spelling, to run them as batches.
#[derive(Default)]
struct Runner {
    gathered: Reply,
    requests: Requests,
    replies: Reply,
    scratch: Scratch,
}

impl Runner {
    fn take(&mut self, node: &Node, session: &mut Session, args: Args) -> Result<()> {
        let is = |name: &[u8]| args.at(0).eq_ignore_ascii_case(name);
        if is(b"PING") || is(b"REPLCONF") {
            return Ok(());
        }
        if is(b"CF.LOADCHUNK") && args.get(2) == Some(b"1") {
            log::warn!(
                "Redis does not replicate a cuckoo filter's chunks: {} stays half-loaded here until it is next written, or until a full sync",
                quote(args.at(1))
            );
        }
        if dialect::translate(args, &mut self.gathered) {
            return Ok(());
        }
        self.run(node, session)?;
        // Leaving it out would leave every filter of the two in the wrong one.
        anyhow::ensure!(!is(b"SWAPDB"), Diverged("swapped two databases"));
        skip(
            node,
            &format!("the primary sent {}, which Bloomgate does not have", quote(args.at(0))),
        )?;
        // Whatever we hold under that key would be served stale from now on.
        dialect::overwritten_key(args)
            .into_iter()
            .for_each(|key| self.gathered.bulks([b"DEL", key]));
        Ok(())
    }

    fn run(&mut self, node: &Node, session: &mut Session) -> Result<()> {
        self.requests.buffer.append(&mut self.gathered.buffer);
        while self.requests.decode(STREAM_LIMITS).map(|()| self.requests.ready() > 0)? {
            engine::execute(
                node,
                session,
                &mut self.requests,
                &mut self.replies,
                &mut self.scratch,
            );
            self.replies.buffer.clear();
            self.scratch.held.clear();
            if let Some((name, error)) = session.refused.take() {
                anyhow::ensure!(
                    error != engine::error::HALF_LOADED,
                    Diverged("a filter whose chunks it did not replicate")
                );
                let cause = &error.0;
                let name = name.to_uppercase();
                let refusal = format!(
                    "the primary's {name} failed here with: {}",
                    cause.split('\'').next().unwrap_or_default()
                );
                // Going on past a refused SELECT would put another database's keys in this one.
                if name == "SELECT" || cause.starts_with("OOM") {
                    return Err(anyhow!(refusal).context(Stuck));
                }
                skip(node, &refusal)?;
            }
        }
        Ok(())
    }
}

fn skip(node: &Node, cause: &str) -> Result<()> {
    if !node.settings().skip_unsupported {
        return Err(anyhow!(
            "{cause}; to leave such commands out, set skip-unsupported-keys to yes"
        )
        .context(Stuck));
    }
    let mut link = node.upstream.lock();
    link.skipped_commands += 1;
    if link.skipped_commands.is_power_of_two() {
        log::warn!(
            "{} of the primary's commands have been left out; the latest because {cause}",
            link.skipped_commands
        );
    }
    Ok(())
}

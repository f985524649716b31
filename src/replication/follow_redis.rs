//! Follows a Redis primary by running its commands, so that filters end up with the very same bits.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use super::defaults::{self, Defaults};
use super::link::{Link, Stuck};
use super::replay::{Diverged, Replay};
use super::shapes::{Mismatch, Questions};
use super::{STREAM_LIMITS, in_time, sync};
use crate::config::{DefaultLayout, Settings};
use crate::failover::Event;
use crate::node::{LinkState, Node};
use crate::persist::rdb::Contents;
use crate::resp::Requests;
use crate::resp::client::Frame;

const ACK_INTERVAL: Duration = Duration::from_millis(250);

/// What outlives a connection to a Redis primary.
#[derive(Default)]
pub struct Known {
    /// For a partial resync.
    place: Option<Place>,
    /// The defaults that its filters have shown, for a primary that hides them.
    learned: Defaults,
    /// The defaults under which our data last came out different.
    mismatched_under: Option<Defaults>,
}

pub async fn follow(
    link: &mut Link<'_>,
    mut questions: Questions<'_>,
    known: &mut Known,
) -> Result<Infallible> {
    let settings = primary_settings(link, &known.learned).await?;
    let in_use = defaults::of(&settings);
    let old = known.place.take();
    let synced = match synchronise(link, old.as_ref().map(Place::resume_point)).await {
        Ok(synced) => synced,
        Err(error) => {
            // Unless a snapshot began to arrive, the data is still that of the old position.
            known.place = old.filter(|_| link.node.upstream.lock().state != LinkState::Syncing);
            return Err(error);
        }
    };
    let place = known.place.insert(Place::after(link.node, synced, old, settings)?);
    let Err(error) = place.follow(link, &mut questions).await;
    known
        .place
        .take_if(|_| error.is::<Stuck>() || error.is::<Diverged>() || error.is::<Mismatch>());
    if let Some(mismatch) = error.downcast_ref::<Mismatch>() {
        known.learned.extend(mismatch.lessons.clone());
        // The last full sync taught us nothing, and the primary must not pay for one after another.
        if known.mismatched_under.replace(in_use.clone()) == Some(in_use) {
            return Err(error.context(Stuck));
        }
    }
    Err(error)
}

struct Synced {
    /// The primary's history.
    id: String,
    /// After a full sync: where the primary's stream goes on, and what the snapshot held.
    restart: Option<(u64, Contents)>,
}

async fn synchronise(link: &mut Link<'_>, resume: Option<(String, u64)>) -> Result<Synced> {
    link.store().await?;
    // Valkey 9 drops a replica that may not read its newest encodings. Redis refuses the option.
    let announcing = link.connection.call(&["REPLCONF", "version", "9.0.0"]);
    in_time(link.node.settings().replication_timeout, announcing).await?;
    let own_id = resume.as_ref().map(|(id, _)| id.clone()).unwrap_or_default();
    let line = sync::ask(link, resume).await?;
    match line.split(' ').collect::<Vec<_>>()[..] {
        ["+CONTINUE"] => Ok(Synced { id: own_id, restart: None }),
        ["+CONTINUE", id] => Ok(Synced { id: id.into(), restart: None }),
        ["+FULLRESYNC", id, position] => {
            let position = position.parse().context("the primary's offset is malformed")?;
            let snapshot = sync::take_snapshot(link, || Ok(())).await?;
            Ok(Synced { id: id.into(), restart: Some((position, snapshot)) })
        }
        _ => bail!("the primary says: {}", line.trim_start_matches('-')),
    }
}

/// The settings under which the primary's commands mean here what they meant there.
async fn primary_settings(link: &mut Link<'_>, learned: &Defaults) -> Result<Settings> {
    let mut settings = Settings::clone(&link.node.settings());
    settings.filter_layout = DefaultLayout::Redis;
    settings.max_bulk.0 = STREAM_LIMITS.bulk_bytes;
    settings.input_limit.0 = u32::MAX as usize;
    let asking = link.connection.call(&defaults::QUESTION);
    let answer = in_time(settings.replication_timeout, asking).await?;
    match &answer {
        Frame::Array(_) => {}
        Frame::Error(text) if text.starts_with("LOADING") || text.starts_with("BUSY") => {
            bail!("the primary says: {text}")
        }
        _ if settings.primary_has_same_defaults => {}
        _ => {
            let advice = defaults::advice();
            return Err(anyhow!("the primary refuses CONFIG GET; {advice}").context(Stuck));
        }
    }
    let mut theirs = learned.clone();
    theirs.extend(defaults::shown_in(&answer));
    defaults::apply(&theirs, &mut settings)?;
    Ok(settings)
}

/// Where we are in a Redis primary's stream.
struct Place {
    id: String,
    offset: u64,
    replay: Replay,
}

impl Place {
    fn after(
        node: &Arc<Node>,
        synced: Synced,
        old: Option<Self>,
        settings: Settings,
    ) -> Result<Self> {
        let Some((offset, snapshot)) = synced.restart else {
            let mut place = old.context("the primary offers to go on from nowhere")?;
            place.id = synced.id;
            place.replay.session.settings = Arc::new(settings);
            return Ok(place);
        };
        Ok(Self { id: synced.id, offset, replay: Replay::after(snapshot, node, settings) })
    }

    fn resume_point(&self) -> (String, u64) {
        (self.id.clone(), self.offset)
    }

    /// Comes before the offset is shown, since an operator takes that to mean "the same data".
    async fn check_shapes(&mut self, questions: &mut Questions<'_>) -> Result<()> {
        let Replay { session, shapes, .. } = &mut self.replay;
        if session.is_in_transaction() {
            return Ok(());
        }
        shapes.check(questions, &session.settings, self.offset).await
    }

    async fn follow(
        &mut self,
        link: &mut Link<'_>,
        questions: &mut Questions<'_>,
    ) -> Result<Infallible> {
        let node = link.node;
        self.check_shapes(questions).await?;
        link.come_up(Some(self.offset));
        let _ = node.tell(Event::RedisLink { job: link.job, is_up: true });

        let mut stream = Requests::default();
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
                        self.replay.take(node, args)?;
                    }
                    self.replay.run(node)?;
                    stream.consume(stream.ready());
                    self.offset = received - stream.backlog() as u64;
                }
            }
            self.check_shapes(questions).await?;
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

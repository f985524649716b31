//! Runs a Redis primary's commands, gathered in our spelling as batches.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};

use super::STREAM_LIMITS;
use super::dialect::{self, Effect, KeyName};
use super::left_out::LeftOut;
use super::link::Stuck;
use super::shapes::{Mismatch, Shapes};
use crate::commands::STOCK_TABLE;
use crate::config::Settings;
use crate::engine::{self, Error, Scratch, Session};
use crate::node::Node;
use crate::persist::rdb::Contents;
use crate::resp::{Args, Reply, Requests, parse_integer, quote};

/// Our data is not the primary's, and a full sync will mend that.
#[derive(Debug, thiserror::Error)]
#[error("the primary has {0}")]
pub struct Diverged(&'static str);

pub struct Replay {
    /// It may be in the middle of a transaction.
    pub session: Session,
    pub shapes: Shapes,
    left_out: LeftOut,
    /// That of the last command taken. The session's lags behind until the command has run.
    db: u8,
    gathered: Reply,
    requests: Requests,
    replies: Reply,
    scratch: Scratch,
}

impl Replay {
    pub fn after(snapshot: Contents, node: &Arc<Node>, settings: Settings) -> Self {
        let db = snapshot.stream_db;
        let mut left_out = LeftOut::default();
        for key in &snapshot.left_out_hashes {
            left_out.insert(key, "it is a hash of a form that Bloomgate does not have");
        }
        Self {
            session: Session::of_redis_upstream(&STOCK_TABLE, Arc::clone(node), settings, db),
            shapes: Shapes::default(),
            left_out,
            db,
            gathered: Reply::default(),
            requests: Requests::default(),
            replies: Reply::default(),
            scratch: Scratch::default(),
        }
    }

    pub fn take(&mut self, node: &Node, args: Args) -> Result<()> {
        let restored = dialect::under_stock_name(args);
        let args = restored.as_ref().map_or(args, |restored| restored.args());
        let is = |name: &[u8]| args.at(0).eq_ignore_ascii_case(name);
        if is(b"PING") || is(b"REPLCONF") {
            return Ok(());
        }
        if is(b"SELECT") {
            self.db = args.get(1).and_then(parse_integer).map_or(self.db, |db| db as u8);
        }
        if is(b"CF.LOADCHUNK") && args.get(2) == Some(b"1") {
            log::warn!(
                "Redis does not replicate a cuckoo filter's chunks: {} stays half-loaded here until it is next written, or until a full sync",
                quote(args.at(1))
            );
        }
        if let Some(key) = dialect::placed_key(self.db, args) {
            self.shapes.note_new(key);
        }
        if dialect::expires_fields(args) {
            let keys = Vec::from_iter(args.get(1).map(|name| (self.db, name.into())));
            let cause =
                "the primary gave fields of a hash an expiry, which Bloomgate does not have";
            return self.skip(node, &keys, cause);
        }
        if let Some(keys) = self.left_out.spoiled_by(self.db, args) {
            let cause = format!("the primary's {} used a key that is left out", quote(args.at(0)));
            return self.skip(node, &keys, &cause);
        }
        if dialect::translate(args, &mut self.gathered) {
            return Ok(());
        }
        // Leaving it out would leave every filter of the two in the wrong one.
        ensure!(!is(b"SWAPDB"), Diverged("swapped two databases"));
        let cause =
            format!("the primary sent {}, which Bloomgate does not have", quote(args.at(0)));
        match dialect::effect(args) {
            Effect::None => self.skip(node, &[], &cause),
            Effect::Changes(name) => self.skip(node, &[(self.db, name.into())], &cause),
            Effect::Replaces(name) => {
                self.skip(node, &[], &cause)?;
                self.left_out.remove(self.db, name);
                self.gathered.bulks([b"DEL", name]);
                Ok(())
            }
        }
    }

    /// Leaves out a command, and the keys that would be wrong without it.
    fn skip(&mut self, node: &Node, keys: &[KeyName], cause: &str) -> Result<()> {
        self.run(node)?;
        count_skipped(node, cause)?;
        for key @ (db, name) in keys {
            self.left_out.insert(key, cause);
            self.gathered.bulks(["SELECT", &db.to_string()]);
            self.gathered.bulks([&b"DEL"[..], name]);
            self.gathered.bulks(["SELECT", &self.db.to_string()]);
        }
        Ok(())
    }

    pub fn run(&mut self, node: &Node) -> Result<()> {
        self.requests.buffer.append(&mut self.gathered.buffer);
        while self.requests.decode(STREAM_LIMITS).map(|()| self.requests.ready() > 0)? {
            engine::execute(
                node,
                &mut self.session,
                &mut self.requests,
                &mut self.replies,
                &mut self.scratch,
            );
            self.replies.buffer.clear();
            self.scratch.held.clear();
            self.session.created_filters.drain(..).for_each(|key| self.shapes.note_new(key));
            if let Some((name, error)) = self.session.refused.take() {
                self.take_failure(node, name, &error)?;
            }
        }
        Ok(())
    }

    /// A command that worked on the primary has failed here.
    fn take_failure(&self, node: &Node, name: &str, error: &Error) -> Result<()> {
        ensure!(
            *error != engine::error::HALF_LOADED,
            Diverged("a filter whose chunks it did not replicate")
        );
        let cause = format!(
            "the primary's {} failed here with: {}",
            name.to_uppercase(),
            error.0.split('\'').next().unwrap_or_default()
        );
        // Going on past a refused SELECT would put another database's keys in this one.
        if name == "select" || error.0.starts_with("OOM") {
            return Err(anyhow!(cause).context(Stuck));
        }
        if moves_a_value(name) {
            return count_skipped(node, &cause);
        }
        // We cannot tell which keys it has left wrong, so it cannot be skipped.
        if node.settings().skip_unsupported || self.shapes.are_unsure() {
            bail!(Mismatch::because(cause));
        }
        count_skipped(node, &cause)
    }
}

/// These fail if the value is of a type that we lack, and then delete their target themselves.
fn moves_a_value(command: &str) -> bool {
    matches!(command, "rename" | "renamenx" | "copy" | "restore")
}

/// Fails unless commands may be skipped.
fn count_skipped(node: &Node, cause: &str) -> Result<()> {
    if !node.settings().skip_unsupported {
        let advice = "to leave such commands out, set skip-unsupported-keys to yes";
        return Err(anyhow!("{cause}; {advice}").context(Stuck));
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

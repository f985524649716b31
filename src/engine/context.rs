//! What a handler works with, and the one path by which any command is run.

use super::admission::Gate;
use super::error::{Error, NOT_INTEGER, Result};
use super::session::Session;
use super::table::{Flags, Handler, Row, Run};
use crate::keyspace::{Entry, Key, Txn, off_worker};
use crate::node::{CommandStat, Node, Shard, Tally};
use crate::resp::{Args, Reply, parse_integer};

/// Work on more arguments or bytes than this takes about a millisecond, and leaves the worker.
const MANY_ARGUMENTS: usize = 30_000;
const MANY_BYTES: usize = 8 << 20;

pub struct Context<'a> {
    pub node: &'a Node,
    pub session: &'a mut Session,
    pub txn: Txn<'a>,
    pub reply: &'a mut Reply,
    pub stats: &'a Shard,
    pub gate: Gate,
    /// The name of the command that is running, or was last refused.
    pub command: &'static str,
    /// The current top-level command, or one that it has run, is a write.
    pub has_written: bool,
    /// Inside `EXEC` or a script, so stripes may be held and nothing may wait.
    pub is_nested: bool,
    /// Added to `stats` once a batch.
    pub tally: Tally,
}

impl Context<'_> {
    #[inline]
    pub fn key<'k>(&self, name: &'k [u8]) -> Key<'k> {
        Key::new(self.session.db, name)
    }

    /// Runs a command whose stripes are held, and writes its replies, errors included. The
    /// caller has checked that the user may.
    #[inline]
    pub(super) fn call(&mut self, row: &'static Row, run: Run) {
        let start = self.reply.buffer.len();
        let mut flags = row.flags;
        self.command = row.name;
        if flags.contains(Flags::MAYBE_FILTER) && !self.gate.loading {
            let holds_filter = |name| self.txn.get(self.key(name)).is_some_and(Entry::is_protected);
            flags.set(Flags::FILTER, row.keys.names(run.args).any(holds_filter));
        }
        let outcome = self.admit(flags).and_then(|()| {
            let mut handle = || match row.run {
                Handler::One(handler) => handler(self, run.args),
                Handler::Many(handler) => handler(self, run),
            };
            if flags.contains(Flags::SLOW) || run.args.len() > MANY_ARGUMENTS {
                off_worker(handle)
            } else {
                handle()
            }
        });
        if let Err(error) = outcome {
            self.reply.buffer.truncate(start);
            self.stats.add_to_command(row.index, CommandStat::Failed, run.count as u64);
            self.reply_errors(&error, run.count);
        }
    }

    /// Refuses what the server's state forbids, and notes whether the reply will have to wait.
    #[inline]
    fn admit(&mut self, flags: Flags) -> Result {
        self.gate.admit(flags, self.node)?;
        self.has_written |= flags.contains(Flags::WRITE);
        Ok(())
    }

    #[cold]
    pub fn reply_errors(&mut self, error: &Error, count: usize) {
        self.node.stats.count_errors(&error.0, count);
        (0..count).for_each(|_| self.reply.error(error));
        if self.session.is_redis_upstream() {
            self.session.refused.get_or_insert_with(|| (self.command, error.clone()));
        }
    }

    /// Runs work that is in proportion to `bytes`, off the worker if that is long.
    pub fn sized<T>(&mut self, bytes: usize, work: impl FnOnce(&mut Self) -> T) -> T {
        if bytes > MANY_BYTES { off_worker(|| work(self)) } else { work(self) }
    }
}

pub fn integer(text: &[u8]) -> Result<i64> {
    parse_integer(text).ok_or(NOT_INTEGER)
}

/// Whether these are no arguments, `ASYNC` or `SYNC`, which all mean the same here.
pub fn is_flush_mode(args: Args) -> bool {
    args.len() <= 1
        && args.iter().all(|mode| matches!(Keyword::of(mode).name(), b"ASYNC" | b"SYNC"))
}

/// An option's name in upper case, to `match` on. Anything longer than an option is empty.
pub struct Keyword(smallvec::SmallVec<[u8; 24]>);

impl Keyword {
    pub fn of(word: &[u8]) -> Self {
        Self(if word.len() > 24 { &[] } else { word }.iter().map(u8::to_ascii_uppercase).collect())
    }

    pub fn name(&self) -> &[u8] {
        &self.0
    }
}

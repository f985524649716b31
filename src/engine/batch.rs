//! Runs all the requests that one read delivered.
//!
//! First it plans: it finds each request's row and joins runs of single-item requests on one
//! filter. Then it prefetches, a step at a time for the whole plan, so that the cache misses of
//! different keys overlap. Only then does it lock, run and commit each step.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use smallvec::SmallVec;

use super::admission::Gate;
use super::context::Context;
use super::error::{Error, TOO_MANY_CLIENTS, error, wrong_arity};
use super::observe::{Stopwatch, show_monitors};
use super::queue::Queue;
use super::session::{Interrupt, Session};
use super::table::{Flags, Handler, Keys, Row, Run};
use crate::failover::Term;
use crate::keyspace::{Authority, Key};
use crate::node::{CommandStat, Node, Stat, Tally};
use crate::resp::{Reply, Requests};

/// With this much output waiting, the rest of the batch waits for the client to read.
const OUTPUT_PAUSE: usize = 64 << 10;
const PLANNED_STEPS: usize = 64;
/// Fewer keys than this stay in the cache.
const PREFETCHED_KEYS: usize = 4096;
/// A run locks all its keys at once, so one with a key for each request is kept short.
const RUN_WITH_KEYS: usize = 64;

const NOT_AUTHENTICATED: Error = error("NOAUTH Authentication required.");

/// Replies that must not leave before their changes are safe, in the order of the output.
#[derive(Debug)]
pub struct Held {
    pub bytes: Range<usize>,
    pub replies: usize,
}

/// Buffers that a batch needs and the next can use again.
#[derive(Default)]
pub struct Scratch {
    pub changes: Vec<u8>,
    pub held: Vec<Held>,
    /// The term in which the held writes were made.
    pub reign: Term,
}

struct Step<'a> {
    row: Option<&'static Row>,
    run: Run<'a>,
    /// Whether the run's `key` is one.
    has_key: bool,
}

/// Runs waiting requests until none is left, the output is long, or one interrupts the connection.
/// The replies in `scratch.held` must wait for the change stream to be safe up to `last_write`.
pub fn execute(
    node: &Node,
    session: &mut Session,
    requests: &mut Requests,
    reply: &mut Reply,
    scratch: &mut Scratch,
) {
    let gate = if session.is_redis_upstream() {
        Gate::default()
    } else {
        Gate::of(node, &session.settings)
    };
    let authority = if session.is_redis_upstream() { Authority::Replay } else { gate.authority() };
    let left_for_clients =
        session.settings.clients_memory.bytes().saturating_sub(node.clients.buffer_bytes());
    reply.resp3 = session.resp3;
    reply.limit = session.settings.output_limits.normal.min(left_for_clients.max(4 * OUTPUT_PAUSE));
    let txn = node.keyspace.txn(authority, &mut scratch.changes);
    session.client.active_at.store(txn.now, Relaxed);
    let stats = node.stats.local();
    let mut ctx = Context {
        node,
        session,
        txn,
        reply,
        stats,
        gate,
        command: "",
        has_written: false,
        is_nested: false,
        tally: Tally::default(),
    };

    let mut stopwatch = Stopwatch::started(Instant::now());
    while requests.ready() > 0 && !ctx.must_pause() {
        let mut steps = SmallVec::<[Step; PLANNED_STEPS]>::new();
        plan(&ctx, requests, &mut steps);
        if steps.len() > 1 && !ctx.gate.loading {
            prefetch(&ctx, &steps);
        }
        let mut done = 0;
        let db = ctx.session.db;
        for (index, step) in steps.iter().enumerate() {
            if ctx.gate.is_settling && ctx.had_better_wait(step) {
                ctx.session.interrupt = Some(Interrupt::AwaitVerdict);
                break;
            }
            let start = ctx.reply.buffer.len();
            if let Some(row) = ctx.dispatch(step) {
                let continues = steps
                    .get(index + 1)
                    .and_then(|next| next.row)
                    .is_some_and(|next| next.index == row.index);
                let continues = continues && !ctx.must_pause();
                stopwatch.lap(&mut ctx, row, step.run, continues);
            }
            if ctx.reply.overflowed {
                ctx.give_up_reply(start);
            }
            if std::mem::take(&mut ctx.has_written) {
                // A new term begins only between batches, so all their writes are of one.
                scratch.reign = ctx.gate.reign.unwrap_or(scratch.reign);
                hold(&mut scratch.held, start..ctx.reply.buffer.len(), step.run.count);
            }
            done += step.run.count;
            // The plan's keys are those of the database that it was made for.
            if ctx.must_pause() || ctx.session.db != db {
                break;
            }
        }
        drop(steps);
        requests.consume(done);
    }
    if !scratch.held.is_empty() {
        ctx.session.last_write = node.keyspace.journal.end();
    }
    ctx.tally.flush(stats);
}

#[inline]
fn hold(held: &mut Vec<Held>, bytes: Range<usize>, replies: usize) {
    match held.last_mut() {
        Some(last) if last.bytes.end == bytes.start => {
            last.bytes.end = bytes.end;
            last.replies += replies;
        }
        _ => held.push(Held { bytes, replies }),
    }
}

fn plan<'a>(
    ctx: &Context,
    requests: &'a Requests,
    steps: &mut SmallVec<[Step<'a>; PLANNED_STEPS]>,
) {
    let mut at = 0;
    let joins_runs = !ctx.observes_each_request();
    while at < requests.ready() && steps.len() < PLANNED_STEPS {
        let args = requests.args(at..at + 1);
        let row = ctx.session.table.find(args);
        let has_key = args.len() > 1
            && row.is_some_and(|row| matches!(row.keys, Keys::Range { first: 1, .. }));
        let mut count = 1;
        if let Some(row) =
            row.filter(|row| has_key && joins_runs && matches!(row.run, Handler::Many(_)))
        {
            let most = (requests.ready() - at).min(if row.keys == Keys::FIRST {
                usize::MAX
            } else {
                RUN_WITH_KEYS
            });
            count = requests.alike(at, most);
        }
        steps.push(Step {
            row,
            run: Run::new(ctx.session.db, requests.args(at..at + count), count),
            has_key,
        });
        at += count;
    }
}

fn prefetch(ctx: &Context, steps: &[Step]) {
    let keyspace = &ctx.node.keyspace;
    let has_many_keys = keyspace.totals.keys_in(ctx.session.db).0 >= PREFETCHED_KEYS;
    keyspace.prefetch(steps.iter().filter_map(|step| {
        let row = step.row?;
        let args = step.run.args;
        let has_item = row.flags.contains(Flags::ITEMS) && step.run.count == 1;
        let (key, item) = match row.keys {
            // A script's first argument is most likely an item of its first key.
            Keys::Counted => (Key::new(step.run.key.db, args.get(3)?), args.get(4)),
            _ => (step.has_key.then_some(step.run.key)?, args.get(2)),
        };
        let item = item.filter(|_| has_item);
        (has_many_keys || item.is_some()).then_some((key, item))
    }));
}

impl Context<'_> {
    #[inline]
    fn must_pause(&self) -> bool {
        self.reply.buffer.len() >= OUTPUT_PAUSE
            || self.reply.overflowed
            || self.session.interrupt.is_some()
            || self.session.refused.is_some()
    }

    #[cold]
    fn had_better_wait(&self, step: &Step) -> bool {
        let queue = self.session.queue.as_ref();
        let flags = match step.row {
            Some(row) if row.name == "exec" => queue.map_or(Flags::empty(), Queue::flags),
            Some(row) => row.flags,
            None => Flags::empty(),
        };
        self.session.authenticated && self.gate.holds_back(flags)
    }

    /// Returns the row if the step ran, rather than being refused or queued.
    #[inline]
    fn dispatch(&mut self, step: &Step) -> Option<&'static Row> {
        let row = match self.vet(step) {
            Ok(row) => row,
            Err(error) if step.run.count > 1 && error.0.starts_with("NOPERM") => {
                self.dispatch_singly(step);
                return None;
            }
            Err(error) => {
                self.reject(step, &error);
                return None;
            }
        };
        if self.session.is_in_transaction() && !row.flags.contains(Flags::IMMEDIATE) {
            step.run.requests().for_each(|args| self.enqueue(row, args));
            return None;
        }
        if self.node.monitors.any() {
            show_monitors(self, row, step.run, None);
        }
        // While loading, only a replica's `BF.GUARD` gets here with keys, and it reads none.
        if !self.gate.loading {
            let access = row.flags.access();
            match row.keys {
                Keys::None | Keys::Walk => {}
                Keys::Everything => self.txn.lock_all(access),
                Keys::FIRST => self.txn.lock_one(step.run.key, access),
                keys => {
                    let db = self.session.db;
                    self.txn.lock(
                        step.run
                            .requests()
                            .flat_map(|args| keys.names(args))
                            .map(|name| Key::new(db, name)),
                        access,
                    );
                }
            }
        }
        self.call(row, step.run);
        self.txn.commit();
        if row.keys == Keys::None {
            self.take_in_changes();
        }
        Some(row)
    }

    /// For a run of which the user may be allowed a part.
    #[cold]
    fn dispatch_singly(&mut self, step: &Step) {
        for args in step.run.requests() {
            let single = Step { run: Run { args, count: 1, ..step.run }, ..*step };
            if let Some(row) = self.dispatch(&single) {
                self.stats.add_to_command(row.index, CommandStat::Calls, 1);
            }
        }
    }

    #[inline]
    fn vet(&self, step: &Step) -> Result<&'static Row, Error> {
        let opens_link = |row: &Row| matches!(row.name, "auth" | "replconf" | "psync");
        if self.session.is_past_limit() && !step.row.is_some_and(opens_link) {
            return Err(error(TOO_MANY_CLIENTS));
        }
        let row = step.row.ok_or_else(|| {
            if self.session.authenticated {
                self.session.table.unknown(step.run.args)
            } else {
                NOT_AUTHENTICATED
            }
        })?;
        if !row.accepts(step.run.width()) {
            return Err(wrong_arity(row.name));
        }
        if !self.session.authenticated && !row.flags.contains(Flags::BEFORE_AUTH) {
            return Err(NOT_AUTHENTICATED);
        }
        if let Some(denial) = self.denial(row, step.run) {
            return Err(self.refusal(denial, row));
        }
        if self.session.subscriptions() > 0
            && !self.session.resp3
            && !row.flags.contains(Flags::WHILE_SUBSCRIBED)
        {
            let allowed = "only (P)SUBSCRIBE / (P)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
            return Err(format!("ERR Can't execute '{}': {allowed}", row.name).into());
        }
        if self.session.is_in_transaction() && row.flags.contains(Flags::NO_MULTI) {
            return Err(error("ERR Command not allowed inside a transaction"));
        }
        self.gate.admit(row.flags, self.node).map(|()| row)
    }

    #[cold]
    fn reject(&mut self, step: &Step, error: &Error) {
        if is_http(step.run.args) {
            log::warn!(
                "closing client {}: it sent an HTTP request, as a web page can make a browser do",
                self.session.client.address()
            );
            self.session.interrupt = Some(Interrupt::Close);
            return;
        }
        if self.session.is_past_limit() {
            self.tally.add(Stat::RejectedConnections, 1);
            self.session.interrupt = Some(Interrupt::Close);
        }
        if let Some(row) = step.row {
            self.command = row.name;
            self.stats.add_to_command(row.index, CommandStat::Rejected, step.run.count as u64);
        }
        match &mut self.session.queue {
            Some(_) if step.row.is_some_and(|row| row.name == "exec") => {
                return self.abort_transaction(error);
            }
            Some(queue) => queue.spoil(),
            None => {}
        }
        self.reply_errors(error, step.run.count);
    }

    #[cold]
    fn give_up_reply(&mut self, start: usize) {
        log::warn!("closing client {}: a reply outgrew its limit", self.session.client.address());
        self.tally.add(Stat::OutputLimitDisconnections, 1);
        self.reply.buffer.truncate(start);
        self.reply_errors(&error("ERR the reply is larger than client-output-buffer-limit or maxmemory-clients allows"), 1);
        self.reply.overflowed = false;
        self.session.interrupt = Some(Interrupt::Close);
    }

    /// A command without keys may have changed the connection, the settings or the server's role.
    fn take_in_changes(&mut self) {
        if !self.session.is_redis_upstream() {
            self.session.refresh_settings();
            self.session.publish_profile();
            self.gate = Gate::of(self.node, &self.session.settings);
            self.txn.refresh(self.gate.authority());
        }
    }
}

/// Whether this is the first line of an HTTP request, or the header that a browser always sends.
fn is_http(args: crate::resp::Args) -> bool {
    args.at(0).eq_ignore_ascii_case(b"host:") || args.len() == 3 && args.at(2).starts_with(b"HTTP/")
}

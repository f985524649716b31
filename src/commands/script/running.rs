//! The server's side of a running script: its commands, its keys, its time and its memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::lua::Host;
use crate::engine::context::Context;
use crate::engine::error::{Error, Result, echo, error};
use crate::engine::table::{Flags, Keys, Row, Run};
use crate::keyspace::{Access, Key, SHORT_WAIT, off_worker};
use crate::node::{LongScript, Phase};
use crate::resp::Args;

/// How long a script on a replica may keep the primary's changes waiting.
const STREAM_WAIT: Duration = Duration::from_millis(50);
/// A script that waits for a key looks this often whether it must stop.
const KEY_WAIT: Duration = Duration::from_millis(10);
/// Past this many, the clock is read for each call, since one can outlast many instructions.
const UNTIMED_CALLS: usize = 16;
/// A script's changes stand in its transaction and then in the journal.
const COPIES_OF_CHANGES: usize = 2;
/// Memory for changes is asked for in steps of this size, and the first is free.
const CHANGES_STEP: usize = 512 << 10;

const KILLED: Error = error("ERR Script killed by user with SCRIPT KILL...");
const SHUTTING_DOWN: Error = error("ERR the script was stopped, since the server is shutting down");
const HOLDS_UP_STREAM: Error = error(
    "TRYAGAIN The script was stopped, since it kept this replica from applying its primary's changes; run it on the primary",
);
const OUT_OF_TIME: Error = error(
    "ERR the script ran past script-time-limit and was stopped; what it wrote until then stays",
);
const TOO_MANY_CHANGES: Error =
    error("ERR the script's changes outgrew script-memory-limit; what it wrote until then stays");

/// Kept from the first time that a script is checked on.
struct Timing {
    /// Moved on by the time that it has waited for keys.
    since: Instant,
    next_handover: Instant,
    stream_waits_since: Option<Instant>,
    listed: Arc<LongScript>,
}

pub struct Running<'a, 'b> {
    pub ctx: &'a mut Context<'b>,
    pub access: Access,
    pub stopped: Option<Error>,
    resp3: bool,
    calls: usize,
    has_written: bool,
    /// Its share of `script-memory-limit`.
    granted_bytes: usize,
    /// How large its transaction's changes may be before it needs a larger share.
    covered_changes: usize,
    timing: Option<Timing>,
}

impl<'a, 'b> Running<'a, 'b> {
    #[inline]
    pub fn new(ctx: &'a mut Context<'b>) -> Self {
        Self {
            covered_changes: ctx.txn.recorded_bytes() + CHANGES_STEP,
            ctx,
            access: Access::Read,
            stopped: None,
            resp3: false,
            calls: 0,
            has_written: false,
            granted_bytes: 0,
            timing: None,
        }
    }

    /// Call it after a wait, which does not count towards the time limit.
    pub fn restart_clock(&mut self) {
        if let Some(timing) = &mut self.timing {
            timing.since = Instant::now();
        }
    }

    #[inline]
    fn vet(&self, args: Args) -> Result<&'static Row> {
        if args.is_empty() {
            return Err(error("ERR Please specify at least one argument for this redis lib call"));
        }
        let row = self.ctx.session.table.find(args).ok_or_else(|| {
            format!("ERR Unknown Redis command called from script ('{}')", echo(args.at(0)))
        })?;
        if !row.accepts(args.len()) {
            return Err(error("ERR Wrong number of args calling Redis command from script"));
        }
        if row.flags.contains(Flags::NO_SCRIPT) {
            return Err(error("ERR This Redis command is not allowed from script"));
        }
        if row.flags.contains(Flags::WRITE) && self.access == Access::Read {
            return Err(error("ERR Write commands are not allowed from read-only scripts."));
        }
        Ok(row)
    }

    #[inline]
    fn run_command(&mut self, args: Args) -> Result {
        self.calls += 1;
        if self.calls > UNTIMED_CALLS || self.timing.is_some() {
            self.check()?;
        }
        let row = self.vet(args)?;
        let run = Run::new(self.ctx.session.db, args, 1);
        if row.keys != Keys::FIRST || !self.ctx.txn.holds(run.key) {
            self.lock_keys(row, args)?;
        }
        if row.flags.contains(Flags::WRITE) {
            self.prepare_write()?;
        }
        // An earlier command of the transaction may have overflowed, which must not be forgotten.
        let had_overflowed = std::mem::take(&mut self.ctx.reply.overflowed);
        self.ctx.call_nested(row, run, Some("lua"));
        if std::mem::replace(&mut self.ctx.reply.overflowed, had_overflowed) {
            return Err(error("ERR the reply is too large for a script"));
        }
        Ok(())
    }

    fn lock_keys(&mut self, row: &Row, args: Args) -> Result {
        loop {
            let keys = row.keys.names(args).map(|name| Key::new(0, name));
            if self.ctx.txn.lock_more((!row.keys.needs_everything()).then_some(keys), KEY_WAIT) {
                return Ok(());
            }
            // With the turn, the wait is sure to end. Without it, only the time limit ends it.
            if let Some(timing) = self.timing.as_mut().filter(|_| self.ctx.txn.has_turn()) {
                timing.since += KEY_WAIT;
            }
            self.check()?;
        }
    }

    #[inline]
    fn prepare_write(&mut self) -> Result {
        if let Some(uncovered @ 1..) =
            self.ctx.txn.recorded_bytes().checked_sub(self.covered_changes)
        {
            let bytes = uncovered + CHANGES_STEP;
            self.covered_changes += bytes;
            if !self.grant(bytes * COPIES_OF_CHANGES) {
                return Err(self.stopped.insert(TOO_MANY_CHANGES).clone());
            }
        }
        self.has_written = true;
        Ok(())
    }

    fn check(&mut self) -> Result {
        if self.stopped.is_none() {
            self.stopped = self.cause_to_stop();
        }
        self.stopped.clone().map_or(Ok(()), Err)
    }

    fn cause_to_stop(&mut self) -> Option<Error> {
        let now = Instant::now();
        let node = self.ctx.node;
        let timing = self.timing.get_or_insert_with(|| {
            let listed = Arc::<LongScript>::default();
            node.scripts.running_long.lock().push(Arc::clone(&listed));
            Timing { since: now, next_handover: now + SHORT_WAIT, stream_waits_since: None, listed }
        });
        let elapsed = now.saturating_duration_since(timing.since);
        if elapsed > Duration::from_millis(self.ctx.session.settings.script_time_limit.into()) {
            return Some(OUT_OF_TIME);
        }
        if now > timing.next_handover {
            // The pause lets another thread take the worker's place, which it then keeps.
            off_worker(|| std::thread::sleep(SHORT_WAIT / 4));
            timing.next_handover = now + SHORT_WAIT + elapsed;
        }
        timing.listed.has_written.store(self.has_written, Relaxed);
        if self.has_written {
            return None;
        }
        timing.stream_waits_since =
            self.ctx.txn.holds_up_stream().then(|| timing.stream_waits_since.unwrap_or(now));
        if timing.listed.killed.load(Relaxed) {
            Some(KILLED)
        } else if node.phase() == Phase::Stopping {
            Some(SHUTTING_DOWN)
        } else {
            timing
                .stream_waits_since
                .filter(|&since| now - since > STREAM_WAIT)
                .map(|_| HOLDS_UP_STREAM)
        }
    }
}

impl Host for Running<'_, '_> {
    fn call(&mut self, args: Args, reply: &mut Vec<u8>) {
        std::mem::swap(&mut self.ctx.reply.buffer, reply);
        let client_resp3 = std::mem::replace(&mut self.ctx.reply.resp3, self.resp3);
        if let Err(error) = self.run_command(args) {
            self.ctx.reply.buffer.clear();
            self.ctx.reply.error(error);
        }
        self.ctx.reply.resp3 = client_resp3;
        std::mem::swap(&mut self.ctx.reply.buffer, reply);
    }

    fn is_resp3(&self) -> bool {
        self.resp3
    }

    fn set_resp3(&mut self, resp3: bool) {
        self.resp3 = resp3;
    }

    fn must_stop(&mut self) -> bool {
        self.check().is_err()
    }

    fn grant(&mut self, bytes: usize) -> bool {
        let node = self.ctx.node;
        let limit = self.ctx.session.settings.script_memory_limit.0;
        // A table or a buffer that grows takes as much again for a moment.
        let is_granted = bytes <= limit
            && node.keyspace.has_address_space_for(bytes + self.granted_bytes)
            && node.scripts.take_memory(bytes, limit);
        if is_granted {
            self.granted_bytes += bytes;
        }
        is_granted
    }
}

impl Drop for Running<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        let scripts = &self.ctx.node.scripts;
        if self.granted_bytes > 0 {
            scripts.return_memory(self.granted_bytes);
        }
        if let Some(timing) = &self.timing {
            scripts.running_long.lock().retain(|other| !Arc::ptr_eq(other, &timing.listed));
        }
    }
}

//! Command statistics, the slow log and `MONITOR`.

use std::fmt::Write;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::context::Context;
use super::permission::{Denial, refusal_at_exec};
use super::table::{Flags, Keys, Row, Run};
use crate::node::{CommandStat, SlowCommand};
use crate::resp::{Args, quote};

/// With a slow log threshold under this many microseconds, requests are timed one by one.
const FINE_THRESHOLD: i64 = 1000;
const LOGGED_ARGUMENTS: usize = 32;
const LOGGED_BYTES: usize = 128;
/// More arguments than this may take long enough for the slow log.
const FEW_ARGUMENTS: usize = 8;

/// Reading the clock costs as much as a fifth of a `GET`, so short requests in a row with the same
/// name are timed together.
pub struct Stopwatch {
    since: Instant,
    clock_read_at: Instant,
    calls: u64,
}

impl Stopwatch {
    pub fn started(now: Instant) -> Self {
        Self { since: now, clock_read_at: now, calls: 0 }
    }

    /// Call it after each run, saying whether one with the same name comes next.
    #[inline]
    pub fn lap(&mut self, ctx: &mut Context, row: &Row, run: Run, continues: bool) {
        self.calls += run.count as u64;
        let is_short = matches!(row.keys, Keys::Range { .. }) && run.args.len() <= FEW_ARGUMENTS;
        if !(continues && is_short && !ctx.observes_each_request()) {
            self.record(ctx, row, run);
        }
    }

    fn record(&mut self, ctx: &mut Context, row: &Row, run: Run) {
        let now = Instant::now();
        let took = now - std::mem::replace(&mut self.since, now);
        record(ctx, row, run.first(), std::mem::take(&mut self.calls), took);
        ctx.session.client.last_command.store(row.index + 1, std::sync::atomic::Ordering::Relaxed);
        if now - self.clock_read_at >= Duration::from_millis(1) {
            self.clock_read_at = now;
            ctx.txn.read_clock();
        }
    }
}

impl Context<'_> {
    #[inline]
    pub fn observes_each_request(&self) -> bool {
        (0..FINE_THRESHOLD).contains(&self.session.settings.slowlog_threshold)
    }

    /// Runs a command from inside `EXEC` or a script, whose own time includes it.
    pub fn call_nested(&mut self, row: &'static Row, run: Run, origin: Option<&str>) {
        if let Some(denial) = self.denial(row, run) {
            return self.refuse_nested(row, run, origin, denial);
        }
        if self.node.monitors.any() {
            show_monitors(self, row, run, origin);
        }
        self.stats.add_to_command(row.index, CommandStat::Calls, run.count as u64);
        self.call(row, run);
    }

    #[cold]
    fn refuse_nested(&mut self, row: &'static Row, run: Run, origin: Option<&str>, denial: Denial) {
        if run.count > 1 {
            // Some of them may be allowed.
            for args in run.requests() {
                self.call_nested(row, Run { args, count: 1, ..run }, origin);
            }
            return;
        }
        self.stats.add_to_command(row.index, CommandStat::Rejected, 1);
        let error = match origin {
            Some(_) => self.refusal_in_script(denial, row),
            None => refusal_at_exec(denial),
        };
        self.reply_errors(&error, 1);
    }
}

fn record(ctx: &Context, row: &Row, args: Args, calls: u64, took: Duration) {
    ctx.stats.add_to_command(row.index, CommandStat::Calls, calls);
    ctx.stats.add_to_command(row.index, CommandStat::Nanos, took.as_nanos() as u64);
    let micros = took.as_micros() as u64;
    let settings = &ctx.session.settings;
    if micros >= settings.slowlog_threshold as u64 {
        let client = &ctx.session.client;
        let command = SlowCommand {
            id: 0,
            unix_seconds: ctx.txn.now / 1000,
            micros,
            args: abridge(row, args),
            address: client.address(),
            client_name: client.profile.lock().name.clone(),
        };
        ctx.node.slowlog.lock().push(command, settings.slowlog_len as usize);
    }
}

fn abridge(row: &Row, args: Args) -> Vec<Vec<u8>> {
    let shown = match row.flags {
        flags if flags.contains(Flags::SECRET) => row.name.split('|').count(),
        flags if flags.contains(Flags::ITEMS) => 2,
        _ => LOGGED_ARGUMENTS,
    };
    let shorten = |arg: &[u8]| match arg.len().saturating_sub(LOGGED_BYTES) {
        0 => arg.to_vec(),
        more => [&arg[..LOGGED_BYTES], format!("... ({more} more bytes)").as_bytes()].concat(),
    };
    let rest =
        (args.len() > shown).then(|| format!("... ({} more arguments)", args.len() - shown).into());
    args.iter().take(shown).map(shorten).chain(rest).collect()
}

#[cold]
pub fn show_monitors(ctx: &Context, row: &Row, run: Run, origin: Option<&str>) {
    if row.flags.contains(Flags::ADMIN) {
        return;
    }
    let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let origin = origin.map_or_else(|| ctx.session.client.address(), String::from);
    let mut lines = String::new();
    for args in run.requests() {
        let _ = write!(
            lines,
            "+{}.{:06} [{} {origin}]",
            time.as_secs(),
            time.subsec_micros(),
            ctx.session.db
        );
        for (index, arg) in args.iter().enumerate() {
            lines += " ";
            lines += &quote(if index > 0 && row.flags.contains(Flags::SECRET) {
                b"(redacted)"
            } else {
                arg
            });
        }
        lines += "\r\n";
    }
    ctx.node.monitors.deliver(&ctx.node.clients, lines.as_bytes(), &ctx.session.settings);
}

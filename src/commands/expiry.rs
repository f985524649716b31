//! The `EXPIRE` and `TTL` families.

use crate::engine::context::{Context, Keyword, integer};
use crate::engine::error::{Error, Result, echo, error};
use crate::engine::table::{Command, Flags, Handler::One, Keys};
use crate::keyspace::{Entry, Expiry, Key, KeyChange, unix_millis};
use crate::resp::Args;

const SECONDS: Deadline = Deadline { unit: Unit::Seconds, is_absolute: false };
const MILLIS: Deadline = Deadline { unit: Unit::Millis, is_absolute: false };
const UNIX_SECONDS: Deadline = Deadline { unit: Unit::Seconds, is_absolute: true };
const UNIX_MILLIS: Deadline = Deadline { unit: Unit::Millis, is_absolute: true };

pub const COMMANDS: &[Command] = &[
    Command {
        name: "expire",
        arity: -3,
        keys: Keys::FIRST,
        flags: Flags::WRITE,
        run: One(|ctx, args| expire(ctx, args, SECONDS)),
        syntax: "key seconds [NX | XX | GT | LT]",
        summary: "Sets a key's expiry.",
    },
    Command {
        name: "pexpire",
        arity: -3,
        keys: Keys::FIRST,
        flags: Flags::WRITE,
        run: One(|ctx, args| expire(ctx, args, MILLIS)),
        syntax: "key milliseconds [NX | XX | GT | LT]",
        summary: "Sets a key's expiry.",
    },
    Command {
        name: "expireat",
        arity: -3,
        keys: Keys::FIRST,
        flags: Flags::WRITE,
        run: One(|ctx, args| expire(ctx, args, UNIX_SECONDS)),
        syntax: "key unix-seconds [NX | XX | GT | LT]",
        summary: "Sets the time at which a key expires.",
    },
    Command {
        name: "pexpireat",
        arity: -3,
        keys: Keys::FIRST,
        flags: Flags::WRITE,
        run: One(|ctx, args| expire(ctx, args, UNIX_MILLIS)),
        syntax: "key unix-milliseconds [NX | XX | GT | LT]",
        summary: "Sets the time at which a key expires.",
    },
    Command {
        name: "ttl",
        arity: 2,
        keys: Keys::FIRST,
        flags: Flags::READ,
        run: One(|ctx, args| time_left(ctx, args, SECONDS)),
        syntax: "key",
        summary: "Returns the seconds until a key expires.",
    },
    Command {
        name: "pttl",
        arity: 2,
        keys: Keys::FIRST,
        flags: Flags::READ,
        run: One(|ctx, args| time_left(ctx, args, MILLIS)),
        syntax: "key",
        summary: "Returns the milliseconds until a key expires.",
    },
    Command {
        name: "expiretime",
        arity: 2,
        keys: Keys::FIRST,
        flags: Flags::READ,
        run: One(|ctx, args| time_left(ctx, args, UNIX_SECONDS)),
        syntax: "key",
        summary: "Returns the Unix second at which a key expires.",
    },
    Command {
        name: "pexpiretime",
        arity: 2,
        keys: Keys::FIRST,
        flags: Flags::READ,
        run: One(|ctx, args| time_left(ctx, args, UNIX_MILLIS)),
        syntax: "key",
        summary: "Returns the Unix millisecond at which a key expires.",
    },
    Command {
        name: "persist",
        arity: 2,
        keys: Keys::FIRST,
        flags: Flags::WRITE,
        run: One(persist),
        syntax: "key",
        summary: "Removes a key's expiry.",
    },
];

/// In milliseconds.
#[derive(Clone, Copy)]
pub enum Unit {
    Seconds = 1000,
    Millis = 1,
}

/// How a command spells a time.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub unit: Unit,
    pub is_absolute: bool,
}

fn invalid_time(command: &[u8]) -> Error {
    format!("ERR invalid expire time in '{}' command", echo(command).to_lowercase()).into()
}

impl Deadline {
    fn origin(self, ctx: &Context) -> i64 {
        match ctx.txn.now {
            _ if self.is_absolute => 0,
            // A primary's commands are applied without a clock.
            0 => unix_millis() as i64,
            now => now as i64,
        }
    }

    pub fn resolve(self, ctx: &Context, amount: i64, command: &[u8]) -> Result<Expiry> {
        let at = amount
            .checked_mul(self.unit as i64)
            .and_then(|millis| millis.checked_add(self.origin(ctx)));
        at.map(Expiry::at).ok_or_else(|| invalid_time(command))
    }

    pub fn positive(self, ctx: &Context, amount: &[u8], command: &[u8]) -> Result<Expiry> {
        match integer(amount)? {
            ..=0 => Err(invalid_time(command)),
            amount => self.resolve(ctx, amount, command),
        }
    }
}

/// The key must exist. A time that has passed deletes it.
pub fn set_expiry(ctx: &mut Context, key: Key, expiry: Expiry) -> Result {
    if expiry.has_passed(ctx.txn.now) {
        ctx.txn.delete(key);
    } else {
        ctx.txn.apply(key, KeyChange::Expire(expiry))?;
    }
    Ok(())
}

fn expire(ctx: &mut Context, args: Args, deadline: Deadline) -> Result {
    let mut nx = false;
    let mut xx = false;
    let mut gt = false;
    let mut lt = false;
    for word in args.from(3).iter() {
        *match Keyword::of(word).name() {
            b"NX" => &mut nx,
            b"XX" => &mut xx,
            b"GT" => &mut gt,
            b"LT" => &mut lt,
            _ => return Err(format!("ERR Unsupported option {}", echo(word)).into()),
        } = true;
    }
    if nx && (xx || gt || lt) {
        return Err(error("ERR NX and XX, GT or LT options at the same time are not compatible"));
    }
    if gt && lt {
        return Err(error("ERR GT and LT options at the same time are not compatible"));
    }
    let key = ctx.key(args.at(1));
    let new = deadline.resolve(ctx, integer(args.at(2))?, args.at(0))?;
    let applies = ctx.txn.get(key).map(Entry::expiry).is_some_and(|old| {
        let is_ruled_out = if old.is_set() { nx } else { xx };
        !is_ruled_out && (!gt || new > old) && (!lt || new < old)
    });
    if applies {
        set_expiry(ctx, key, new)?;
    }
    ctx.reply.integer(u8::from(applies));
    Ok(())
}

fn time_left(ctx: &mut Context, args: Args, deadline: Deadline) -> Result {
    let unit = deadline.unit as u64;
    let expiry = ctx.txn.get(ctx.key(args.at(1))).map(Entry::expiry);
    ctx.reply.integer(match expiry.map(Expiry::unix_millis) {
        None => -2,
        Some(None) => -1,
        Some(Some(at)) => {
            ((at.saturating_sub(deadline.origin(ctx) as u64) + unit / 2) / unit) as i64
        }
    });
    Ok(())
}

fn persist(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let expires = ctx.txn.get(key).is_some_and(|entry| entry.expiry().is_set());
    if expires {
        set_expiry(ctx, key, Expiry::NEVER)?;
    }
    ctx.reply.integer(u8::from(expires));
    Ok(())
}

//! Strings, for the cache that sits beside a guard.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::conditions::Comparison;
use super::expiry::{Deadline, Unit};
use crate::engine::context::{Context, Keyword, integer};
use crate::engine::error::{Error, Result, SYNTAX, WRONG_TYPE, error, wrong_arity};
use crate::engine::table::{Command, Flags, Handler::One, Keys};
use crate::keyspace::{AnyString, Entry, Expiry, Key, KeyChange, Txn};
use crate::node::Stat;
use crate::resp::{Args, parse_float};

const READ: Flags = Flags::READ;
const WRITE: Flags = Flags::WRITE;
const PAIRS: Keys = Keys::Range { first: 1, last: usize::MAX, step: 2 };
pub(super) const NOT_FLOAT: Error = error("ERR value is not a valid float");

pub const COMMANDS: &[Command] = &[
    Command {
        name: "get",
        arity: 2,
        keys: Keys::FIRST,
        flags: READ,
        run: One(get),
        syntax: "key",
        summary: "Returns a string.",
    },
    Command {
        name: "set",
        arity: -3,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(set),
        syntax: "key value [NX | XX | IFEQ value | IFNE value | IFDEQ digest | IFDNE digest] [GET] [EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds | KEEPTTL]",
        summary: "Stores a string in place of any value.",
    },
    Command {
        name: "setnx",
        arity: 3,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(msetnx),
        syntax: "key value",
        summary: "Stores a string if the key is missing.",
    },
    Command {
        name: "setex",
        arity: 4,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(|ctx, args| set_expiring(ctx, args, Unit::Seconds)),
        syntax: "key seconds value",
        summary: "Stores a string that expires.",
    },
    Command {
        name: "psetex",
        arity: 4,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(|ctx, args| set_expiring(ctx, args, Unit::Millis)),
        syntax: "key milliseconds value",
        summary: "Stores a string that expires.",
    },
    Command {
        name: "getset",
        arity: 3,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(getset),
        syntax: "key value",
        summary: "Stores a string and returns the old one.",
    },
    Command {
        name: "getdel",
        arity: 2,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(getdel),
        syntax: "key",
        summary: "Returns a string and deletes it.",
    },
    Command {
        name: "getex",
        arity: -2,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(getex),
        syntax: "key [EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds | PERSIST]",
        summary: "Returns a string and sets its expiry.",
    },
    Command {
        name: "mget",
        arity: -2,
        keys: Keys::ALL,
        flags: READ,
        run: One(mget),
        syntax: "key...",
        summary: "Returns several strings.",
    },
    Command {
        name: "mset",
        arity: -3,
        keys: PAIRS,
        flags: WRITE,
        run: One(mset),
        syntax: "<key value>...",
        summary: "Stores several strings atomically.",
    },
    Command {
        name: "msetnx",
        arity: -3,
        keys: PAIRS,
        flags: WRITE,
        run: One(msetnx),
        syntax: "<key value>...",
        summary: "Stores several strings if all the keys are missing.",
    },
    Command {
        name: "incr",
        arity: 2,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(|ctx, args| increment(ctx, args, 1)),
        syntax: "key",
        summary: "Adds one to an integer.",
    },
    Command {
        name: "decr",
        arity: 2,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(|ctx, args| increment(ctx, args, -1)),
        syntax: "key",
        summary: "Subtracts one from an integer.",
    },
    Command {
        name: "incrby",
        arity: 3,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(|ctx, args| increment(ctx, args, integer(args.at(2))?)),
        syntax: "key increment",
        summary: "Adds to an integer.",
    },
    Command {
        name: "decrby",
        arity: 3,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(decrby),
        syntax: "key decrement",
        summary: "Subtracts from an integer.",
    },
    Command {
        name: "incrbyfloat",
        arity: 3,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(incrbyfloat),
        syntax: "key increment",
        summary: "Adds to a decimal number.",
    },
    Command {
        name: "append",
        arity: 3,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(append),
        syntax: "key value",
        summary: "Appends to a string.",
    },
    Command {
        name: "strlen",
        arity: 2,
        keys: Keys::FIRST,
        flags: READ,
        run: One(strlen),
        syntax: "key",
        summary: "Returns a string's length.",
    },
    Command {
        name: "getrange",
        arity: 4,
        keys: Keys::FIRST,
        flags: READ,
        run: One(getrange),
        syntax: "key start end",
        summary: "Returns part of a string.",
    },
    Command {
        name: "setrange",
        arity: 4,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(setrange),
        syntax: "key offset value",
        summary: "Overwrites part of a string.",
    },
];

#[inline]
fn string<'t>(txn: &'t Txn, key: Key) -> Result<Option<AnyString<'t>>> {
    Ok(txn.read(key).map(AnyString::of).transpose()?)
}

#[inline]
pub(super) fn text<'t>(txn: &'t Txn, key: Key) -> Result<Option<Cow<'t, [u8]>>> {
    Ok(string(txn, key)?.map(AnyString::contiguous).transpose()?)
}

/// Replies with the key's string or a null, and returns which.
#[inline]
fn reply_with_text(ctx: &mut Context, key: Key) -> Result<bool> {
    let text = string(&ctx.txn, key)?;
    match text {
        None => ctx.reply.null(),
        Some(AnyString::Text(text)) => ctx.reply.bulk(text),
        Some(bitmap) => {
            // Some libraries fetch the whole filter, and look for its zeros themselves.
            ctx.gate.admit_absence()?;
            ctx.reply.bulk_of_pieces(bitmap.size(), bitmap.pieces(0..bitmap.size()));
        }
    }
    ctx.tally.add(if text.is_some() { Stat::KeyHits } else { Stat::KeyMisses }, 1);
    Ok(text.is_some())
}

#[inline]
fn store(ctx: &mut Context, key: Key, text: &[u8], expiry: Expiry) -> Result {
    if expiry.has_passed(ctx.txn.now) {
        ctx.txn.delete(key);
        return Ok(());
    }
    ctx.txn.check_text_fits(text.len())?;
    ctx.txn.make_room(Entry::bytes_for(key.name, text.len()), &[])?;
    Ok(ctx.txn.apply(key, KeyChange::SetText { text, expiry })?)
}

fn store_keeping_expiry(ctx: &mut Context, key: Key, text: &[u8]) -> Result {
    store(ctx, key, text, ctx.txn.get(key).map_or(Expiry::NEVER, Entry::expiry))
}

fn get(ctx: &mut Context, args: Args) -> Result {
    reply_with_text(ctx, ctx.key(args.at(1))).map(drop)
}

#[derive(Default)]
struct Options<'a> {
    must_exist: Option<bool>,
    comparison: Option<(Comparison, &'a [u8])>,
    replies_old: bool,
    expiry: Option<(Deadline, &'a [u8])>,
    /// `KEEPTTL` to `SET`, `PERSIST` to `GETEX`.
    other_expiry: bool,
}

impl<'a> Options<'a> {
    fn parse(mut rest: Args<'a>, is_set: bool) -> Result<Self> {
        let mut options = Self::default();
        while let Some(word) = rest.take() {
            let expiry_is_open = options.expiry.is_none() && !options.other_expiry;
            match (Keyword::of(word).name(), is_set) {
                (b"NX", true) if options.must_exist != Some(true) => {
                    options.must_exist = Some(false)
                }
                (b"XX", true) if options.must_exist != Some(false) => {
                    options.must_exist = Some(true)
                }
                (b"GET", true) => options.replies_old = true,
                (b"KEEPTTL", true) | (b"PERSIST", false) if options.expiry.is_none() => {
                    options.other_expiry = true
                }
                (name @ (b"EX" | b"PX" | b"EXAT" | b"PXAT"), _) if expiry_is_open => {
                    let unit = if name[0] == b'E' { Unit::Seconds } else { Unit::Millis };
                    let deadline = Deadline { unit, is_absolute: name.ends_with(b"AT") };
                    options.expiry = Some((deadline, rest.take().ok_or(SYNTAX)?));
                }
                (name, true) if options.must_exist.is_none() => {
                    let may_follow =
                        |new: &Comparison| options.comparison.is_none_or(|(old, _)| old == *new);
                    let comparison = Comparison::named(name).filter(may_follow).ok_or(SYNTAX)?;
                    options.comparison = Some((comparison, rest.take().ok_or(SYNTAX)?));
                }
                _ => return Err(SYNTAX),
            }
        }
        Ok(options)
    }

    #[inline]
    fn are_met(&self, txn: &Txn, key: Key) -> Result<bool> {
        if self.must_exist.is_some_and(|must_exist| must_exist != txn.get(key).is_some()) {
            return Ok(false);
        }
        self.comparison.map_or(Ok(true), |(comparison, operand)| {
            comparison.holds(text(txn, key)?.as_deref(), operand)
        })
    }

    fn expiry(&self, ctx: &Context, command: &[u8]) -> Result<Option<Expiry>> {
        self.expiry.map(|(deadline, amount)| deadline.positive(ctx, amount, command)).transpose()
    }
}

fn set(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let options = Options::parse(args.from(3), true)?;
    let expiry = options.expiry(ctx, args.at(0))?;
    if options.replies_old {
        reply_with_text(ctx, key)?;
    }
    let applies = options.are_met(&ctx.txn, key)?;
    match applies {
        true if options.other_expiry => store_keeping_expiry(ctx, key, args.at(2))?,
        true => store(ctx, key, args.at(2), expiry.unwrap_or(Expiry::NEVER))?,
        false => {}
    }
    match applies {
        _ if options.replies_old => {}
        true => ctx.reply.ok(),
        false => ctx.reply.null(),
    }
    Ok(())
}

fn set_expiring(ctx: &mut Context, args: Args, unit: Unit) -> Result {
    let expiry = Deadline { unit, is_absolute: false }.positive(ctx, args.at(2), args.at(0))?;
    store(ctx, ctx.key(args.at(1)), args.at(3), expiry)?;
    ctx.reply.ok();
    Ok(())
}

fn getset(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    reply_with_text(ctx, key)?;
    store(ctx, key, args.at(2), Expiry::NEVER)
}

fn getdel(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    if reply_with_text(ctx, key)? {
        ctx.txn.delete(key);
    }
    Ok(())
}

fn getex(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let options = Options::parse(args.from(2), false)?;
    if reply_with_text(ctx, key)?
        && let Some(expiry) =
            options.expiry(ctx, args.at(0))?.or(options.other_expiry.then_some(Expiry::NEVER))
    {
        super::expiry::set_expiry(ctx, key, expiry)?;
    }
    Ok(())
}

fn mget(ctx: &mut Context, args: Args) -> Result {
    ctx.reply.array(args.len() - 1);
    for start in (1..args.len()).step_by(64) {
        let names = args.range(start..args.len().min(start + 64));
        let keys: SmallVec<[Key; 64]> = names.iter().map(|name| ctx.key(name)).collect();
        ctx.txn.prefetch(keys.iter().copied());
        for key in keys {
            match reply_with_text(ctx, key) {
                Err(error) if error == WRONG_TYPE => ctx.reply.null(),
                outcome => drop(outcome?),
            }
        }
    }
    Ok(())
}

fn pairs<'a>(args: Args<'a>) -> Result<impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone> {
    if args.len().is_multiple_of(2) {
        return Err(wrong_arity(&String::from_utf8_lossy(args.at(0)).to_lowercase()));
    }
    Ok((1..args.len()).step_by(2).map(move |at| (args.at(at), args.at(at + 1))))
}

/// Makes room for all at once, so that either all are stored or none.
fn store_all(ctx: &mut Context, args: Args) -> Result {
    let bytes = pairs(args)?.map(|(name, text)| Entry::bytes_for(name, text.len())).sum();
    ctx.txn.check_text_fits(bytes)?;
    ctx.txn.make_room(bytes, &[])?;
    Ok(pairs(args)?.try_for_each(|(name, text)| {
        ctx.txn.apply(ctx.key(name), KeyChange::SetText { text, expiry: Expiry::NEVER })
    })?)
}

fn mset(ctx: &mut Context, args: Args) -> Result {
    store_all(ctx, args)?;
    ctx.reply.ok();
    Ok(())
}

fn msetnx(ctx: &mut Context, args: Args) -> Result {
    let all_missing = pairs(args)?.all(|(name, _)| ctx.txn.get(ctx.key(name)).is_none());
    if all_missing {
        store_all(ctx, args)?;
    }
    ctx.reply.integer(u8::from(all_missing));
    Ok(())
}

fn increment(ctx: &mut Context, args: Args, amount: i64) -> Result {
    let key = ctx.key(args.at(1));
    let old = text(&ctx.txn, key)?.map_or(Ok(0), |text| integer(&text))?;
    let new = old.checked_add(amount).ok_or("ERR increment or decrement would overflow")?;
    store_keeping_expiry(ctx, key, itoa::Buffer::new().format(new).as_bytes())?;
    ctx.reply.integer(new);
    Ok(())
}

fn decrby(ctx: &mut Context, args: Args) -> Result {
    increment(ctx, args, integer(args.at(2))?.checked_neg().ok_or("ERR decrement would overflow")?)
}

pub(super) fn add_floats(old: f64, amount: f64) -> Result<String> {
    if !(old + amount).is_finite() {
        return Err(error("ERR increment would produce NaN or Infinity"));
    }
    // Redis adds in a wider type, so 0.1 and 0.2 make 0.3. A sum has no more decimals than its terms.
    let decimals =
        |number: f64| number.to_string().split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let rounded = format!("{:.*}", decimals(old).max(decimals(amount)).min(17), old + amount);
    Ok((parse_float(rounded.as_bytes()).ok_or(NOT_FLOAT)? + 0.0).to_string())
}

fn incrbyfloat(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let old = text(&ctx.txn, key)?.map_or(Some(0.0), |text| parse_float(&text)).ok_or(NOT_FLOAT)?;
    let new = add_floats(old, parse_float(args.at(2)).ok_or(NOT_FLOAT)?)?;
    store_keeping_expiry(ctx, key, new.as_bytes())?;
    ctx.reply.bulk(new);
    Ok(())
}

/// Writes `part` at `offset`, by default at the end, and replies with the new length.
fn splice(ctx: &mut Context, key: Key, offset: Option<usize>, part: &[u8]) -> Result {
    let old_len = string(&ctx.txn, key)?.map(AnyString::size);
    let start = offset.unwrap_or(old_len.unwrap_or(0));
    let end = if part.is_empty() { 0 } else { start + part.len() };
    if end > ctx.session.settings.max_bulk.0 {
        return Err(error("ERR string exceeds maximum allowed size (proto-max-bulk-len)"));
    }
    ctx.txn.check_text_fits(part.len())?;
    let new_len = end.max(old_len.unwrap_or(0));
    ctx.txn.make_room(
        old_len.map_or(Entry::bytes_for(key.name, end), |old_len| new_len - old_len),
        &[key],
    )?;
    if old_len.is_none() && (offset.is_none() || !part.is_empty()) {
        ctx.txn.apply(key, KeyChange::SetText { text: b"", expiry: Expiry::NEVER })?;
    }
    if !part.is_empty() {
        let change = KeyChange::Splice { offset: start as u64, text: part };
        let spliced = ctx.sized(new_len - old_len.unwrap_or(0), |ctx| ctx.txn.apply(key, change));
        if spliced.is_err() && old_len.is_none() {
            ctx.txn.delete(key);
        }
        spliced?;
    }
    ctx.reply.integer(new_len);
    Ok(())
}

fn append(ctx: &mut Context, args: Args) -> Result {
    splice(ctx, ctx.key(args.at(1)), None, args.at(2))
}

fn setrange(ctx: &mut Context, args: Args) -> Result {
    let offset = usize::try_from(integer(args.at(2))?).map_err(|_| "ERR offset is out of range")?;
    splice(ctx, ctx.key(args.at(1)), Some(offset), args.at(3))
}

fn strlen(ctx: &mut Context, args: Args) -> Result {
    ctx.reply.integer(string(&ctx.txn, ctx.key(args.at(1)))?.map_or(0, AnyString::size));
    Ok(())
}

fn getrange(ctx: &mut Context, args: Args) -> Result {
    let start = integer(args.at(2))?;
    let end = integer(args.at(3))?;
    let text = string(&ctx.txn, ctx.key(args.at(1)))?.unwrap_or_default();
    if let AnyString::Bitmap(_) = text {
        ctx.gate.admit_absence()?;
    }
    let from_start = |index: i64| {
        if index < 0 { (index + text.size() as i64).max(0) as usize } else { index as usize }
    };
    let range = from_start(start)..(from_start(end) + 1).min(text.size());
    let range = if end < start && start < 0 { 0..0 } else { range };
    ctx.reply.bulk_of_pieces(range.len(), text.pieces(range));
    Ok(())
}

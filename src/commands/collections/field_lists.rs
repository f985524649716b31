//! The hash commands that take `FIELDS count ...`. Most are about the expiry of single fields,
//! which Bloomgate does not have.

use super::hashes::{get_all_of, pairs};
use super::{READ, WRITE, WRITE_FIELD, items, put, reply_item_or_null};
use crate::engine::context::{Context, Keyword};
use crate::engine::error::{Error, Result, echo, error};
use crate::engine::table::{Command, Flags, Handler::One, Keys};
use crate::keyspace::Kind::Hash;
use crate::resp::{Args, parse_integer};

const NO_FIELD_EXPIRY: Error = error(
    "ERR Bloomgate does not expire single fields of a hash; use EXPIRE on the key, or a key for each field",
);

pub const COMMANDS: &[Command] = &[
    Command {
        name: "hsetex",
        arity: -6,
        keys: Keys::FIRST,
        flags: WRITE_FIELD,
        run: One(hsetex),
        syntax: "key [FNX | FXX] [KEEPTTL] FIELDS numfields <field value>...",
        summary: "Sets fields, perhaps only if none or all of them exist; an expiry is refused.",
    },
    Command {
        name: "hgetex",
        arity: -5,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(hgetex),
        syntax: "key [PERSIST] FIELDS numfields field...",
        summary: "Returns several fields' values; an expiry is refused.",
    },
    Command {
        name: "hgetdel",
        arity: -5,
        keys: Keys::FIRST,
        flags: WRITE,
        run: One(hgetdel),
        syntax: "key FIELDS numfields field...",
        summary: "Returns several fields' values and deletes the fields.",
    },
    refused("hexpire", -6, WRITE),
    refused("hpexpire", -6, WRITE),
    refused("hexpireat", -6, WRITE),
    refused("hpexpireat", -6, WRITE),
    refused("hpersist", -5, WRITE),
    refused("httl", -5, READ),
    refused("hpttl", -5, READ),
    refused("hexpiretime", -5, READ),
    refused("hpexpiretime", -5, READ),
];

const fn refused(name: &'static str, arity: i8, flags: Flags) -> Command {
    Command {
        name,
        arity,
        keys: Keys::FIRST,
        flags,
        run: One(|_, _| Err(NO_FIELD_EXPIRY)),
        syntax: "key argument...",
        summary: "Is refused: single fields do not expire.",
    }
}

#[derive(Default)]
struct Options<'a> {
    /// With their values, for `HSETEX`.
    fields: Args<'a>,
    must_exist: Option<bool>,
    /// `KEEPTTL` to `HSETEX`, `PERSIST` to `HGETEX`. Neither has anything to do here.
    other_expiry: bool,
}

impl<'a> Options<'a> {
    fn parse(mut rest: Args<'a>, is_set: bool) -> Result<Self> {
        let mut options = Self::default();
        while let Some(word) = rest.take() {
            match (Keyword::of(word).name(), is_set) {
                (b"FIELDS", _) if !options.fields.is_empty() => {
                    return Err(error("ERR FIELDS keyword specified multiple times"));
                }
                (b"FIELDS", _) => {
                    let count =
                        rest.take().and_then(positive).ok_or("ERR invalid number of fields")?;
                    let len = count.saturating_mul(if is_set { 2 } else { 1 });
                    if len > rest.len() {
                        return Err(error("ERR wrong number of arguments"));
                    }
                    options.fields = rest.range(0..len);
                    rest = rest.from(len);
                }
                (name @ (b"FNX" | b"FXX"), true) => {
                    if options.must_exist.replace(name == b"FXX").is_some() {
                        return Err(error("ERR Only one of FXX or FNX arguments can be specified"));
                    }
                }
                (name @ b"KEEPTTL", true) | (name @ b"PERSIST", false) => {
                    if std::mem::replace(&mut options.other_expiry, true) {
                        let names = format!("EX, PX, EXAT, PXAT or {}", echo(name));
                        return Err(
                            format!("ERR Only one of {names} arguments can be specified").into()
                        );
                    }
                }
                (b"EX" | b"PX" | b"EXAT" | b"PXAT", _) => return Err(NO_FIELD_EXPIRY),
                _ => return Err(format!("ERR unknown argument: {}", echo(word)).into()),
            }
        }
        if options.fields.is_empty() {
            return Err(error("ERR missing FIELDS argument"));
        }
        Ok(options)
    }
}

fn positive(text: &[u8]) -> Option<usize> {
    parse_integer(text).filter(|count| *count > 0).map(|count| count as usize)
}

fn hsetex(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let options = Options::parse(args.from(2), true)?;
    let hash = ctx.txn.collection(key, Hash)?;
    let applies = options.must_exist.is_none_or(|must_exist| {
        pairs(options.fields).all(|record| hash.contains(record.field) == must_exist)
    });
    if applies {
        put(ctx, key, Hash, pairs(options.fields))?;
    }
    ctx.reply.integer(u8::from(applies));
    Ok(())
}

fn hgetex(ctx: &mut Context, args: Args) -> Result {
    let options = Options::parse(args.from(2), false)?;
    get_all_of(ctx, args, options.fields)
}

fn hgetdel(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let fields = args.from(4);
    let hash = ctx.txn.collection(key, Hash)?;
    if !args.at(2).eq_ignore_ascii_case(b"FIELDS") {
        return Err(error("ERR Mandatory argument FIELDS is missing or not at the right position"));
    }
    if positive(args.at(3)).ok_or("ERR Number of fields must be a positive integer")?
        != fields.len()
    {
        return Err(error("ERR The `numfields` parameter must match the number of arguments"));
    }
    // A field that is named twice is gone by the second time.
    let mut taken = std::collections::HashSet::new();
    ctx.reply.array(fields.len());
    for field in items(fields) {
        reply_item_or_null(ctx.reply, hash.get(field).filter(|_| taken.insert(field)));
    }
    if !taken.is_empty() {
        ctx.txn.remove_fields(key, Hash, taken.into_iter())?;
    }
    Ok(())
}

//! Conditions on a string's value, with which locks are renewed and released without a script.

use super::strings::text;
use crate::engine::context::{Context, Keyword};
use crate::engine::error::{Result, error, wrong_arity};
use crate::engine::table::{Command, Flags, Handler::One, Keys};
use crate::resp::Args;

const DIGEST_DIGITS: usize = 16;

pub const COMMANDS: &[Command] = &[
    Command {
        name: "delex",
        arity: -2,
        keys: Keys::FIRST,
        flags: Flags::WRITE,
        run: One(delex),
        syntax: "key [IFEQ value | IFNE value | IFDEQ digest | IFDNE digest]",
        summary: "Deletes a key if its string meets a condition.",
    },
    Command {
        name: "digest",
        arity: 2,
        keys: Keys::FIRST,
        flags: Flags::READ,
        run: One(digest),
        syntax: "key",
        summary: "Returns a string's XXH3 hash in hexadecimal.",
    },
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    Unequal,
    DigestEqual,
    DigestUnequal,
}

impl Comparison {
    pub fn named(keyword: &[u8]) -> Option<Self> {
        match keyword {
            b"IFEQ" => Some(Self::Equal),
            b"IFNE" => Some(Self::Unequal),
            b"IFDEQ" => Some(Self::DigestEqual),
            b"IFDNE" => Some(Self::DigestUnequal),
            _ => None,
        }
    }

    /// A missing key is unequal to everything.
    pub fn holds(self, text: Option<&[u8]>, operand: &[u8]) -> Result<bool> {
        let is_equal = match (text, self) {
            (None, _) => false,
            (Some(text), Self::Equal | Self::Unequal) => text == operand,
            _ if operand.len() != DIGEST_DIGITS => {
                return Err(error("ERR must be exactly 16 hexadecimal characters"));
            }
            (Some(text), _) => digest_of(text).as_bytes().eq_ignore_ascii_case(operand),
        };
        Ok(is_equal == matches!(self, Self::Equal | Self::DigestEqual))
    }
}

fn digest_of(text: &[u8]) -> String {
    format!("{:0DIGEST_DIGITS$x}", xxhash_rust::xxh3::xxh3_64(text))
}

fn digest(ctx: &mut Context, args: Args) -> Result {
    let digest = text(&ctx.txn, ctx.key(args.at(1)))?.as_deref().map(digest_of);
    ctx.reply.bulk_or_null(digest.as_ref().map(String::as_bytes));
    Ok(())
}

fn delex(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let exists = ctx.txn.get(key).is_some();
    let applies = match args.len() {
        2 => exists,
        4 if !exists => false,
        4 => {
            let text = text(&ctx.txn, key)
                .map_err(|_| "ERR Key should be of string type if conditions are specified")?;
            Comparison::named(Keyword::of(args.at(2)).name())
                .ok_or("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE")?
                .holds(text.as_deref(), args.at(3))?
        }
        _ => return Err(wrong_arity("delex")),
    };
    if applies {
        ctx.txn.delete(key);
    }
    ctx.reply.integer(u8::from(applies));
    Ok(())
}

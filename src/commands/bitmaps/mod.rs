//! The bit commands, with which many libraries build their own Bloom filters.
//!
//! Bits are numbered from the top of the first byte. A 0 may mean "absent" to the client, so a
//! server that may be behind gives none.

mod combine;
mod fields;
mod ranges;
mod single;

use crate::engine::context::Context;
use crate::engine::error::{Error, Result, error};
use crate::engine::table::{Command, Flags, Handler::*, Keys, flags};
use crate::keyspace::{AnyString, Authority, Key};
use crate::node::Stat;
use crate::resp::Reply;

const CHECKS: Flags = flags!(READ | CHECK);
const BAD_OFFSET: Error = error("ERR bit offset is not an integer or out of range");

pub const COMMANDS: &[Command] = &[
    Command {
        name: "setbit",
        arity: 4,
        keys: Keys::FIRST,
        flags: Flags::WRITE,
        run: Many(single::setbit),
        syntax: "key offset value",
        summary: "Sets or clears a bit, and returns what it was.",
    },
    Command {
        name: "getbit",
        arity: 3,
        keys: Keys::FIRST,
        flags: CHECKS,
        run: Many(single::getbit),
        syntax: "key offset",
        summary: "Returns a bit.",
    },
    Command {
        name: "bitcount",
        arity: -2,
        keys: Keys::FIRST,
        flags: CHECKS,
        run: One(ranges::bitcount),
        syntax: "key [start end [BYTE | BIT]]",
        summary: "Counts the bits that are set.",
    },
    Command {
        name: "bitpos",
        arity: -3,
        keys: Keys::FIRST,
        flags: CHECKS,
        run: One(ranges::bitpos),
        syntax: "key bit [start [end [BYTE | BIT]]]",
        summary: "Finds the first bit that is set, or clear.",
    },
    Command {
        name: "bitop",
        arity: -4,
        keys: Keys::Range { first: 2, last: usize::MAX, step: 1 },
        flags: Flags::WRITE,
        run: One(combine::bitop),
        syntax: "<AND | OR | XOR | NOT | DIFF | DIFF1 | ANDOR | ONE> destination source...",
        summary: "Stores a bitwise combination of strings.",
    },
    Command {
        name: "bitfield",
        arity: -2,
        keys: Keys::FIRST,
        flags: Flags::WRITE,
        run: One(fields::bitfield),
        syntax: "key [GET encoding offset | SET encoding offset value | INCRBY encoding offset increment | OVERFLOW <WRAP | SAT | FAIL>]...",
        summary: "Reads and writes integers of any width at any bit.",
    },
    Command {
        name: "bitfield_ro",
        arity: -2,
        keys: Keys::FIRST,
        flags: CHECKS,
        run: One(fields::bitfield_ro),
        syntax: "key [GET encoding offset]...",
        summary: "Reads integers of any width at any bit.",
    },
];

/// The first offset that is out of range. The log counts a bitmap's bytes in 32 bits.
#[inline]
fn offset_limit(ctx: &Context) -> u64 {
    ctx.session.settings.max_bulk.0.min(1 << 31) as u64 * 8
}

/// In a pipeline this is much of a request's cost, which a general parser would double.
#[inline]
fn parse_offset(text: &[u8], limit: u64) -> Option<u64> {
    if !matches!(text, [_] | [b'1'..=b'9', ..]) || text.len() > 18 {
        return None;
    }
    let append = |number: u64, digit: &u8| {
        digit.is_ascii_digit().then(|| number * 10 + u64::from(digit - b'0'))
    };
    text.iter().try_fold(0, append).filter(|&offset| offset < limit)
}

#[inline]
fn byte_of(offset: u64) -> usize {
    (offset / 8) as usize
}

/// Lets `work` reply from the key's string for this many requests. It is a bitmap from then on.
#[inline]
fn read<T>(
    ctx: &mut Context,
    key: Key,
    requests: usize,
    work: impl FnOnce(Option<AnyString>, &mut Reply) -> T,
) -> Result<T> {
    let string = ctx.txn.read_bits(key)?;
    ctx.tally.add(if string.is_some() { Stat::KeyHits } else { Stat::KeyMisses }, requests);
    let outcome = work(string, ctx.reply);
    if matches!(string, Some(AnyString::Text(_)))
        && ctx.txn.authority != Authority::Replica
        && ctx.gate.admit(Flags::WRITE, ctx.node).is_ok()
    {
        ctx.txn.protect(key);
        // This one read waits as a write does, so that the protection outlives a crash.
        ctx.has_written = true;
    }
    Ok(outcome)
}

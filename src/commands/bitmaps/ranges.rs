//! `BITCOUNT` and `BITPOS`.

use std::ops::Range;

use super::{byte_of, read};
use crate::engine::context::{Context, Keyword, integer};
use crate::engine::error::{Result, SYNTAX, error};
use crate::keyspace::{AnyString, Key};
use crate::resp::Args;

/// Both ends are included, and a negative one counts from the string's end.
#[derive(Clone, Copy)]
struct Span {
    start: i64,
    end: i64,
    unit_bits: u64,
}

impl Span {
    const WHOLE: Self = Self { start: 0, end: -1, unit_bits: 8 };

    fn bits_of(self, string: AnyString) -> Range<u64> {
        let units = (string.size() as u64 * 8 / self.unit_bits) as i64;
        let from_start = |index: i64| if index < 0 { (index + units).max(0) } else { index };
        let start = from_start(self.start).min(units);
        let end = from_start(self.end).min(units - 1) + 1;
        start as u64 * self.unit_bits..end as u64 * self.unit_bits
    }
}

fn unit_bits(word: Option<&[u8]>) -> Result<u64> {
    match word.map(Keyword::of).as_ref().map(Keyword::name) {
        None | Some(b"BYTE") => Ok(8),
        Some(b"BIT") => Ok(1),
        Some(_) => Err(SYNTAX),
    }
}

/// Splits bits into those before the first whole byte, the whole bytes, and those after them.
fn split(bits: Range<u64>) -> (Range<u64>, Range<usize>, Range<u64>) {
    let head_end = bits.start.next_multiple_of(8).min(bits.end);
    let tail_start = (bits.end / 8 * 8).max(head_end);
    (bits.start..head_end, byte_of(head_end)..byte_of(tail_start), tail_start..bits.end)
}

fn bit(string: AnyString, offset: u64) -> bool {
    string.byte(byte_of(offset)) << (offset % 8) >= 0x80
}

fn count_ones(string: AnyString, bits: Range<u64>) -> u64 {
    let (head, bytes, tail) = split(bits);
    let mut ones = head.chain(tail).filter(|&offset| bit(string, offset)).count() as u64;
    for piece in string.pieces(bytes) {
        let (words, rest) = piece.as_chunks();
        let words = words.iter().map(|&word| u64::from_ne_bytes(word));
        let words = words.chain(rest.iter().map(|&byte| byte.into()));
        ones += words.map(|word| u64::from(word.count_ones())).sum::<u64>();
    }
    ones
}

fn find(string: AnyString, bits: Range<u64>, wanted: bool) -> Option<u64> {
    let (head, bytes, tail) = split(bits);
    let among = |mut bits: Range<u64>| bits.find(|&offset| bit(string, offset) == wanted);
    let in_whole_bytes = || {
        let unwanted = [if wanted { 0 } else { 0xff }; 64];
        let mut start = bytes.start as u64 * 8;
        for piece in string.pieces(bytes.clone()) {
            for part in piece.chunks(unwanted.len()) {
                let end = start + part.len() as u64 * 8;
                if part != &unwanted[..part.len()] {
                    return among(start..end);
                }
                start = end;
            }
        }
        None
    };
    among(head).or_else(in_whole_bytes).or_else(|| among(tail))
}

/// Replies with what `work` finds, off the worker if the span is long.
fn scan(
    ctx: &mut Context,
    key: Key,
    span: Span,
    if_missing: i64,
    work: impl FnOnce(AnyString, Range<u64>) -> i64,
) -> Result {
    let bits = span.bits_of(ctx.txn.read_bits(key)?.unwrap_or_default());
    ctx.gate.admit_absence()?;
    let bits = bits.start.min(bits.end)..bits.end;
    ctx.sized(byte_of(bits.end - bits.start), |ctx| {
        read(ctx, key, 1, |string, reply| {
            reply.integer(string.map_or(if_missing, |string| work(string, bits)))
        })
    })
}

pub fn bitcount(ctx: &mut Context, args: Args) -> Result {
    let span = match args.len() {
        2 => Span::WHOLE,
        4 | 5 => Span {
            start: integer(args.at(2))?,
            end: integer(args.at(3))?,
            unit_bits: unit_bits(args.get(4))?,
        },
        _ => return Err(SYNTAX),
    };
    // Even if both ends lie before the string, and so come to mean its first byte.
    let is_backwards = span.end < span.start && span.start < 0;
    scan(ctx, ctx.key(args.at(1)), span, 0, |string, bits| {
        if is_backwards { 0 } else { count_ones(string, bits) as i64 }
    })
}

pub fn bitpos(ctx: &mut Context, args: Args) -> Result {
    let wanted = match integer(args.at(2))? {
        0 => false,
        1 => true,
        _ => return Err(error("ERR The bit argument must be 1 or 0.")),
    };
    if args.len() > 6 {
        return Err(SYNTAX);
    }
    let span = Span {
        start: args.get(3).map_or(Ok(Span::WHOLE.start), integer)?,
        unit_bits: unit_bits(args.get(5))?,
        end: args.get(4).map_or(Ok(Span::WHOLE.end), integer)?,
    };
    scan(ctx, ctx.key(args.at(1)), span, if wanted { -1 } else { 0 }, |string, bits| {
        // With no end given, zeros follow the string.
        let past_end = (!wanted && args.len() < 5 && !bits.is_empty()).then_some(bits.end);
        find(string, bits, wanted).or(past_end).map_or(-1, |offset| offset as i64)
    })
}

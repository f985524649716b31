//! `BITFIELD` and `BITFIELD_RO`: integers of 1 to 64 bits, highest bit first.

use smallvec::SmallVec;

use super::{BAD_OFFSET, byte_of, offset_limit, parse_offset, read};
use crate::engine::context::{Context, Keyword, integer};
use crate::engine::error::{Error, Result, SYNTAX, error};
use crate::keyspace::{AnyString, BitmapEditor, Key};
use crate::resp::Args;

const BAD_TYPE: Error = error(
    "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
);

#[derive(Clone, Copy)]
struct Field {
    offset: u64,
    width: u32,
    is_signed: bool,
}

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy)]
enum Action {
    Get,
    Set(i64, Overflow),
    Increment(i64, Overflow),
}

type Operations = SmallVec<[(Field, Action); 16]>;

impl Field {
    #[inline]
    fn parse(encoding: &[u8], offset: &[u8], limit: u64) -> Result<Self> {
        let (is_signed, width) = match encoding {
            [b'i', width @ ..] => (true, parse_offset(width, 65)),
            [b'u', width @ ..] => (false, parse_offset(width, 64)),
            _ => return Err(BAD_TYPE),
        };
        let Some(width @ 1..) = width else { return Err(BAD_TYPE) };
        let offset = match offset {
            [b'#', index @ ..] => parse_offset(index, limit).map(|index| index * width),
            _ => parse_offset(offset, limit),
        };
        match offset {
            Some(offset) if offset < limit => Ok(Self { offset, width: width as u32, is_signed }),
            _ => Err(BAD_OFFSET),
        }
    }

    #[inline]
    fn bytes(self) -> std::ops::Range<usize> {
        byte_of(self.offset)..byte_of(self.offset + u64::from(self.width) + 7)
    }

    /// How many bits follow it in its last byte.
    #[inline]
    fn padding(self) -> u32 {
        ((self.offset + u64::from(self.width)).wrapping_neg() % 8) as u32
    }

    #[inline]
    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.width)
    }

    /// The number that the lowest of these bits stand for.
    #[inline]
    fn wrap(self, bits: u64) -> i64 {
        let unused = 64 - self.width;
        if self.is_signed { (bits << unused) as i64 >> unused } else { (bits & self.mask()) as i64 }
    }

    #[inline]
    fn get(self, string: AnyString) -> i64 {
        let window = self.bytes().fold(0, |window, at| window << 8 | u128::from(string.byte(at)));
        self.wrap((window >> self.padding()) as u64)
    }

    #[inline]
    fn put(self, editor: &mut BitmapEditor, value: i64) {
        let mut mask = u128::from(self.mask()) << self.padding();
        let mut bits = u128::from(value as u64) << self.padding();
        for at in self.bytes().rev() {
            editor.set_bits(at, mask as u8, bits as u8);
            mask >>= 8;
            bits >>= 8;
        }
    }

    #[inline]
    fn max(self) -> i64 {
        (self.mask() >> u32::from(self.is_signed)) as i64
    }

    /// What it holds in place of `wanted`, or `None` if it is to be left alone.
    #[inline]
    fn fit(self, wanted: i128, overflow: Overflow) -> Option<i64> {
        let min = if self.is_signed { -self.max() - 1 } else { 0 };
        let nearest = wanted.clamp(min.into(), self.max().into());
        match overflow {
            Overflow::Wrap => Some(self.wrap(wanted as u64)),
            Overflow::Saturate => Some(nearest as i64),
            Overflow::Fail => (nearest == wanted).then_some(nearest as i64),
        }
    }

    /// Redis takes some negative values to be too large, and its replica must get the same bits.
    #[inline]
    fn operand_of_set(self, value: i64) -> i128 {
        let is_far_below = self.width < 64 && self.max().checked_sub(value).is_none();
        if !self.is_signed || is_far_below { (value as u64).into() } else { value.into() }
    }

    /// Returns the reply: the old value for a set, and the new one for an increment.
    #[inline]
    fn perform(self, action: Action, editor: &mut BitmapEditor) -> Option<i64> {
        let old = self.get(editor.bits());
        match action {
            Action::Get => Some(old),
            Action::Set(value, overflow) => {
                self.put(editor, self.fit(self.operand_of_set(value), overflow)?);
                Some(old)
            }
            Action::Increment(amount, overflow) => {
                let new = self.fit(i128::from(old) + i128::from(amount), overflow)?;
                self.put(editor, new);
                Some(new)
            }
        }
    }
}

fn parse_overflow(word: &[u8]) -> Result<Overflow> {
    match Keyword::of(word).name() {
        b"WRAP" => Ok(Overflow::Wrap),
        b"SAT" => Ok(Overflow::Saturate),
        b"FAIL" => Ok(Overflow::Fail),
        _ => Err(error("ERR Invalid OVERFLOW type specified")),
    }
}

#[inline]
fn parse(mut rest: Args, limit: u64, operations: &mut Operations) -> Result {
    let mut overflow = Overflow::Wrap;
    while let Some(word) = rest.take() {
        let is = |name: &[u8], operands| word.eq_ignore_ascii_case(name) && rest.len() >= operands;
        let field = || Field::parse(rest.at(0), rest.at(1), limit);
        let operands = if is(b"GET", 2) {
            operations.push((field()?, Action::Get));
            2
        } else if is(b"SET", 3) {
            operations.push((field()?, Action::Set(integer(rest.at(2))?, overflow)));
            3
        } else if is(b"INCRBY", 3) {
            operations.push((field()?, Action::Increment(integer(rest.at(2))?, overflow)));
            3
        } else if is(b"OVERFLOW", 1) {
            overflow = parse_overflow(rest.at(0))?;
            1
        } else {
            return Err(SYNTAX);
        };
        rest = rest.from(operands);
    }
    Ok(())
}

#[inline]
fn written(operations: &Operations) -> impl Iterator<Item = Field> + Clone {
    operations.iter().filter(|(_, action)| !matches!(action, Action::Get)).map(|(field, _)| *field)
}

fn get_all(ctx: &mut Context, key: Key, operations: &Operations) -> Result {
    let has_zero_bit = read(ctx, key, 1, |string, reply| {
        let string = string.unwrap_or_default();
        operations.iter().for_each(|(field, _)| string.prefetch(byte_of(field.offset)));
        reply.array(operations.len());
        operations.iter().fold(false, |has_zero_bit, (field, _)| {
            let value = field.get(string);
            reply.integer(value);
            has_zero_bit | (!value as u64 & field.mask() != 0)
        })
    })?;
    if has_zero_bit { ctx.gate.admit_absence() } else { Ok(()) }
}

pub fn bitfield_ro(ctx: &mut Context, args: Args) -> Result {
    let mut operations = Operations::new();
    parse(args.from(2), offset_limit(ctx), &mut operations)?;
    if written(&operations).next().is_some() {
        return Err(error("ERR BITFIELD_RO only supports the GET subcommand"));
    }
    get_all(ctx, ctx.key(args.at(1)), &operations)
}

pub fn bitfield(ctx: &mut Context, args: Args) -> Result {
    let key = ctx.key(args.at(1));
    let mut operations = Operations::new();
    parse(args.from(2), offset_limit(ctx), &mut operations)?;
    if written(&operations).next().is_none() {
        return get_all(ctx, key, &operations);
    }
    ctx.txn.read_bits(key)?;
    ctx.reply.array(operations.len());
    let last_bytes = written(&operations).map(|field| field.bytes().end - 1);
    Ok(ctx.txn.edit_bitmap(key, last_bytes, |editor| {
        for &(field, action) in &operations {
            match field.perform(action, editor) {
                Some(value) => ctx.reply.integer(value),
                None => ctx.reply.null(),
            }
        }
    })?)
}

//! `bit`: operations on signed 32-bit numbers, as in LuaBitOp.

use super::give;
use crate::commands::script::lua::{Native, Outcome, Stack, Value};

pub const FUNCTIONS: &[(&str, Native)] = &[
    ("tobit", |stack| unary(stack, |bits| bits)),
    ("bnot", |stack| unary(stack, |bits| !bits)),
    ("bswap", |stack| unary(stack, i32::swap_bytes)),
    ("band", |stack| fold(stack, |all, bits| all & bits)),
    ("bor", |stack| fold(stack, |all, bits| all | bits)),
    ("bxor", |stack| fold(stack, |all, bits| all ^ bits)),
    ("lshift", |stack| shift(stack, |bits, by| bits << by)),
    ("rshift", |stack| shift(stack, |bits, by| (bits as u32 >> by) as i32)),
    ("arshift", |stack| shift(stack, |bits, by| bits >> by)),
    ("rol", |stack| shift(stack, i32::rotate_left)),
    ("ror", |stack| shift(stack, i32::rotate_right)),
    ("tohex", to_hex),
];

/// Adding this rounds a number to a whole one, and leaves that in the low bits of the sum.
const ROUNDER: f64 = (3_u64 << 51) as f64;

fn bits(stack: &mut Stack, argument: usize) -> Outcome<i32> {
    Ok((stack.number_argument(argument)? + ROUNDER).to_bits() as i32)
}

fn unary(stack: &mut Stack, operation: fn(i32) -> i32) -> Outcome<usize> {
    let result = operation(bits(stack, 1)?);
    give(stack, Value::Number(result.into()))
}

fn fold(stack: &mut Stack, operation: fn(i32, i32) -> i32) -> Outcome<usize> {
    let mut result = bits(stack, 1)?;
    for argument in 2..=stack.arguments() {
        result = operation(result, bits(stack, argument)?);
    }
    give(stack, Value::Number(result.into()))
}

fn shift(stack: &mut Stack, operation: fn(i32, u32) -> i32) -> Outcome<usize> {
    let result = operation(bits(stack, 1)?, bits(stack, 2)? as u32 % 32);
    give(stack, Value::Number(result.into()))
}

/// A negative number of digits asks for upper case.
fn to_hex(stack: &mut Stack) -> Outcome<usize> {
    let value = bits(stack, 1)?;
    let digits = if stack.arguments() < 2 { 8 } else { bits(stack, 2)? };
    let text = if digits < 0 { format!("{value:08X}") } else { format!("{value:08x}") };
    give(stack, Value::Text(&text.as_bytes()[8 - digits.unsigned_abs().min(8) as usize..]))
}

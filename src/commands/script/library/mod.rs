//! The libraries that Redis adds to Lua.

mod bit;
mod json_decode;
mod json_encode;
mod msgpack;
mod redis;
mod structs;

use super::lua::{Native, Outcome, Raised, Stack, Value};

const CJSON: &[(&str, Native)] =
    &[("encode", json_encode::encode), ("decode", json_decode::decode)];

/// Pushes a table of the libraries.
pub fn push_all(stack: &mut Stack) -> Outcome {
    stack.push(Value::Table)?;
    stack.set_field("redis", |stack| push_library(stack, redis::FUNCTIONS))?;
    stack.set_field("bit", |stack| push_library(stack, bit::FUNCTIONS))?;
    stack.set_field("struct", |stack| push_library(stack, structs::FUNCTIONS))?;
    stack.set_field("cmsgpack", |stack| push_library(stack, msgpack::FUNCTIONS))?;
    stack.set_field("cjson", |stack| {
        push_library(stack, CJSON)?;
        stack.set_field("null", |stack| stack.push(Value::Null))
    })
}

fn push_library(stack: &mut Stack, functions: &[(&str, Native)]) -> Outcome {
    stack.push(Value::Table)?;
    functions
        .iter()
        .try_for_each(|&(name, native)| stack.set_field(name, |stack| stack.push_native(native)))
}

/// Ends a native that has one result.
fn give(stack: &mut Stack, result: Value) -> Outcome<usize> {
    stack.push(result).map(|()| 1)
}

/// Makes room in `output` for `more` bytes, within the script's limits.
#[inline]
fn reserve(stack: &mut Stack, output: &mut Vec<u8>, more: usize) -> Outcome {
    stack.count_work(more)?;
    if more > output.capacity() - output.len() {
        // It grows by doubling, and is then copied into a string.
        stack.admit(output.len().saturating_add(more).saturating_mul(3))?;
        output.try_reserve(more).map_err(|_| Raised::NO_MEMORY)?;
    }
    Ok(())
}

/// If all keys of the table on top are positions in a list: how many they are, and the highest.
fn positions(stack: &mut Stack) -> Outcome<Option<(usize, usize)>> {
    let mut count = 0;
    let mut highest = 0;
    let is_list = stack.all_pairs(|stack| match stack.peek(1) {
        Value::Number(key) if key >= 1.0 && key.floor() == key => {
            count += 1;
            highest = highest.max(key as usize);
            Ok(true)
        }
        _ => Ok(false),
    })?;
    Ok(is_list.then_some((count, highest)))
}

//! `redis`: calling commands. Its constants are in `sandbox.lua`.

use std::cell::Cell;

use super::give;
use crate::commands::script::lua::{Native, Outcome, Raised, Stack, Value};
use crate::commands::script::{convert, number, sha_of};
use crate::resp::{OwnedArgs, quote};

pub const FUNCTIONS: &[(&str, Native)] = &[
    ("call", |stack| if run_command(stack)? { Ok(1) } else { Err(Raised::Top) }),
    ("pcall", |stack| run_command(stack).map(|_| 1)),
    ("error_reply", error_reply),
    ("status_reply", status_reply),
    ("sha1hex", sha1_hex),
    ("setresp", set_resp),
    ("log", log),
];

const WRONG_ARGUMENTS: &str = "ERR wrong number or type of arguments";
const LOGGED_BYTES: usize = 1024;
/// Larger buffers are not kept for the next call.
const KEPT_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Buffers {
    args: OwnedArgs,
    reply: Vec<u8>,
}

thread_local!(static BUFFERS: Cell<Option<Box<Buffers>>> = const { Cell::new(None) });

/// Pushes the reply, and returns false if that is an error.
fn run_command(stack: &mut Stack) -> Outcome<bool> {
    let mut buffers = BUFFERS.take().unwrap_or_default();
    let Buffers { args, reply } = &mut *buffers;
    args.clear();
    reply.clear();
    for argument in 1..=stack.arguments() {
        match stack.argument(argument) {
            Value::Text(text) => {
                // One string can be passed thousands of times.
                stack.admit(args.bytes() + text.len())?;
                args.push(text);
            }
            Value::Number(value) => number::as_argument(value, |text| args.push(text)),
            _ => {
                let refusal = "ERR Lua redis lib command arguments must be strings or integers";
                return push_error(stack, refusal.as_bytes()).map(|()| false);
            }
        }
    }
    stack.host.call(args.args(), reply);
    convert::push_reply(stack, &mut reply.as_slice())?;
    let has_succeeded = !reply.starts_with(b"-");
    if !has_succeeded {
        // The cause may be that the script has been stopped.
        stack.check_time()?;
    }
    if args.bytes() + reply.capacity() <= KEPT_BYTES {
        BUFFERS.set(Some(buffers));
    }
    Ok(has_succeeded)
}

fn push_error(stack: &mut Stack, text: &[u8]) -> Outcome {
    convert::push_wrapped(stack, "err", Value::Text(text))
}

fn only_text<'a>(stack: &Stack<'a>) -> Option<&'a [u8]> {
    match stack.argument(1) {
        Value::Text(text) if stack.arguments() == 1 => Some(text),
        _ => None,
    }
}

/// The first of several words is the error's code. A single word gets `ERR`.
fn error_reply(stack: &mut Stack) -> Outcome<usize> {
    let text = only_text(stack).unwrap_or(WRONG_ARGUMENTS.as_bytes());
    let mut text = text.strip_prefix(b"-").unwrap_or(text);
    let code: &[u8] = if text.contains(&b' ') { b"" } else { b"ERR " };
    while let [rest @ .., b'\r' | b'\n'] = text {
        text = rest;
    }
    stack.admit(2 * text.len())?;
    push_error(stack, &[code, text].concat()).map(|()| 1)
}

fn status_reply(stack: &mut Stack) -> Outcome<usize> {
    match only_text(stack) {
        Some(text) => convert::push_wrapped(stack, "ok", Value::Text(text))?,
        None => push_error(stack, WRONG_ARGUMENTS.as_bytes())?,
    }
    Ok(1)
}

/// Raises an error as a command does, without a position.
fn refuse(stack: &mut Stack, text: &str) -> Outcome<usize> {
    push_error(stack, text.as_bytes()).and(Err(Raised::Top))
}

fn sha1_hex(stack: &mut Stack) -> Outcome<usize> {
    if stack.arguments() != 1 {
        return refuse(stack, "ERR wrong number of arguments");
    }
    let text = match stack.argument(1) {
        Value::Text(_) | Value::Number(_) => stack.text_argument(1)?,
        _ => b"",
    };
    give(stack, Value::Text(&sha_of(text)))
}

fn set_resp(stack: &mut Stack) -> Outcome<usize> {
    match stack.number_argument(1)? {
        2.0 => stack.host.set_resp3(false),
        3.0 => stack.host.set_resp3(true),
        _ => return refuse(stack, "ERR RESP version must be 2 or 3."),
    }
    Ok(0)
}

fn log(stack: &mut Stack) -> Outcome<usize> {
    if stack.arguments() < 2 {
        return refuse(stack, "ERR redis.log() requires two arguments or more.");
    }
    let level = match stack.number_argument(1)? as i64 {
        0 | 1 => log::Level::Debug,
        2 => log::Level::Info,
        3 => log::Level::Warn,
        _ => return refuse(stack, "ERR Invalid log level."),
    };
    let words = (2..=stack.arguments()).filter_map(|argument| stack.text_argument(argument).ok());
    let line: Vec<u8> = words
        .flat_map(|word| b" ".iter().chain(word))
        .skip(1)
        .take(LOGGED_BYTES)
        .copied()
        .collect();
    log::log!(level, "a script says {}", quote(&line));
    Ok(0)
}

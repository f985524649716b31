//! Reads from a script's text whether it can touch keys other than those in `KEYS`.
//!
//! That must be known before it runs. Two scripts that have both written, and then want each
//! other's keys, could neither go on nor go back, so such scripts take turns. A script is confined
//! if each `redis.call` names its command in quotes, and each key as `KEYS[...]` or as a local that
//! is set to that and to nothing else. In any doubt it is not.

use std::ops::Range;

use ahash::AHashSet;

use crate::engine::table::{Keys, Table};
use Token::{Mark, Name, Operator, Text};

/// Longer scripts are not read.
const LONGEST_CODE: usize = 256 << 10;
/// Lua compiles no assignment with more.
const MOST_TARGETS: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Token<'a> {
    /// A keyword or a number too.
    Name(&'a [u8]),
    Text(&'a [u8]),
    /// A bracket, or one of `, ; . : = #`.
    Mark(u8),
    Operator,
}

/// `code` must have compiled.
pub fn is_confined(code: &[u8], commands: &Table) -> bool {
    code.len() <= LONGEST_CODE && Code::of(code, commands).is_confined()
}

/// The length of the `[[...]]` or `[=[...]=]` with which `code` begins.
fn long_bracket(code: &[u8]) -> Option<usize> {
    let level = code.strip_prefix(b"[")?.iter().take_while(|&&byte| byte == b'=').count();
    code.get(level + 1).filter(|&&byte| byte == b'[')?;
    let closer = [b"]", &code[1..=level], b"]"].concat();
    Some(memchr::memmem::find(code, &closer)? + closer.len())
}

/// The token with which `code` begins, unless that is space or a comment, and its length.
fn first_token(code: &[u8]) -> (Option<Token<'_>>, usize) {
    let run = |is_part: fn(&u8) -> bool| code.iter().take_while(|byte| is_part(byte)).count();
    match code {
        [b'-', b'-', comment @ ..] => (
            None,
            long_bracket(comment)
                .map_or_else(|| run(|byte| !b"\r\n".contains(byte)), |len| len + 2),
        ),
        [quote @ (b'"' | b'\''), ..] => {
            let mut end = 1;
            while let Some(byte) = code.get(end).filter(|&byte| byte != quote) {
                end += if *byte == b'\\' { 2 } else { 1 };
            }
            (code.get(1..end).map(Text), end + 1)
        }
        [b'[', ..] if let Some(len) = long_bracket(code) => (Some(Text(&code[..len])), len),
        [b'=' | b'~' | b'<' | b'>', b'=', ..] | [b'.', b'.', ..] => (Some(Operator), 2),
        [mark, ..] if b"()[]{},;.:=#".contains(mark) => (Some(Mark(*mark)), 1),
        [b' ' | b'\t'..=b'\r', ..] => (None, 1),
        _ => match run(|byte| byte.is_ascii_alphanumeric() || *byte == b'_') {
            0 => (Some(Operator), 1),
            len => (Some(Name(&code[..len])), len),
        },
    }
}

struct Code<'a> {
    commands: &'a Table,
    tokens: Vec<Token<'a>>,
    /// For each token the place of the next, or for a bracket that after the one which closes it.
    after: Vec<usize>,
}

impl<'a> Code<'a> {
    fn of(mut code: &'a [u8], commands: &'a Table) -> Self {
        let mut tokens = Vec::new();
        while !code.is_empty() {
            let (token, len) = first_token(code);
            tokens.extend(token);
            code = code.get(len..).unwrap_or_default();
        }
        let mut after: Vec<usize> = (1..=tokens.len()).collect();
        let mut open = Vec::new();
        for (at, token) in tokens.iter().enumerate() {
            match token {
                Mark(b'(' | b'[' | b'{') => open.push(at),
                Mark(b')' | b']' | b'}') => after[open.pop().unwrap_or(at)] = at + 1,
                _ => {}
            }
        }
        Self { commands, tokens, after }
    }

    fn from(&self, at: usize) -> &[Token<'a>] {
        self.tokens.get(at..).unwrap_or_default()
    }

    fn is_confined(&self) -> bool {
        let key_names = self.key_names();
        (0..self.tokens.len()).all(|at| match self.from(at) {
            [Name(b"redis" | b"server"), Mark(b'.'), Name(b"call" | b"pcall"), ..] => {
                self.call_is_confined(at + 3, &key_names)
            }
            [Name(b"redis" | b"server"), Mark(b'.'), ..] => true,
            [Name(b"redis" | b"server" | b"_G"), ..] => false,
            [Name(b"KEYS"), Mark(b'['), ..] => !self.is_assigned(at),
            [Name(b"KEYS"), ..] => matches!(
                self.tokens[..at],
                [.., Mark(b'#')] | [.., Name(b"ipairs" | b"pairs" | b"unpack"), Mark(b'(')]
            ),
            _ => true,
        })
    }

    /// Where the expression ends that begins at `at` and goes on with fields, indexes and calls.
    fn end_of_chain(&self, at: usize) -> usize {
        let mut end = self.after.get(at).copied().unwrap_or(at);
        loop {
            end = match self.from(end) {
                [Mark(b'.' | b':'), ..] => end + 2,
                [Mark(b'(' | b'[' | b'{') | Text(_), ..] => self.after[end],
                _ => return end,
            };
        }
    }

    /// Whether the name at `at` begins a target of an assignment or a loop.
    fn is_assigned(&self, mut at: usize) -> bool {
        for _ in 0..MOST_TARGETS {
            let end = self.end_of_chain(at);
            match self.from(end) {
                [Mark(b','), ..] => at = end + 1,
                rest => return matches!(rest, [Mark(b'=') | Name(b"in"), ..]),
            }
        }
        false
    }

    /// Where the `KEYS[...]` at `at` ends, if it is a whole expression.
    fn end_of_key(&self, at: usize) -> Option<usize> {
        let [Name(b"KEYS"), Mark(b'['), ..] = self.from(at) else { return None };
        let end = self.after[at + 1];
        let goes_on = end != self.end_of_chain(at)
            || matches!(self.from(end), [Operator | Name(b"and" | b"or"), ..]);
        (!goes_on).then_some(end)
    }

    /// The names that are set by `local name = KEYS[...]`, and in no other way.
    fn key_names(&self) -> AHashSet<&'a [u8]> {
        let mut keys = AHashSet::new();
        let mut others = AHashSet::new();
        let mut is_in_signature = false;
        for (at, &token) in self.tokens.iter().enumerate() {
            match (self.tokens[..at].last(), token) {
                (_, Name(b"function")) => is_in_signature = true,
                (_, Mark(b')')) => is_in_signature = false,
                (Some(Mark(b'.' | b':')), _) => {}
                (Some(Name(b"local")), Name(name))
                    if self.from(at + 1).starts_with(&[Mark(b'=')])
                        && self.end_of_key(at + 2).is_some() =>
                {
                    keys.insert(name);
                }
                (_, Name(name)) if is_in_signature || self.is_assigned(at) => {
                    others.insert(name);
                }
                _ => {}
            }
        }
        &keys - &others
    }

    /// The arguments in the parentheses that open at `open`.
    fn arguments(&self, open: usize) -> Vec<Range<usize>> {
        let close = self.after[open] - 1;
        let mut arguments = Vec::new();
        let mut start = open + 1;
        let mut at = start;
        while at < close {
            if self.tokens[at] == Mark(b',') {
                arguments.push(start..at);
                start = at + 1;
            }
            at = self.after[at];
        }
        arguments.push(start..close);
        arguments
    }

    fn call_is_confined(&self, open: usize, key_names: &AHashSet<&[u8]>) -> bool {
        let [Mark(b'('), Text(command), Mark(b',' | b')'), ..] = self.from(open) else {
            return false;
        };
        let Some(group) = self.commands.find_group(command) else { return false };
        let arguments = self.arguments(open);
        let is_key = |argument: &Range<usize>| match self.tokens[argument.clone()] {
            [Name(name)] => key_names.contains(name),
            [Name(b"unpack"), Mark(b'('), Name(b"KEYS"), Mark(b')')] => true,
            _ => self.end_of_key(argument.start) == Some(argument.end),
        };
        let mut rows = group.own.into_iter().chain(group.subcommands.iter().map(|&(_, row)| row));
        rows.all(|row| match row.keys {
            Keys::None => true,
            Keys::Range { first, last, step } => {
                let mut keys =
                    arguments.iter().take(last.saturating_add(1)).skip(first).step_by(step);
                // The last argument may be a call, whose results are further arguments.
                keys.all(is_key) && (last < arguments.len() || arguments.last().is_some_and(is_key))
            }
            _ => false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::is_confined;
    use crate::commands::TABLE;

    #[test]
    fn scripts_that_keep_to_their_keys_are_confined() {
        for code in [
            "while true do end",
            "for _, item in ipairs(ARGV) do redis.call('BF.ADD', KEYS[1], item) end",
            "local key = KEYS[1] local n = 1 return redis.pcall(\"get\", key) == key .. n",
            "for i = 1, #KEYS do redis.call('del', KEYS[i], KEYS[1]) end redis.call('time')",
            "return redis.call('BF.MADD', KEYS[1], unpack(ARGV)) -- redis.call('get', 'k')",
            "redis.log(2, 'redis') --[==[ _G ]] redis ]==] return redis.call('mget', unpack(KEYS))",
        ] {
            assert!(is_confined(code.as_bytes(), &TABLE), "{code}");
        }
    }

    #[test]
    fn scripts_that_may_name_other_keys_are_not() {
        for code in [
            "redis.call('get', 'k')",
            "redis.call('get', KEYS[1] .. ':more')",
            "redis.call('get', KEYS[2] or 'k')",
            "redis.call('get', KEYS[1]:upper())",
            "redis.call('del', KEYS[1], ARGV[1])",
            "redis.call('mset', KEYS[1], unpack(ARGV))",
            "redis.call(ARGV[1], KEYS[1])",
            "redis.call('keys', '*')",
            "local call = redis.call call('get', 'k')",
            "pcall(redis.call, 'get', 'k')",
            "_G['re' .. 'dis'].call('get', 'k')",
            "KEYS[1], ARGV[1] = 'k', 1 redis.call('get', KEYS[1])",
            "table.insert(KEYS, 'k') redis.call('get', KEYS[1])",
            "local key = KEYS[1] .. 'x' redis.call('get', key)",
            "local key = KEYS[1] key = 'k' redis.call('get', key)",
            "local key = KEYS[1] for key, _ in pairs({k = 1}) do redis.call('get', key) end",
            "local key = KEYS[1] local function get(key) redis.call('get', key) end get('k')",
            "local text = '\\'--' redis.call('get', 'k')",
        ] {
            assert!(!is_confined(code.as_bytes(), &TABLE), "{code}");
        }
    }
}

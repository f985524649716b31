//! The keys or channels that a user may touch.

use super::Need;
use crate::resp::glob;

#[derive(Clone, Debug, PartialEq)]
struct Pattern {
    text: String,
    grants: Need,
    /// How many bytes at its start stand for themselves.
    literal: usize,
    /// Only a star follows them, as in most patterns.
    is_prefix: bool,
}

impl Pattern {
    #[inline]
    fn matches(&self, name: &[u8]) -> bool {
        let (head, tail) = self.text.as_bytes().split_at(self.literal);
        // Heads are short, and a call of `memcmp` would cost more than this loop.
        name.len() >= head.len()
            && head.iter().zip(name).all(|(ours, theirs)| ours == theirs)
            && (self.is_prefix || glob::matches(tail, &name[head.len()..]))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Patterns {
    list: Vec<Pattern>,
    /// It was given as `~*` or `&*`, after which Redis takes a further pattern for a mistake.
    pub is_closed: bool,
}

impl Patterns {
    pub fn everything() -> Self {
        let mut patterns = Self { list: Vec::new(), is_closed: true };
        patterns.add("*", Need::all());
        patterns
    }

    pub fn add(&mut self, text: &str, grants: Need) {
        if let Some(known) = self.list.iter_mut().find(|known| known.text == text) {
            known.grants |= grants;
            return;
        }
        let literal = text.find(['*', '?', '[', '\\']).unwrap_or(text.len());
        let is_prefix = &text[literal..] == "*";
        self.list.push(Pattern { text: text.into(), grants, literal, is_prefix });
    }

    pub fn count(&self) -> usize {
        self.list.len()
    }

    pub fn allow_everything(&self) -> bool {
        self.list.iter().any(|pattern| pattern.text == "*" && pattern.grants.is_all())
    }

    /// As in Redis, one pattern must grant all that is needed.
    #[inline]
    pub fn allow(&self, name: &[u8], need: Need) -> bool {
        self.list.iter().any(|pattern| pattern.grants.contains(need) && pattern.matches(name))
    }

    /// A client's pattern is allowed only if it is one of these, letter for letter.
    pub fn allow_pattern(&self, text: &[u8]) -> bool {
        self.list.iter().any(|pattern| pattern.text == "*" || pattern.text.as_bytes() == text)
    }

    /// As rules, which start with `sign`.
    pub fn rules(&self, sign: char) -> Vec<String> {
        if self.allow_everything() {
            return vec![format!("{sign}*")];
        }
        let rule = |Pattern { text, grants, .. }: &Pattern| match *grants {
            Need::READ => format!("%R{sign}{text}"),
            Need::WRITE => format!("%W{sign}{text}"),
            _ => format!("{sign}{text}"),
        };
        self.list.iter().map(rule).collect()
    }
}

//! One user, and what it may do.

use std::sync::OnceLock;

use subtle::{Choice, ConstantTimeEq};

use super::Categories;
use super::patterns::Patterns;

/// A password's SHA-256, in lower-case hexadecimal.
pub(super) fn hash_of(password: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, password);
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct CommandRule {
    pub allows: bool,
    /// `get`, `config|get` or `@read`.
    pub target: String,
}

impl CommandRule {
    /// Whether this is the target, or one of its subcommands.
    pub fn names(&self, name: &str) -> bool {
        name.strip_prefix(&self.target).is_some_and(|rest| rest.is_empty() || rest.starts_with('|'))
    }

    fn covers(&self, name: &str, categories: Categories) -> bool {
        match self.target.strip_prefix('@') {
            Some(category) => {
                Categories::named(category).is_some_and(|own| own.intersects(categories))
            }
            None => self.names(name),
        }
    }
}

/// A user never changes: new rules make a new one.
#[derive(Clone, Debug, Default)]
pub struct User {
    pub name: String,
    pub is_on: bool,
    /// `nopass`: any password will do.
    pub needs_no_password: bool,
    /// Only reported: every payload is checked.
    pub(super) skips_sanitizing: bool,
    pub hashes: Vec<String>,
    pub keys: Patterns,
    pub channels: Patterns,
    /// What holds for a command that no rule covers. Of those that do, the last decides.
    pub(super) starts_from_all: bool,
    pub(super) command_rules: Vec<CommandRule>,
    /// Whether it may run each row of the command table, which the engine works out once.
    pub allowed_rows: OnceLock<Box<[bool]>>,
}

impl PartialEq for User {
    fn eq(&self, other: &Self) -> bool {
        self.line() == other.line()
    }
}

impl User {
    /// It is off, and may do nothing.
    pub fn powerless(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub(super) fn almighty(name: &str) -> Self {
        Self {
            is_on: true,
            needs_no_password: true,
            keys: Patterns::everything(),
            channels: Patterns::everything(),
            starts_from_all: true,
            ..Self::powerless(name)
        }
    }

    pub fn is_unrestricted(&self) -> bool {
        self.starts_from_all
            && self.command_rules.iter().all(|rule| rule.allows)
            && self.keys.allow_everything()
            && self.channels.allow_everything()
    }

    pub fn may_run(&self, name: &str, categories: Categories) -> bool {
        let last = self.command_rules.iter().rfind(|rule| rule.covers(name, categories));
        last.map_or(self.starts_from_all, |rule| rule.allows)
    }

    /// In constant time.
    pub(super) fn has_hash(&self, hash: &str) -> bool {
        let matches = self.hashes.iter().map(|own| own.as_bytes().ct_eq(hash.as_bytes()));
        matches.fold(Choice::from(0), |any, this| any | this).into()
    }

    pub fn has_password(&self, password: &str) -> bool {
        self.has_hash(&hash_of(password.as_bytes()))
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let state = if self.is_on { "on" } else { "off" };
        let sanitizing =
            if self.skips_sanitizing { "skip-sanitize-payload" } else { "sanitize-payload" };
        [Some(state), self.needs_no_password.then_some("nopass"), Some(sanitizing)]
            .into_iter()
            .flatten()
            .collect()
    }

    pub fn command_rules(&self) -> Vec<String> {
        let signed = |allows, target: &str| format!("{}{target}", if allows { '+' } else { '-' });
        let rules = self.command_rules.iter().map(|rule| signed(rule.allows, &rule.target));
        std::iter::once(signed(self.starts_from_all, "@all")).chain(rules).collect()
    }

    /// As in `ACL LIST` and an ACL file. No word of it has a space.
    pub fn line(&self) -> String {
        let mut words = vec!["user".to_string(), self.name.clone()];
        words.extend(self.flags().into_iter().map(String::from));
        words.extend(self.hashes.iter().map(|hash| format!("#{hash}")));
        words.extend(self.keys.rules('~'));
        words.extend((!self.channels.allow_everything()).then(|| "resetchannels".into()));
        words.extend(self.channels.rules('&'));
        words.extend(self.command_rules());
        words.join(" ")
    }
}

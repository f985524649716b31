//! The rules of `ACL SETUSER`, of `user` lines and of an ACL file.

use std::sync::OnceLock;

use super::patterns::Patterns;
use super::user::{CommandRule, User, hash_of};
use super::{Categories, Need};

/// Each rule is compared with the earlier ones, and each key with every pattern.
const MAX_RULES: usize = 10_000;
const MAX_WORD_BYTES: usize = 1024;

/// The channels of a user whose rules name none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewChannels {
    None,
    All,
}

/// What the meaning of a rule depends on.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub is_command: fn(&str) -> bool,
    pub new_channels: NewChannels,
}

/// The texts are Redis's, where it has the same error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Fault {
    #[error("Syntax error")]
    Syntax,
    #[error("Unknown command or category name in ACL")]
    UnknownName,
    #[error("The password you are trying to remove from the user does not exist")]
    NoSuchPassword,
    #[error(
        "The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters"
    )]
    Hash,
    #[error(
        "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not have any effect. Try 'resetkeys' to start with an empty list of patterns"
    )]
    AfterAllKeys,
    #[error(
        "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does not have any effect. Try 'resetchannels' to start with an empty list of channels"
    )]
    AfterAllChannels,
    #[error("Selectors are not supported; make a user for each")]
    Selector,
    #[error("Rules on a command's first argument are not supported")]
    FirstArgument,
    #[error("A rule may be at most {MAX_WORD_BYTES} bytes long")]
    TooLong,
    #[error("A user may have at most {MAX_RULES} rules")]
    TooMany,
}

/// Text that can stand as one word of a file.
fn word(bytes: &[u8]) -> Result<&str, Fault> {
    if bytes.len() > MAX_WORD_BYTES {
        return Err(Fault::TooLong);
    }
    let breaks_word = |letter: char| letter.is_ascii_whitespace() || letter.is_control();
    str::from_utf8(bytes).ok().filter(|text| !text.contains(breaks_word)).ok_or(Fault::Syntax)
}

fn checked_hash(hash: &[u8]) -> Result<String, Fault> {
    let is_digit = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    let is_hash = hash.len() == 64 && hash.iter().all(is_digit);
    is_hash.then(|| String::from_utf8_lossy(hash).into()).ok_or(Fault::Hash)
}

fn is_secret(rule: &[u8]) -> bool {
    matches!(rule.first(), Some(b'>' | b'<' | b'#' | b'!'))
}

/// A faulty rule as an error may show it. A stray word after a password may be the rest of that.
fn shown(rule: &[u8], previous: &[u8], fault: Fault) -> String {
    if is_secret(rule) {
        format!("{}(redacted)", char::from(rule[0]))
    } else if is_secret(previous) && fault == Fault::Syntax {
        "(the word after a password)".into()
    } else {
        let words = rule.split(|&byte| byte == b' ').take_while(|word| !is_secret(word));
        let harmless = words.collect::<Vec<_>>().join(&b' ');
        harmless[..harmless.len().min(128)].escape_ascii().to_string()
    }
}

impl User {
    pub fn named(name: &[u8], dialect: Dialect) -> Result<Self, String> {
        match word(name) {
            Ok("") | Err(Fault::TooLong) => {
                Err(format!("Usernames must be from 1 to {MAX_WORD_BYTES} bytes long"))
            }
            Ok(name) => Ok(Self::fresh(name, dialect)),
            Err(_) => Err("Usernames can't contain spaces or null characters".into()),
        }
    }

    fn fresh(name: &str, dialect: Dialect) -> Self {
        let channels = match dialect.new_channels {
            NewChannels::None => Patterns::default(),
            NewChannels::All => Patterns::everything(),
        };
        Self { channels, ..Self::powerless(name) }
    }

    /// The error names the first faulty rule, and never shows a password or a hash.
    pub fn with_rules<'a>(
        &self,
        rules: impl IntoIterator<Item = &'a [u8]>,
        dialect: Dialect,
    ) -> Result<Self, String> {
        let mut user = Self { allowed_rows: OnceLock::new(), ..self.clone() };
        let mut previous: &[u8] = &[];
        for (index, rule) in rules.into_iter().enumerate() {
            let outcome = user.apply(rule, dialect).and_then(|()| {
                // Twice as many, so that a user's own line, with its flags, always loads.
                let is_bounded = index < 2 * MAX_RULES && user.rule_count() <= MAX_RULES;
                if is_bounded { Ok(()) } else { Err(Fault::TooMany) }
            });
            outcome.map_err(|fault| format!("'{}': {fault}", shown(rule, previous, fault)))?;
            previous = rule;
        }
        Ok(user)
    }

    fn rule_count(&self) -> usize {
        self.hashes.len() + self.keys.count() + self.channels.count() + self.command_rules.len()
    }

    fn apply(&mut self, rule: &[u8], dialect: Dialect) -> Result<(), Fault> {
        match rule {
            [] => {}
            [b'>', password @ ..] => self.add_hash(hash_of(password)),
            [b'#', hash @ ..] => self.add_hash(checked_hash(hash)?),
            [b'<', password @ ..] => self.remove_hash(&hash_of(password))?,
            [b'!', hash @ ..] => self.remove_hash(&checked_hash(hash)?)?,
            [b'(', ..] => return Err(Fault::Selector),
            b"~*" => self.keys = Patterns::everything(),
            b"&*" => self.channels = Patterns::everything(),
            [b'~' | b'%', ..] if self.keys.is_closed => return Err(Fault::AfterAllKeys),
            [b'&', ..] if self.channels.is_closed => return Err(Fault::AfterAllChannels),
            [b'~', pattern @ ..] => self.keys.add(word(pattern)?, Need::all()),
            [b'%', rest @ ..] => self.add_limited_keys(rest)?,
            [b'&', pattern @ ..] => self.channels.add(word(pattern)?, Need::all()),
            [sign @ (b'+' | b'-'), target @ ..] => {
                let target = word(target)?.to_ascii_lowercase();
                self.add_command_rule(CommandRule { allows: *sign == b'+', target }, dialect)?;
            }
            _ => self.apply_keyword(&word(rule)?.to_ascii_lowercase(), dialect)?,
        }
        Ok(())
    }

    fn apply_keyword(&mut self, keyword: &str, dialect: Dialect) -> Result<(), Fault> {
        match keyword {
            "on" | "off" => self.is_on = keyword == "on",
            "nopass" | "resetpass" => {
                self.hashes.clear();
                self.needs_no_password = keyword == "nopass";
            }
            "sanitize-payload" => self.skips_sanitizing = false,
            "skip-sanitize-payload" => self.skips_sanitizing = true,
            "allkeys" => self.keys = Patterns::everything(),
            "resetkeys" => self.keys = Patterns::default(),
            "allchannels" => self.channels = Patterns::everything(),
            "resetchannels" => self.channels = Patterns::default(),
            "allcommands" => self.apply(b"+@all", dialect)?,
            "nocommands" => self.apply(b"-@all", dialect)?,
            "clearselectors" => {}
            "reset" => *self = Self::fresh(&self.name, dialect),
            _ => return Err(Fault::Syntax),
        }
        Ok(())
    }

    fn add_hash(&mut self, hash: String) {
        self.needs_no_password = false;
        if !self.hashes.contains(&hash) {
            self.hashes.push(hash);
        }
    }

    fn remove_hash(&mut self, hash: &str) -> Result<(), Fault> {
        let at = self.hashes.iter().position(|own| own == hash).ok_or(Fault::NoSuchPassword)?;
        self.hashes.remove(at);
        Ok(())
    }

    /// `R~pattern`, `W~pattern` or `RW~pattern`.
    fn add_limited_keys(&mut self, rule: &[u8]) -> Result<(), Fault> {
        let tilde = memchr::memchr(b'~', rule).ok_or(Fault::Syntax)?;
        let grants = match &rule[..tilde].to_ascii_uppercase()[..] {
            b"R" => Need::READ,
            b"W" => Need::WRITE,
            b"RW" | b"WR" => Need::all(),
            _ => return Err(Fault::Syntax),
        };
        self.keys.add(word(&rule[tilde + 1..])?, grants);
        Ok(())
    }

    fn add_command_rule(&mut self, rule: CommandRule, dialect: Dialect) -> Result<(), Fault> {
        if rule.target == "@all" {
            self.starts_from_all = rule.allows;
            self.command_rules.clear();
            return Ok(());
        }
        let is_known = match rule.target.strip_prefix('@') {
            Some(category) => Categories::named(category).is_some(),
            None => (dialect.is_command)(&rule.target),
        };
        if !is_known {
            let has_subcommands = |parent| (dialect.is_command)(&format!("{parent}|help"));
            return Err(match rule.target.split_once('|') {
                Some((_, "")) => Fault::Syntax,
                Some((parent, _))
                    if rule.allows && (dialect.is_command)(parent) && !has_subcommands(parent) =>
                {
                    Fault::FirstArgument
                }
                _ => Fault::UnknownName,
            });
        }
        self.command_rules.retain(|earlier| !rule.names(&earlier.target));
        self.command_rules.push(rule);
        Ok(())
    }
}

//! Users in the configuration file and in an ACL file, and their tie to `requirepass`.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;

use super::{Settings, Value, file};
use crate::access::{DEFAULT_USER, Dialect, NewChannels, User, Users};
use crate::resp::quote;

/// A `user` line. It is understood only at start-up, when the commands and all settings are known.
#[derive(Clone, Debug, PartialEq)]
pub struct UserLine {
    pub name: String,
    pub rules: Vec<String>,
    /// It is in an included file, which a rewrite leaves alone. The main file's line overrides it.
    pub is_included: bool,
}

impl Value for NewChannels {
    fn parse(text: &str) -> Result<Self, String> {
        let named = |choice: &Self| choice.render().eq_ignore_ascii_case(text);
        let choice = [Self::None, Self::All].into_iter().find(named);
        choice.ok_or_else(|| "must be resetchannels or allchannels".into())
    }

    fn render(&self) -> String {
        match self {
            Self::None => "resetchannels",
            Self::All => "allchannels",
        }
        .into()
    }
}

fn parse_user<'a>(
    name: &[u8],
    rules: impl Iterator<Item = &'a [u8]>,
    dialect: Dialect,
) -> Result<User> {
    let user = User::named(name, dialect).map_err(|cause| anyhow!(cause))?;
    user.with_rules(rules, dialect).map_err(|fault| anyhow!("user {}, rule {fault}", user.name))
}

impl Settings {
    pub fn dialect(&self, is_command: fn(&str) -> bool) -> Dialect {
        Dialect { is_command, new_channels: self.new_channels }
    }

    fn acl_path(&self) -> Option<PathBuf> {
        self.acl_file.as_ref().map(|path| self.dir.join(path))
    }

    /// The users that the ACL file has now, or else those of the `user` lines.
    pub fn read_users(&self, is_command: fn(&str) -> bool) -> Result<Users> {
        let dialect = self.dialect(is_command);
        let Some(path) = self.acl_path() else { return users_of_lines(&self.user_lines, dialect) };
        ensure!(self.user_lines.is_empty(), "give users in user lines or in an aclfile, not both");
        let text = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut users = Users::default();
        let mut seen = BTreeSet::new();
        for (number, line) in (1..).zip(text.split(|&byte| byte == b'\n')) {
            let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            let user = match (words.next(), words.next()) {
                (None | Some([b'#', ..]), _) => continue,
                (Some(b"user"), Some(name)) if seen.insert(name) => {
                    parse_user(name, words, dialect)
                }
                (Some(b"user"), Some(name)) => Err(anyhow!("user {} is given twice", quote(name))),
                _ => Err(anyhow!("a line must start with the word user and a name")),
            };
            users.insert(user.with_context(|| format!("{}, line {number}", path.display()))?);
        }
        Ok(users)
    }

    /// For users from a file. Redis would drop `requirepass` if they leave the default user without
    /// a password, and so open a server that its owner has locked. Here it then applies.
    pub fn adopt_users(&mut self, users: Users) {
        self.users = users;
        let default = self.users.default_user();
        if default.needs_no_password {
            self.apply_password();
        } else if self.password.as_ref().is_some_and(|password| !default.has_password(password)) {
            log::warn!("requirepass is ignored, since the default user's rules give its passwords");
        }
    }

    /// Makes `requirepass` the default user's only password.
    pub fn apply_password(&mut self) {
        self.users.set_default_password(self.password.as_deref());
    }

    /// Makes a change, after which `requirepass` and the default user agree on whether there is a
    /// password, unless the user's rules give their own.
    pub fn change<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let password = self.password.clone();
        let outcome = change(self);
        if self.password != password {
            self.apply_password();
        } else if self.users.default_user().needs_no_password {
            self.password = None;
        }
        outcome
    }
}

fn users_of_lines(lines: &[UserLine], dialect: Dialect) -> Result<Users> {
    let mut users = Users::default();
    let mut seen = BTreeSet::new();
    let (included, own): (Vec<_>, Vec<_>) = lines.iter().partition(|line| line.is_included);
    for UserLine { name, rules, is_included } in included.into_iter().chain(own) {
        if !seen.insert((name, is_included)) {
            bail!("user {} is given twice", quote(name.as_bytes()));
        }
        users.insert(parse_user(name.as_bytes(), rules.iter().map(String::as_bytes), dialect)?);
    }
    Ok(users)
}

/// The `user` lines of a rewritten configuration file, which had the `stated` ones.
pub(super) fn rewritten_lines(settings: &Settings, stated: &[UserLine]) -> String {
    if settings.acl_file.is_some() {
        return String::new();
    }
    let included = || stated.iter().filter(|line| line.is_included).map(|line| &line.name);
    // A line that only repeats `requirepass` would override the next one that someone sets.
    let mut plain = Users::default();
    plain.set_default_password(settings.password.as_deref());
    let is_implied = |user: &Arc<User>| {
        user == plain.default_user() && !included().any(|name| name == DEFAULT_USER)
    };
    let present = settings.users.iter().filter(|user| !is_implied(user)).map(|user| user.line());
    let deleted = included()
        .filter(|name| settings.users.get(name.as_bytes()).is_none())
        .map(|name| User::powerless(name).line());
    let spell = |word: &str| {
        if word.contains(['"', '\'']) { quote(word.as_bytes()) } else { word.into() }
    };
    present
        .chain(deleted)
        .map(|line| line.split(' ').map(spell).collect::<Vec<_>>().join(" ") + "\n")
        .collect()
}

/// Writes the users to the ACL file.
pub fn save_users(settings: impl FnOnce() -> Arc<Settings>) -> Result<()> {
    // Of two saves at once, the one that ends last must have read the users last.
    static SAVING: Mutex<()> = Mutex::new(());
    let _one_at_a_time = SAVING.lock();
    let settings = settings();
    let path = settings.acl_path().context("there is no aclfile")?;
    let text: String = settings.users.iter().map(|user| user.line() + "\n").collect();
    file::replace(&path.canonicalize()?, text.as_bytes())
}

//! Whether a user may make a request. A session whose user may do anything never gets here.

use super::context::Context;
use super::error::{Error, echo};
use super::table::{Flags, Keys, Row, Run, Table};
use crate::access::{Need, Needs, User};
use crate::resp::Args;

/// What a request has that its user may not use.
#[derive(Clone, Copy, Debug)]
pub enum Denial<'a> {
    Command,
    Key(&'a [u8]),
    Channel(&'a [u8]),
}

impl Denial<'_> {
    /// It leaves out the key or channel, as Redis does.
    fn reason(self, user: &User, row: &Row) -> String {
        match self {
            Self::Command => self.in_full(user, row),
            Self::Key(_) => "No permissions to access a key".into(),
            Self::Channel(_) => "No permissions to access a channel".into(),
        }
    }

    pub fn in_full(self, user: &User, row: &Row) -> String {
        let what = match self {
            Self::Command => format!("run the '{}' command", row.name),
            Self::Key(name) => format!("access the '{}' key", echo(name)),
            Self::Channel(name) => format!("access the '{}' channel", echo(name)),
        };
        format!("User {} has no permissions to {what}", user.name)
    }
}

impl Table {
    #[inline]
    fn allows(&self, user: &User, row: &Row) -> bool {
        let allows = |row: &Row| {
            row.flags.contains(Flags::BEFORE_AUTH) || user.may_run(row.name, row.categories)
        };
        user.allowed_rows.get_or_init(|| self.rows.iter().map(allows).collect())[row.index]
    }

    pub fn allows_named(&self, user: &User, name: &str) -> bool {
        self.rows.iter().any(|row| row.name == name && self.allows(user, row))
    }

    /// Why the user may not make all the requests of the run, if that is so.
    #[inline]
    pub fn denial<'a>(&self, user: &User, row: &Row, run: Run<'a>) -> Option<Denial<'a>> {
        if !self.allows(user, row) {
            return Some(Denial::Command);
        }
        match row.needs {
            // The whole run has the one key.
            Needs::Keys { first, .. } if row.keys == Keys::FIRST => {
                (!user.keys.allow(run.key.name, first)).then_some(Denial::Key(run.key.name))
            }
            _ => run.requests().find_map(|request| denied_argument(user, row, request)),
        }
    }
}

fn denied_argument<'a>(user: &User, row: &Row, request: Args<'a>) -> Option<Denial<'a>> {
    let is_closed = |channel: &&[u8]| !user.channels.allow(channel, Need::all());
    let mut names = request.from(1).iter();
    match row.needs {
        Needs::FirstChannel => names.next().filter(is_closed).map(Denial::Channel),
        Needs::Channels => names.find(is_closed).map(Denial::Channel),
        Needs::ChannelPatterns => {
            names.find(|pattern| !user.channels.allow_pattern(pattern)).map(Denial::Channel)
        }
        Needs::Keys { .. } | Needs::KeyByOption { .. } => (0..)
            .zip(row.keys.names(request))
            .find(|&(place, name)| !user.keys.allow(name, row.needs.of_key(place, request)))
            .map(|(_, name)| Denial::Key(name)),
    }
}

impl Context<'_> {
    #[inline]
    pub(super) fn denial<'a>(&self, row: &Row, run: Run<'a>) -> Option<Denial<'a>> {
        let session = &*self.session;
        if session.is_restricted { session.table.denial(&session.user, row, run) } else { None }
    }

    #[cold]
    pub(super) fn refusal(&self, denial: Denial, row: &Row) -> Error {
        format!("NOPERM {}", denial.reason(&self.session.user, row)).into()
    }

    #[cold]
    pub(super) fn refusal_in_script(&self, denial: Denial, row: &Row) -> Error {
        format!("ERR ACL failure in script: {}", denial.reason(&self.session.user, row)).into()
    }
}

/// For a command that was allowed when it was queued.
#[cold]
pub(super) fn refusal_at_exec(denial: Denial) -> Error {
    let what = match denial {
        Denial::Command => "execute the command or subcommand",
        Denial::Key(_) => "touch the specified keys",
        Denial::Channel(_) => "access one of the channels used as arguments",
    };
    format!(
        "NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC call. \
         This command is no longer allowed for the following reason: no permission to {what}"
    )
    .into()
}

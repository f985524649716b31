//! What describes a command, and the table in which a request finds its row.

use super::context::Context;
use super::error::{Result, echo, wrong_arity};
use crate::access::{Categories, Needs};
use crate::keyspace::{Access, Key};
use crate::resp::{Args, parse_integer};

const BUCKETS: usize = 512;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Flags: u32 {
        /// Reads the data.
        const READ = 1;
        /// May change the data.
        const WRITE = 1 << 1;
        /// Locks its keys as a write does, for commands that it runs or for a watch.
        const EXCLUSIVE = 1 << 2;
        /// Works on filters.
        const FILTER = 1 << 3;
        /// As `FILTER`, if one of its keys holds a filter.
        const MAYBE_FILTER = 1 << 4;
        /// Its answer can mean "absent", so a replica that is out of sync must not give it.
        const CHECK = 1 << 5;
        /// Its arguments after the key are items, which stay out of the slow log.
        const ITEMS = 1 << 6;
        /// Its arguments may be a password, which stays out of the slow log and `MONITOR`.
        const SECRET = 1 << 7;
        /// Always long enough to leave the worker thread.
        const SLOW = 1 << 8;
        const ADMIN = 1 << 9;
        const NO_SCRIPT = 1 << 10;
        const NO_MULTI = 1 << 11;
        /// Runs at once even after `MULTI`.
        const IMMEDIATE = 1 << 12;
        const BEFORE_AUTH = 1 << 13;
        const WHILE_LOADING = 1 << 14;
        /// Allowed on a RESP2 connection that has subscribed.
        const WHILE_SUBSCRIBED = 1 << 15;
        /// Has a safe answer even while a replica loads its primary's snapshot.
        const WHILE_RESYNCING = 1 << 16;
    }
}

impl Flags {
    #[inline]
    pub fn access(self) -> Access {
        if self.intersects(Self::WRITE | Self::EXCLUSIVE) { Access::Write } else { Access::Read }
    }
}

/// Joins flags in a constant: `flags!(WRITE | FILTER)`.
macro_rules! flags {
    ($($flag:ident)|*) => { $crate::engine::table::Flags::empty()$(.union($crate::engine::table::Flags::$flag))* };
}
pub(crate) use flags;

/// Which arguments are keys. Their stripes are locked before the handler runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    None,
    /// From `first` to `last` in steps; a `last` past the end means to the end.
    Range {
        first: usize,
        last: usize,
        step: usize,
    },
    /// Argument 2 says how many follow it.
    Counted,
    /// Argument 1, and then as `Counted`.
    FirstAndCounted,
    /// Argument 1 says how many follow it.
    CountedFirst,
    /// It needs every stripe at once.
    Everything,
    /// It takes the stripes one by one, unless it is part of a transaction or script.
    Walk,
}

impl Keys {
    pub const FIRST: Self = Self::Range { first: 1, last: 1, step: 1 };
    pub const FIRST_TWO: Self = Self::Range { first: 1, last: 2, step: 1 };
    pub const ALL: Self = Self::Range { first: 1, last: usize::MAX, step: 1 };

    #[inline]
    pub fn names<'a>(self, args: Args<'a>) -> impl Iterator<Item = &'a [u8]> + Clone {
        let (first, last, step) = match self {
            Self::Range { first, last, step } => (first, last, step),
            Self::Counted | Self::FirstAndCounted => (
                3,
                2 + args.get(2).and_then(parse_integer).map_or(0, |count| count.max(0) as usize),
                1,
            ),
            Self::CountedFirst => (
                2,
                1 + args.get(1).and_then(parse_integer).map_or(0, |count| count.max(0) as usize),
                1,
            ),
            Self::None | Self::Everything | Self::Walk => (1, 0, 1),
        };
        let leading = (self == Self::FirstAndCounted && args.len() > 1).then_some(1);
        leading
            .into_iter()
            .chain((first..last.min(args.len() - 1) + 1).step_by(step))
            .map(move |index| args.at(index))
    }

    pub fn needs_everything(self) -> bool {
        matches!(self, Self::Everything | Self::Walk)
    }
}

/// Requests in a row with the same name, first key and number of arguments.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    /// Those of all the requests, end to end.
    pub args: Args<'a>,
    pub count: usize,
    /// The first argument after the name, which is a key if the handler takes runs.
    pub key: Key<'a>,
}

impl<'a> Run<'a> {
    #[inline]
    pub fn new(db: u8, args: Args<'a>, count: usize) -> Self {
        Self { args, count, key: Key::new(db, args.get(1).unwrap_or_default()) }
    }

    #[inline]
    pub fn width(self) -> usize {
        if self.count == 1 { self.args.len() } else { self.args.len() / self.count }
    }

    #[inline]
    pub fn requests(self) -> impl Iterator<Item = Args<'a>> + Clone {
        let width = self.width();
        (0..self.count).map(move |index| self.args.range(index * width..(index + 1) * width))
    }

    #[inline]
    pub fn first(self) -> Args<'a> {
        self.args.range(0..self.width())
    }
}

/// If a handler returns an error, that replaces whatever it has replied.
#[derive(Clone, Copy)]
pub enum Handler {
    One(fn(&mut Context, Args) -> Result),
    /// Answers a whole run of single-item requests as one batch, with one reply for each.
    Many(fn(&mut Context, Run) -> Result),
}

pub struct Command {
    /// In lower case. A subcommand's is `parent|child`.
    pub name: &'static str,
    /// The number of arguments, the name included; if negative, at least that many.
    pub arity: i8,
    pub keys: Keys,
    pub flags: Flags,
    /// `[optional]`, `<one | of>`, `repeated...`, and `TOKENS` in upper case.
    pub syntax: &'static str,
    pub summary: &'static str,
    pub run: Handler,
}

/// A command with its place in the table.
pub struct Row {
    pub index: usize,
    pub family: &'static str,
    pub categories: Categories,
    pub needs: Needs,
    command: &'static Command,
}

impl Row {
    fn new(index: usize, family: &'static str, command: &'static Command) -> Self {
        let mut flagged = Categories::empty();
        flagged.set(Categories::READ, command.flags.contains(Flags::READ));
        flagged.set(Categories::WRITE, command.flags.contains(Flags::WRITE));
        flagged.set(Categories::ADMIN, command.flags.contains(Flags::ADMIN));
        let categories = Categories::of_command(command.name, family, flagged);
        let needs = Needs::of_command(command.name, categories);
        Self { index, family, categories, needs, command }
    }
}

impl std::ops::Deref for Row {
    type Target = Command;

    fn deref(&self) -> &Command {
        self.command
    }
}

/// All that goes under one first word.
pub struct Group {
    pub name: &'static str,
    /// What the word does alone, or with arguments if it has no subcommands.
    pub own: Option<&'static Row>,
    pub subcommands: Vec<(&'static str, &'static Row)>,
}

#[derive(Clone)]
pub struct Table {
    pub rows: &'static [Row],
    pub groups: Vec<&'static Group>,
    buckets: [Vec<Callable>; BUCKETS],
}

/// A group under the word that calls it, which is its name unless it has been renamed.
type Callable = (Box<[u8]>, &'static Group);

/// Looks at a few letters only: finding a command must cost less than running `GET`.
#[inline]
fn bucket_of(name: &[u8]) -> usize {
    let letter = |at: usize| name.get(at).map_or(0, |byte| usize::from(byte | 0x20));
    (name.len() * 67
        + letter(0) * 31
        + letter(name.len() / 2) * 11
        + letter(name.len().wrapping_sub(1)))
        % BUCKETS
}

fn group_by_first_word(rows: &'static [Row]) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for row in rows {
        let (name, child) =
            row.name.split_once('|').map_or((row.name, None), |(name, child)| (name, Some(child)));
        let at = groups.iter().position(|group| group.name == name).unwrap_or_else(|| {
            groups.push(Group { name, own: None, subcommands: Vec::new() });
            groups.len() - 1
        });
        match child {
            Some(child) => groups[at].subcommands.push((child, row)),
            None => groups[at].own = Some(row),
        }
    }
    groups
}

impl Table {
    /// Call it once: the rows live as long as the process.
    pub fn of(families: &[(&'static str, &'static [Command])]) -> Self {
        let commands = families
            .iter()
            .flat_map(|&(family, commands)| commands.iter().map(move |command| (family, command)));
        let rows =
            commands.enumerate().map(|(index, (family, command))| Row::new(index, family, command));
        let rows: &[Row] = Vec::from_iter(rows).leak();
        let groups: &[Group] = group_by_first_word(rows).leak();
        let mut table = Self { rows, groups: Vec::new(), buckets: [const { Vec::new() }; BUCKETS] };
        groups.iter().for_each(|group| table.enter(group.name.as_bytes(), group));
        table
    }

    /// Makes `word`, which is in lower case, call the group.
    pub fn enter(&mut self, word: &[u8], group: &'static Group) {
        self.groups.push(group);
        self.buckets[bucket_of(word)].push((word.into(), group));
    }

    /// Makes `word` call nothing, and returns what it called.
    pub fn withdraw(&mut self, word: &[u8]) -> Option<&'static Group> {
        let group = self.find_group(word)?;
        self.groups.retain(|other| other.name != group.name);
        self.buckets[bucket_of(word)].retain(|(_, other)| other.name != group.name);
        Some(group)
    }

    #[inline]
    pub fn find_group(&self, name: &[u8]) -> Option<&'static Group> {
        let lower_case = || name.iter().map(u8::to_ascii_lowercase);
        let is_named =
            |word: &[u8]| word.len() == name.len() && word.iter().copied().eq(lower_case());
        self.buckets[bucket_of(name)].iter().find(|(word, _)| is_named(word)).map(|entry| entry.1)
    }

    /// The row that a request names, whatever its number of arguments.
    #[inline]
    pub fn find(&self, args: Args) -> Option<&'static Row> {
        let group = self.find_group(args.at(0))?;
        match args.get(1).filter(|_| !group.subcommands.is_empty()) {
            Some(child) => group
                .subcommands
                .iter()
                .find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(child))
                .map(|(_, row)| *row),
            None => group.own,
        }
    }

    /// The reply to a request that [`find`](Self::find) does not know.
    pub fn unknown(&self, args: Args) -> super::Error {
        match (self.find_group(args.at(0)), args.get(1)) {
            (Some(group), None) => wrong_arity(group.name),
            (Some(group), Some(child)) => format!(
                "ERR unknown subcommand '{}'. Try {} HELP.",
                echo(child),
                group.name.to_uppercase()
            )
            .into(),
            (None, None) => format!("ERR unknown command '{}'", echo(args.at(0))).into(),
            (None, Some(_)) => {
                let some: String =
                    args.from(1).iter().take(8).map(|arg| format!("'{}' ", echo(arg))).collect();
                format!(
                    "ERR unknown command '{}', with args beginning with: {some}",
                    echo(args.at(0))
                )
                .into()
            }
        }
    }
}

impl Command {
    /// The name and the arguments, as a user types them.
    pub fn usage(&self) -> String {
        format!("{} {}", self.name.replace('|', " ").to_uppercase(), self.syntax).trim_end().into()
    }

    #[inline]
    pub fn accepts(&self, arguments: usize) -> bool {
        let wanted = usize::from(self.arity.unsigned_abs());
        arguments == wanted || self.arity < 0 && arguments > wanted
    }
}

//! `COMMAND`, and the `HELP` of every command that has subcommands.

use super::syntax;
use crate::commands::TABLE;
use crate::engine::context::Context;
use crate::engine::error::{Result, error};
use crate::engine::table::{Command, Flags, Group, Handler::One, Keys, Row};
use crate::resp::{Args, Reply};

const ANY_TIME: Flags = Flags::WHILE_LOADING;

const fn help_row(name: &'static str) -> Command {
    Command {
        name,
        arity: 2,
        keys: Keys::None,
        flags: ANY_TIME,
        run: One(help),
        syntax: "",
        summary: "Lists the subcommands.",
    }
}

pub const COMMANDS: &[Command] = &[
    Command {
        name: "command",
        arity: -1,
        keys: Keys::None,
        flags: ANY_TIME,
        run: One(info),
        syntax: "",
        summary: "Describes all commands to a client library.",
    },
    Command {
        name: "command|info",
        arity: -2,
        keys: Keys::None,
        flags: ANY_TIME,
        run: One(info),
        syntax: "[name...]",
        summary: "Describes commands to a client library.",
    },
    Command {
        name: "command|docs",
        arity: -2,
        keys: Keys::None,
        flags: ANY_TIME,
        run: One(docs),
        syntax: "[name...]",
        summary: "Returns the summaries and arguments of commands.",
    },
    Command {
        name: "command|count",
        arity: 2,
        keys: Keys::None,
        flags: ANY_TIME,
        run: One(count),
        syntax: "",
        summary: "Returns the number of commands.",
    },
    Command {
        name: "command|list",
        arity: 2,
        keys: Keys::None,
        flags: ANY_TIME,
        run: One(list),
        syntax: "",
        summary: "Returns the names of all commands.",
    },
    Command {
        name: "command|getkeys",
        arity: -3,
        keys: Keys::None,
        flags: ANY_TIME,
        run: One(getkeys),
        syntax: "command [argument...]",
        summary: "Returns the keys that a request names.",
    },
    help_row("acl|help"),
    help_row("client|help"),
    help_row("command|help"),
    help_row("config|help"),
    help_row("latency|help"),
    help_row("memory|help"),
    help_row("module|help"),
    help_row("script|help"),
    help_row("slowlog|help"),
];

/// A command, a subcommand, or a word that only has subcommands.
#[derive(Clone, Copy)]
struct Described {
    name: &'static str,
    row: Option<&'static Row>,
    subcommands: &'static [(&'static str, &'static Row)],
}

impl Described {
    fn of_group(group: &'static Group) -> Self {
        Self { name: group.name, row: group.own, subcommands: &group.subcommands }
    }

    fn of_row(row: &'static Row) -> Self {
        Self { name: row.name, row: Some(row), subcommands: &[] }
    }

    /// Those that the request names after its second word, or all.
    fn named_in(args: Args) -> Vec<Option<Self>> {
        if args.len() <= 2 {
            return TABLE.groups.iter().map(|group| Some(Self::of_group(group))).collect();
        }
        let subcommand = |name: &[u8]| {
            TABLE
                .rows
                .iter()
                .find(|row| name.eq_ignore_ascii_case(row.name.as_bytes()))
                .map(Self::of_row)
        };
        args.from(2)
            .iter()
            .map(|name| TABLE.find_group(name).map(Self::of_group).or_else(|| subcommand(name)))
            .collect()
    }

    fn write_info(self, reply: &mut Reply) {
        let (flags, keys) =
            self.row.map_or((Flags::empty(), Keys::None), |row| (row.flags, row.keys));
        let flag_names = [
            (flags.contains(Flags::WRITE), "write"),
            (flags.contains(Flags::READ), "readonly"),
            (flags.contains(Flags::ADMIN), "admin"),
            (flags.contains(Flags::NO_SCRIPT), "noscript"),
            (flags.contains(Flags::WHILE_LOADING), "loading"),
            (flags.contains(Flags::BEFORE_AUTH), "no_auth"),
            (flags.contains(Flags::NO_MULTI), "no_multi"),
            (
                matches!(keys, Keys::Counted | Keys::CountedFirst | Keys::FirstAndCounted),
                "movablekeys",
            ),
        ];
        reply.array(10);
        reply.bulk(self.name);
        reply.integer(self.row.map_or(-2, |row| row.arity));
        reply.set(flag_names.iter().filter(|(is_set, _)| *is_set).count());
        flag_names.iter().filter(|(is_set, _)| *is_set).for_each(|(_, name)| reply.status(name));
        let positions =
            if let Keys::Range { first, last, step } = keys { [first, last, step] } else { [0; 3] };
        // A `last` past the end becomes -1, which is how Redis says so too.
        positions.into_iter().for_each(|position| reply.integer(position as isize));
        let categories = self.row.map_or(Vec::new(), |row| row.categories.names());
        reply.set(categories.len());
        categories.iter().for_each(|name| reply.status(format_args!("@{name}")));
        // Tips and key specifications are for features that we lack.
        (0..2).for_each(|_| reply.set(0));
        reply.array(self.subcommands.len());
        self.subcommands.iter().for_each(|(_, row)| Self::of_row(row).write_info(reply));
    }

    fn write_docs(self, reply: &mut Reply) {
        let arguments = self.row.map_or(Vec::new(), |row| syntax::parse(row.syntax));
        let family =
            self.row.or(self.subcommands.first().map(|(_, row)| *row)).map_or("", |row| row.family);
        reply.bulk(self.name);
        reply.map(
            2 + usize::from(!arguments.is_empty()) + usize::from(!self.subcommands.is_empty()),
        );
        let summary = self.row.map_or("Has subcommands, which HELP lists.", |row| row.summary);
        ["summary", summary, "group", family].into_iter().for_each(|word| reply.bulk(word));
        if !arguments.is_empty() {
            reply.bulk("arguments");
            syntax::write(&arguments, reply);
        }
        if !self.subcommands.is_empty() {
            reply.bulk("subcommands");
            reply.map(self.subcommands.len());
            self.subcommands.iter().for_each(|(_, row)| Self::of_row(row).write_docs(reply));
        }
    }
}

/// Each name makes far more output than it takes to send.
fn bounded(args: Args) -> Result<Args> {
    if args.len() > 10_000 { Err(error("ERR too many command names")) } else { Ok(args) }
}

fn info(ctx: &mut Context, args: Args) -> Result {
    let named = Described::named_in(bounded(args)?);
    ctx.reply.array(named.len());
    for described in named {
        match described {
            Some(described) => described.write_info(ctx.reply),
            None => ctx.reply.null(),
        }
    }
    Ok(())
}

fn docs(ctx: &mut Context, args: Args) -> Result {
    let named: Vec<_> = Described::named_in(bounded(args)?).into_iter().flatten().collect();
    ctx.reply.map(named.len());
    named.into_iter().for_each(|described| described.write_docs(ctx.reply));
    Ok(())
}

fn count(ctx: &mut Context, _: Args) -> Result {
    ctx.reply.integer(TABLE.groups.len());
    Ok(())
}

fn list(ctx: &mut Context, _: Args) -> Result {
    let containers =
        TABLE.groups.iter().filter(|group| group.own.is_none()).map(|group| group.name);
    ctx.reply.bulks(containers.chain(TABLE.rows.iter().map(|row| row.name)).collect::<Vec<_>>());
    Ok(())
}

fn getkeys(ctx: &mut Context, args: Args) -> Result {
    let request = args.from(2);
    let row = TABLE.find(request).ok_or("ERR Invalid command specified")?;
    if !row.accepts(request.len()) {
        return Err(error("ERR Invalid number of arguments specified for command"));
    }
    let names: Vec<_> = row.keys.names(request).collect();
    ctx.reply.bulks(
        Some(names)
            .filter(|names| !names.is_empty())
            .ok_or("ERR The command has no key arguments")?,
    );
    Ok(())
}

fn help(ctx: &mut Context, args: Args) -> Result {
    let subcommands = TABLE.find_group(args.at(0)).map_or(&[][..], |group| &group.subcommands);
    ctx.reply.array(subcommands.len() * 2);
    for (_, row) in subcommands {
        ctx.reply.status(row.usage());
        ctx.reply.status(format_args!("    {}", row.summary));
    }
    Ok(())
}

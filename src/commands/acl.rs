//! `ACL`.

use std::sync::Arc;

use super::TABLE;
use crate::access::{Categories, DEFAULT_USER, User, is_redis_command};
use crate::config::{self, Settings};
use crate::engine::context::{Context, integer};
use crate::engine::error::{Error, Result, echo, error, wrong_arity};
use crate::engine::table::{Command, Flags, Handler::One, Keys, Run, flags};
use crate::node::ClientKind;
use crate::resp::Args;

const ANYONE: Flags = flags!(NO_SCRIPT | WHILE_LOADING);
const ADMIN: Flags = flags!(NO_SCRIPT | WHILE_LOADING | ADMIN);
const NO_FILE: Error = error(
    "ERR This Redis instance is not configured to use an ACL file. You may want to specify users via the ACL SETUSER command and then issue a CONFIG REWRITE (assuming you have a Redis configuration file set) in order to store users in the Redis configuration.",
);

pub const COMMANDS: &[Command] = &[
    Command {
        name: "acl|setuser",
        arity: -3,
        keys: Keys::None,
        flags: ADMIN.union(Flags::SECRET),
        run: One(setuser),
        syntax: "username [rule...]",
        summary: "Creates or changes a user, by all of the rules or none.",
    },
    Command {
        name: "acl|getuser",
        arity: 3,
        keys: Keys::None,
        flags: ADMIN,
        run: One(getuser),
        syntax: "username",
        summary: "Describes a user.",
    },
    Command {
        name: "acl|deluser",
        arity: -3,
        keys: Keys::None,
        flags: ADMIN,
        run: One(deluser),
        syntax: "username...",
        summary: "Deletes users and closes their connections.",
    },
    Command {
        name: "acl|list",
        arity: 2,
        keys: Keys::None,
        flags: ADMIN,
        run: One(list),
        syntax: "",
        summary: "Returns every user as a line of an ACL file.",
    },
    Command {
        name: "acl|users",
        arity: 2,
        keys: Keys::None,
        flags: ADMIN,
        run: One(users),
        syntax: "",
        summary: "Returns the names of the users.",
    },
    Command {
        name: "acl|whoami",
        arity: 2,
        keys: Keys::None,
        flags: ANYONE,
        run: One(whoami),
        syntax: "",
        summary: "Returns this connection's user.",
    },
    Command {
        name: "acl|cat",
        arity: -2,
        keys: Keys::None,
        flags: ANYONE,
        run: One(cat),
        syntax: "[category]",
        summary: "Returns the categories, or the commands in one.",
    },
    Command {
        name: "acl|load",
        arity: 2,
        keys: Keys::None,
        flags: ADMIN.union(Flags::SLOW),
        run: One(load),
        syntax: "",
        summary: "Replaces the users with those of the aclfile, unless it has an error.",
    },
    Command {
        name: "acl|save",
        arity: 2,
        keys: Keys::None,
        flags: ADMIN.union(Flags::SLOW),
        run: One(save),
        syntax: "",
        summary: "Writes the users to the aclfile.",
    },
    Command {
        name: "acl|genpass",
        arity: -2,
        keys: Keys::None,
        flags: ANYONE,
        run: One(genpass),
        syntax: "[bits]",
        summary: "Returns a random password.",
    },
    Command {
        name: "acl|dryrun",
        arity: -4,
        keys: Keys::None,
        flags: ADMIN.union(Flags::SECRET),
        run: One(dryrun),
        syntax: "username command [argument...]",
        summary: "Says whether a user may make a request, without running it.",
    },
];

/// A rule may name any of Redis's commands, so that a file written for Redis loads.
fn is_command(name: &str) -> bool {
    is_redis_command(name) || TABLE.rows.iter().any(|row| row.name == name)
}

/// Reads the users at start-up.
pub fn load_users(settings: &mut Settings) -> anyhow::Result<()> {
    let users = settings.read_users(is_command)?;
    settings.adopt_users(users);
    Ok(())
}

/// Monitors and replicas go on receiving long after the command that they were allowed.
fn may_be(user: &User, kind: ClientKind) -> bool {
    let may_run = |name| TABLE.allows_named(user, name);
    match kind {
        ClientKind::Monitor => may_run("monitor"),
        ClientKind::Replica => may_run("psync") || may_run("sync"),
        ClientKind::Normal | ClientKind::Subscriber | ClientKind::Primary => true,
    }
}

fn change_users<T>(ctx: &mut Context, change: impl FnOnce(&mut Settings) -> T) -> T {
    let outcome = ctx.node.change_settings(change);
    ctx.node.close_clients_without_rights(&ctx.session.client, may_be);
    // The rest of a transaction must meet the new rules too.
    ctx.session.refresh_settings();
    outcome
}

fn at_most_one_argument<'a>(args: Args<'a>) -> Result<Option<&'a [u8]>> {
    if args.len() > 3 {
        let name = echo(args.at(1));
        return Err(format!(
            "ERR unknown subcommand or wrong number of arguments for '{name}'. Try ACL HELP."
        )
        .into());
    }
    Ok(args.get(2))
}

fn setuser(ctx: &mut Context, args: Args) -> Result {
    change_users(ctx, |settings| -> Result {
        let dialect = settings.dialect(is_command);
        let new = User::named(args.at(2), dialect).map_err(|cause| format!("ERR {cause}"))?;
        let old = settings.users.get(args.at(2)).map_or(&new, Arc::as_ref);
        let user = old
            .with_rules(args.from(3).iter(), dialect)
            .map_err(|fault| format!("ERR Error in ACL SETUSER modifier {fault}"))?;
        settings.users.insert(user);
        Ok(())
    })?;
    ctx.reply.ok();
    Ok(())
}

fn getuser(ctx: &mut Context, args: Args) -> Result {
    let reply = &mut *ctx.reply;
    let Some(user) = ctx.session.settings.users.get(args.at(2)) else {
        reply.null();
        return Ok(());
    };
    reply.map(6);
    reply.bulk("flags");
    let flags = user.flags();
    reply.set(flags.len());
    flags.into_iter().for_each(|flag| reply.bulk(flag));
    reply.bulk("passwords");
    reply.bulks(&user.hashes);
    for (field, rules) in [
        ("commands", user.command_rules()),
        ("keys", user.keys.rules('~')),
        ("channels", user.channels.rules('&')),
    ] {
        reply.bulk(field);
        reply.bulk(rules.join(" "));
    }
    reply.bulk("selectors");
    reply.array(0);
    Ok(())
}

fn deluser(ctx: &mut Context, args: Args) -> Result {
    let names = args.from(2).iter();
    if names.clone().any(|name| name == DEFAULT_USER.as_bytes()) {
        return Err(error("ERR The 'default' user cannot be removed"));
    }
    let deleted =
        change_users(ctx, |settings| names.filter(|name| settings.users.remove(name)).count());
    ctx.reply.integer(deleted);
    Ok(())
}

fn list(ctx: &mut Context, _: Args) -> Result {
    ctx.reply.bulks(ctx.session.settings.users.iter().map(|user| user.line()));
    Ok(())
}

fn users(ctx: &mut Context, _: Args) -> Result {
    ctx.reply.bulks(ctx.session.settings.users.iter().map(|user| &user.name));
    Ok(())
}

fn whoami(ctx: &mut Context, _: Args) -> Result {
    ctx.reply.bulk(&ctx.session.user.name);
    Ok(())
}

fn cat(ctx: &mut Context, args: Args) -> Result {
    let Some(name) = at_most_one_argument(args)?.map(echo) else {
        ctx.reply.bulks(Categories::all().names());
        return Ok(());
    };
    let category =
        Categories::named(&name).ok_or_else(|| format!("ERR Unknown category '{name}'"))?;
    let rows = TABLE.rows.iter().filter(|row| row.categories.intersects(category));
    ctx.reply.bulks(rows.map(|row| row.name).collect::<Vec<_>>());
    Ok(())
}

fn load(ctx: &mut Context, _: Args) -> Result {
    ctx.session.settings.acl_file.as_ref().ok_or(NO_FILE)?;
    let users = ctx
        .session
        .settings
        .read_users(is_command)
        .map_err(|cause| format!("ERR {cause:#}. The users are unchanged"))?;
    change_users(ctx, |settings| settings.adopt_users(users));
    ctx.reply.ok();
    Ok(())
}

fn save(ctx: &mut Context, _: Args) -> Result {
    ctx.session.settings.acl_file.as_ref().ok_or(NO_FILE)?;
    config::save_users(|| ctx.node.settings())
        .map_err(|cause| format!("ERR There was an error trying to save the ACLs: {cause:#}"))?;
    ctx.reply.ok();
    Ok(())
}

fn genpass(ctx: &mut Context, args: Args) -> Result {
    let bits = at_most_one_argument(args)?.map_or(Ok(256), integer)?;
    if !(1..=4096).contains(&bits) {
        return Err(error(
            "ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up to 4096",
        ));
    }
    let mut digits = vec![0; (bits as usize).div_ceil(4)];
    getrandom::fill(&mut digits).map_err(|cause| format!("ERR {cause}"))?;
    digits.iter_mut().for_each(|digit| *digit = b"0123456789abcdef"[usize::from(*digit & 15)]);
    ctx.reply.bulk(digits);
    Ok(())
}

fn dryrun(ctx: &mut Context, args: Args) -> Result {
    let table = ctx.session.table;
    let user = ctx.session.settings.users.get(args.at(2));
    let user = user.ok_or_else(|| format!("ERR User '{}' not found", echo(args.at(2))))?;
    let request = args.from(3);
    let row = table.find(request);
    let row = row.ok_or_else(|| format!("ERR Command '{}' not found", echo(request.at(0))))?;
    if !row.accepts(request.len()) {
        return Err(wrong_arity(row.name));
    }
    match table.denial(user, row, Run::new(0, request, 1)) {
        Some(denial) => ctx.reply.bulk(denial.in_full(user, row)),
        None => ctx.reply.ok(),
    }
    Ok(())
}

//! Commands that set up or test a connection.

use std::time::{SystemTime, UNIX_EPOCH};

use super::client::checked_name;
use super::{REDIS_VERSION, admin, keys};
use crate::access::DEFAULT_USER;
use crate::engine::context::{Context, Keyword};
use crate::engine::error::{Result, SYNTAX, echo, error, wrong_arity};
use crate::engine::session::Interrupt;
use crate::engine::table::{Command, Flags, Handler::One, Keys, flags};
use crate::failover::Cause;
use crate::resp::{Args, parse_integer};

const ANY_TIME: Flags = flags!(WHILE_LOADING);
const LOGS_IN: Flags = flags!(WHILE_LOADING | BEFORE_AUTH | NO_SCRIPT | SECRET);
const LEAVES: Flags =
    flags!(WHILE_LOADING | BEFORE_AUTH | NO_SCRIPT | IMMEDIATE | WHILE_SUBSCRIBED);

pub const COMMANDS: &[Command] = &[
    Command {
        name: "ping",
        arity: -1,
        keys: Keys::None,
        flags: flags!(WHILE_SUBSCRIBED),
        run: One(ping),
        syntax: "[message]",
        summary: "Answers PONG once the data is loaded.",
    },
    Command {
        name: "echo",
        arity: 2,
        keys: Keys::None,
        flags: ANY_TIME,
        run: One(echo_message),
        syntax: "message",
        summary: "Returns the message.",
    },
    Command {
        name: "hello",
        arity: -1,
        keys: Keys::None,
        flags: LOGS_IN,
        run: One(hello),
        syntax: "[protocol [AUTH username password] [SETNAME name]]",
        summary: "Chooses RESP2 or RESP3, and describes the server.",
    },
    Command {
        name: "auth",
        arity: -2,
        keys: Keys::None,
        flags: LOGS_IN,
        run: One(auth),
        syntax: "[username] password",
        summary: "Logs in as a user, or as the default one.",
    },
    Command {
        name: "select",
        arity: 2,
        keys: Keys::None,
        flags: ANY_TIME,
        run: One(select),
        syntax: "database",
        summary: "Chooses one of the 16 databases.",
    },
    Command {
        name: "reset",
        arity: 1,
        keys: Keys::None,
        flags: LEAVES,
        run: One(reset),
        syntax: "",
        summary: "Returns the connection to its initial state.",
    },
    Command {
        name: "quit",
        arity: -1,
        keys: Keys::None,
        flags: LEAVES,
        run: One(quit),
        syntax: "",
        summary: "Closes the connection.",
    },
    Command {
        name: "time",
        arity: 1,
        keys: Keys::None,
        flags: ANY_TIME,
        run: One(time),
        syntax: "",
        summary: "Returns the server's Unix time.",
    },
];

fn ping(ctx: &mut Context, args: Args) -> Result {
    // Sentinel then takes this server to be down, and promotes one that has the writes.
    if ctx.gate.is_disowned() {
        return Err(Cause::Disowned.into());
    }
    // Likewise if the group has moved on without Sentinel, which would put up with that for 20 s more.
    if ctx.session.takes_us_for_primary && ctx.gate.replica {
        return Err(Cause::ReadOnly.into());
    }
    match args.get(1) {
        _ if args.len() > 2 => return Err(wrong_arity("ping")),
        message if ctx.session.subscriptions() > 0 && !ctx.reply.resp3 => {
            ctx.reply.bulks([b"pong", message.unwrap_or_default()])
        }
        Some(message) => ctx.reply.bulk(message),
        None => ctx.reply.buffer.extend_from_slice(b"+PONG\r\n"),
    }
    Ok(())
}

fn echo_message(ctx: &mut Context, args: Args) -> Result {
    ctx.reply.bulk(args.at(1));
    Ok(())
}

fn log_in(ctx: &mut Context, user: &[u8], password: &[u8]) -> Result {
    if !ctx.session.log_in(user, password) {
        return Err(error("WRONGPASS invalid username-password pair or user is disabled."));
    }
    Ok(())
}

fn auth(ctx: &mut Context, args: Args) -> Result {
    match args.len() {
        2 if ctx.session.settings.users.default_user().needs_no_password => {
            return Err(error(
                "ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?",
            ));
        }
        2 => log_in(ctx, DEFAULT_USER.as_bytes(), args.at(1))?,
        3 => log_in(ctx, args.at(1), args.at(2))?,
        _ => return Err(SYNTAX),
    }
    ctx.reply.ok();
    Ok(())
}

fn hello(ctx: &mut Context, args: Args) -> Result {
    let resp3 = match args.get(1).map(parse_integer) {
        None => ctx.session.resp3,
        Some(None) => return Err(error("ERR Protocol version is not an integer or out of range")),
        Some(Some(version @ (2 | 3))) => version == 3,
        Some(Some(_)) => return Err(error("NOPROTO unsupported protocol version")),
    };
    let mut credentials = None;
    let mut name = None;
    let mut rest = args.from(2);
    while let Some(word) = rest.take() {
        let malformed = || format!("ERR Syntax error in HELLO option '{}'", echo(word));
        match Keyword::of(word).name() {
            b"AUTH" => credentials = Some(rest.take().zip(rest.take()).ok_or_else(malformed)?),
            b"SETNAME" => {
                name = Some(checked_name(rest.take().ok_or_else(malformed)?, "Client names")?)
            }
            _ => return Err(malformed().into()),
        }
    }
    credentials.map_or(Ok(()), |(user, password)| log_in(ctx, user, password))?;
    if !ctx.session.authenticated {
        return Err(error(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise use HELLO <proto> AUTH <user> <pass>",
        ));
    }
    if let Some(name) = name {
        ctx.session.client.profile.lock().name = name;
    }
    ctx.session.resp3 = resp3;
    ctx.reply.resp3 = resp3;

    let reply = &mut *ctx.reply;
    reply.map(7);
    // Clients turn features on by this name and version.
    ["server", "redis", "version", REDIS_VERSION, "proto"]
        .into_iter()
        .for_each(|word| reply.bulk(word));
    reply.integer(2 + u8::from(resp3));
    reply.bulk("id");
    reply.integer(ctx.session.client.id);
    ["mode", "standalone", "role", if ctx.gate.replica { "replica" } else { "master" }, "modules"]
        .into_iter()
        .for_each(|word| reply.bulk(word));
    admin::write_modules(reply);
    Ok(())
}

fn select(ctx: &mut Context, args: Args) -> Result {
    ctx.session.db = keys::database(args.at(1))?;
    ctx.reply.ok();
    Ok(())
}

fn reset(ctx: &mut Context, _: Args) -> Result {
    let session = &mut *ctx.session;
    session.stop_listening();
    session.client.profile.lock().name.clear();
    (session.queue, session.watch, session.db) = Default::default();
    session.resp3 = false;
    ctx.reply.resp3 = false;
    session.log_out();
    ctx.reply.status("RESET");
    Ok(())
}

fn quit(ctx: &mut Context, _: Args) -> Result {
    ctx.session.interrupt = Some(Interrupt::Close);
    ctx.reply.ok();
    Ok(())
}

fn time(ctx: &mut Context, _: Args) -> Result {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    ctx.reply.bulks([now.as_secs().to_string(), now.subsec_micros().to_string()]);
    Ok(())
}

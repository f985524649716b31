//! `CLIENT`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::commands::TABLE;
use crate::engine::context::{Context, Keyword, integer};
use crate::engine::error::{Result, SYNTAX, echo, error};
use crate::engine::session::Interrupt;
use crate::engine::table::{Command, Flags, Handler::One, Keys, flags};
use crate::node::{Client, ClientKind};
use crate::resp::Args;

const OWN: Flags = flags!(WHILE_LOADING | NO_SCRIPT);
const OTHERS: Flags = flags!(WHILE_LOADING | NO_SCRIPT | ADMIN);
const MAX_NAME_BYTES: usize = 1024;

pub const COMMANDS: &[Command] = &[
    Command {
        name: "client|id",
        arity: 2,
        keys: Keys::None,
        flags: OWN,
        run: One(id),
        syntax: "",
        summary: "Returns this connection's id.",
    },
    Command {
        name: "client|getname",
        arity: 2,
        keys: Keys::None,
        flags: OWN,
        run: One(getname),
        syntax: "",
        summary: "Returns this connection's name.",
    },
    Command {
        name: "client|setname",
        arity: 3,
        keys: Keys::None,
        flags: OWN,
        run: One(setname),
        syntax: "name",
        summary: "Names this connection.",
    },
    Command {
        name: "client|setinfo",
        arity: 4,
        keys: Keys::None,
        flags: OWN,
        run: One(setinfo),
        syntax: "<LIB-NAME name | LIB-VER version>",
        summary: "Notes the client's library.",
    },
    Command {
        name: "client|info",
        arity: 2,
        keys: Keys::None,
        flags: OWN,
        run: One(info),
        syntax: "",
        summary: "Describes this connection.",
    },
    Command {
        name: "client|list",
        arity: -2,
        keys: Keys::None,
        flags: OTHERS,
        run: One(list),
        syntax: "[TYPE <NORMAL | MASTER | REPLICA | PUBSUB> | ID id...]",
        summary: "Describes the connections.",
    },
    Command {
        name: "client|kill",
        arity: -3,
        keys: Keys::None,
        flags: OTHERS,
        run: One(kill),
        syntax: "<address | [ID id] [TYPE <NORMAL | MASTER | REPLICA | PUBSUB>] [USER username] [ADDR address] [LADDR address] [MAXAGE seconds] [SKIPME <YES | NO>]>",
        summary: "Closes connections.",
    },
];

/// Text that can stand in a line of `CLIENT LIST`.
pub(super) fn checked_name(name: &[u8], what: &str) -> Result<String> {
    match name {
        _ if name.len() > MAX_NAME_BYTES => {
            Err(format!("ERR {what} cannot be longer than {MAX_NAME_BYTES} bytes.").into())
        }
        _ if name.iter().all(u8::is_ascii_graphic) => Ok(String::from_utf8_lossy(name).into()),
        _ => {
            Err(format!("ERR {what} cannot contain spaces, newlines or special characters.").into())
        }
    }
}

fn id(ctx: &mut Context, _: Args) -> Result {
    ctx.reply.integer(ctx.session.client.id);
    Ok(())
}

fn getname(ctx: &mut Context, _: Args) -> Result {
    ctx.reply.bulk_or_null(
        Some(&ctx.session.client.profile.lock().name).filter(|name| !name.is_empty()),
    );
    Ok(())
}

fn setname(ctx: &mut Context, args: Args) -> Result {
    ctx.session.client.profile.lock().name = checked_name(args.at(2), "Client names")?;
    ctx.reply.ok();
    Ok(())
}

fn setinfo(ctx: &mut Context, args: Args) -> Result {
    let mut profile = ctx.session.client.profile.lock();
    let option = echo(args.at(2));
    let field = match Keyword::of(args.at(2)).name() {
        b"LIB-NAME" => &mut profile.library,
        b"LIB-VER" => &mut profile.library_version,
        _ => return Err(format!("ERR Unrecognized option '{option}'").into()),
    };
    *field = checked_name(args.at(3), &option)?;
    ctx.reply.ok();
    Ok(())
}

fn local_address(client: &Client) -> String {
    client.addresses.map_or_else(|| client.address(), |(_, ours)| ours.to_string())
}

fn describe(client: &Client, now: u64) -> String {
    let profile = client.profile.lock().clone();
    let seconds_since = |time: u64| now.saturating_sub(time) / 1000;
    let flags = match profile.kind {
        ClientKind::Normal if profile.queued.is_some() => "x",
        ClientKind::Normal => "N",
        ClientKind::Subscriber => "P",
        ClientKind::Monitor => "O",
        ClientKind::Replica => "S",
        ClientKind::Primary => "M",
    };
    format!(
        "id={} addr={} laddr={} name={} age={} idle={} flags={flags} db={} sub={} psub={} ssub=0 multi={} tot-mem={} cmd={} user={} resp={} lib-name={} lib-ver={}\n",
        client.id,
        client.address(),
        local_address(client),
        profile.name,
        seconds_since(client.connected_at),
        seconds_since(client.active_at.load(Relaxed)),
        profile.db,
        profile.channels,
        profile.patterns,
        profile.queued.map_or(-1, |queued| queued as i64),
        client.buffer_bytes.load(Relaxed) + client.unread_bytes(),
        client
            .last_command
            .load(Relaxed)
            .checked_sub(1)
            .map_or("NULL", |index| TABLE.rows[index].name),
        profile.user(),
        2 + u8::from(profile.resp3),
        profile.library,
        profile.library_version,
    )
}

fn info(ctx: &mut Context, _: Args) -> Result {
    ctx.reply.text(&describe(&ctx.session.client, ctx.txn.now));
    Ok(())
}

fn retain_type(clients: &mut Vec<Arc<Client>>, name: &[u8]) -> Result {
    let kinds: &[ClientKind] = match Keyword::of(name).name() {
        b"NORMAL" => &[ClientKind::Normal, ClientKind::Monitor],
        b"PUBSUB" => &[ClientKind::Subscriber],
        b"REPLICA" | b"SLAVE" => &[ClientKind::Replica],
        b"MASTER" => &[ClientKind::Primary],
        _ => return Err(format!("ERR Unknown client type '{}'", echo(name)).into()),
    };
    clients.retain(|client| kinds.contains(&client.profile.lock().kind));
    Ok(())
}

fn list(ctx: &mut Context, args: Args) -> Result {
    let mut clients = ctx.node.clients.all();
    match (args.get(2).map(Keyword::of).as_ref().map(Keyword::name), args.len()) {
        (None, _) => {}
        (Some(b"TYPE"), 4) => retain_type(&mut clients, args.at(3))?,
        (Some(b"ID"), 4..) => {
            let ids: ahash::AHashSet<i64> =
                args.from(3).iter().map(integer).collect::<Result<_>>()?;
            clients.retain(|client| ids.contains(&(client.id as i64)));
        }
        _ => return Err(SYNTAX),
    }
    ctx.reply.text(&clients.iter().map(|client| describe(client, ctx.txn.now)).collect::<String>());
    Ok(())
}

fn kill(ctx: &mut Context, args: Args) -> Result {
    let mut clients = ctx.node.clients.all();
    let is_old_form = args.len() == 3;
    let mut rest = args.from(2);
    let mut skips_self = !is_old_form;
    while let Some(word) = rest.take() {
        let (option, value) =
            if is_old_form { (&b"ADDR"[..], word) } else { (word, rest.take().ok_or(SYNTAX)?) };
        match (Keyword::of(option).name(), integer(value)) {
            (b"ID", id) => id.map(|id| clients.retain(|client| client.id as i64 == id))?,
            (b"MAXAGE", age) => age.map(|age| {
                clients.retain(|client| {
                    ctx.txn.now.saturating_sub(client.connected_at) as i64 / 1000 >= age
                })
            })?,
            (b"TYPE", _) => retain_type(&mut clients, value)?,
            (b"USER", _) if ctx.session.settings.users.get(value).is_none() => {
                return Err(format!("ERR No such user '{}'", echo(value)).into());
            }
            (b"USER", _) => {
                clients.retain(|client| client.profile.lock().user().as_bytes() == value)
            }
            (b"ADDR", _) => clients.retain(|client| client.address().as_bytes() == value),
            (b"LADDR", _) => clients.retain(|client| local_address(client).as_bytes() == value),
            (b"SKIPME", _)
                if value.eq_ignore_ascii_case(b"yes") || value.eq_ignore_ascii_case(b"no") =>
            {
                skips_self = value.len() == 3
            }
            _ => return Err(SYNTAX),
        }
    }
    clients.retain(|client| !skips_self || client.id != ctx.session.client.id);
    for client in &clients {
        if client.id == ctx.session.client.id {
            ctx.session.interrupt = Some(Interrupt::Close)
        } else {
            client.kill()
        }
    }
    match clients.len() {
        0 if is_old_form => return Err(error("ERR No such client")),
        _ if is_old_form => ctx.reply.ok(),
        killed => ctx.reply.integer(killed),
    }
    Ok(())
}

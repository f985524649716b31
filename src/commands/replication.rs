//! The commands that set up replication and ask about it. The links themselves are elsewhere.

use std::time::Duration;

use super::client;
use crate::config::{Address, Value};
use crate::engine::context::{Context, Keyword, integer};
use crate::engine::error::{Result, SYNTAX, echo, error};
use crate::engine::session::{Announcement, Interrupt};
use crate::engine::table::{Command, Flags, Handler::One, Keys, flags};
use crate::keyspace::off_worker;
use crate::node::LinkState;
use crate::resp::Args;

/// The version of what a Bloomgate primary and replica say to each other.
pub const LINK_VERSION: &str = "1";
const SETS_ROLE: Flags = flags!(ADMIN | NO_SCRIPT);
const LINKS: Flags = flags!(ADMIN | NO_SCRIPT | NO_MULTI);

pub const COMMANDS: &[Command] = &[
    Command {
        name: "replicaof",
        arity: 3,
        keys: Keys::None,
        flags: SETS_ROLE,
        run: One(replicaof),
        syntax: "<host port | NO ONE>",
        summary: "Follows a Bloomgate or Redis primary, or becomes a primary.",
    },
    Command {
        name: "slaveof",
        arity: 3,
        keys: Keys::None,
        flags: SETS_ROLE,
        run: One(replicaof),
        syntax: "<host port | NO ONE>",
        summary: "The older name of REPLICAOF, which Sentinel uses.",
    },
    Command {
        name: "role",
        arity: 1,
        keys: Keys::None,
        flags: flags!(NO_SCRIPT | WHILE_LOADING),
        run: One(role),
        syntax: "",
        summary: "Describes this server's role and its replicas or primary.",
    },
    Command {
        name: "wait",
        arity: 3,
        keys: Keys::None,
        flags: Flags::empty(),
        run: One(wait),
        syntax: "replicas milliseconds",
        summary: "Waits until replicas have applied this connection's writes.",
    },
    Command {
        name: "replconf",
        arity: -1,
        keys: Keys::None,
        flags: LINKS.union(Flags::WHILE_LOADING),
        run: One(replconf),
        syntax: "[<option value>...]",
        summary: "A replica describes itself.",
    },
    Command {
        name: "psync",
        arity: -3,
        keys: Keys::None,
        flags: LINKS,
        run: One(psync),
        syntax: "id offset",
        summary: "A Bloomgate replica asks for the change stream.",
    },
    Command {
        name: "sync",
        arity: 1,
        keys: Keys::None,
        flags: LINKS,
        run: One(sync),
        syntax: "",
        summary: "Sends a snapshot, for redis-cli --rdb.",
    },
];

fn replicaof(ctx: &mut Context, args: Args) -> Result {
    let primary = match (Keyword::of(args.at(1)).name(), Keyword::of(args.at(2)).name()) {
        (b"NO", b"ONE") => None,
        _ => Some(
            str::from_utf8(&[args.at(1), args.at(2)].join(&b' '))
                .ok()
                .and_then(|text| Address::parse(text).ok())
                .ok_or("ERR Invalid master host or port")?,
        ),
    };
    if primary.is_some() && primary == ctx.node.role.primary() {
        ctx.reply.status("OK Already connected to specified master");
        return Ok(());
    }
    if ctx.txn.holds_stripes() {
        return Err(error("ERR the role cannot be changed in a transaction that also uses keys"));
    }
    // Sentinel promotes inside a transaction. The old primary may be alive, and must then stay fenced.
    let is_deliberate = !ctx.is_nested;
    off_worker(|| ctx.node.change_role(primary, is_deliberate))
        .map_err(|cause| format!("ERR {cause}"))?;
    ctx.gate.replica |= ctx.node.role.is_replica();
    ctx.reply.ok();
    Ok(())
}

fn role(ctx: &mut Context, _: Args) -> Result {
    let reply = &mut *ctx.reply;
    let position = ctx.node.keyspace.journal.end();
    if let Some(Address { host, port }) = ctx.node.role.primary() {
        let link = ctx.node.role.link.lock();
        reply.array(5);
        reply.bulk("slave");
        reply.bulk(host);
        reply.integer(port);
        reply.bulk(match link.state {
            LinkState::Connecting => "connect",
            LinkState::Syncing => "sync",
            LinkState::Up => "connected",
        });
        reply.integer(if link.state == LinkState::Up {
            link.redis_offset.unwrap_or(position) as i64
        } else {
            -1
        });
    } else {
        let replicas = ctx.node.replicas.connected();
        reply.array(3);
        reply.bulk("master");
        reply.integer(position);
        reply.array(replicas.len());
        replicas.into_iter().for_each(|replica| {
            reply.bulks([replica.ip, replica.port.to_string(), replica.applied.to_string()])
        });
    }
    Ok(())
}

fn wait(ctx: &mut Context, args: Args) -> Result {
    let wanted = integer(args.at(1))?.max(0) as usize;
    let millis = u64::try_from(integer(args.at(2))?).map_err(|_| "ERR timeout is negative")?;
    if ctx.gate.replica {
        return Err(error("ERR WAIT cannot be used with replica instances."));
    }
    if ctx.is_nested {
        ctx.reply.integer(ctx.node.replicas.count_at(ctx.session.last_write));
    } else {
        ctx.session.interrupt = Some(Interrupt::AwaitReplicas {
            wanted,
            timeout: (millis > 0).then(|| Duration::from_millis(millis)),
        });
    }
    Ok(())
}

fn replconf(ctx: &mut Context, args: Args) -> Result {
    let Announcement { is_bloomgate, ip, port } = &mut ctx.session.announcement;
    let mut rest = args.from(1);
    while let Some(word) = rest.take() {
        match (Keyword::of(word).name(), rest.take().ok_or(SYNTAX)?) {
            (b"LISTENING-PORT", value) => {
                *port = integer(value)?.try_into().map_err(|_| "ERR Invalid port")?
            }
            (b"IP-ADDRESS", value) => {
                *ip = Some(client::checked_name(value, "An address")?.replace([',', '='], ""))
            }
            (b"BLOOMGATE", version) if version == LINK_VERSION.as_bytes() => *is_bloomgate = true,
            (b"BLOOMGATE", _) => {
                return Err(error(
                    "BLOOMGATE the primary and the replica speak different versions of the link",
                ));
            }
            (b"CAPA" | b"RDB-ONLY", _) => {}
            _ => return Err(format!("ERR Unrecognized REPLCONF option: {}", echo(word)).into()),
        }
    }
    ctx.reply.ok();
    Ok(())
}

fn psync(ctx: &mut Context, args: Args) -> Result {
    // Redis falls back to SYNC on any other error, and would then serve a snapshot that never changes.
    if !ctx.session.announcement.is_bloomgate {
        return Err(error(
            "NOMASTERLINK Only Bloomgate can follow Bloomgate; to go back to Redis, give it a snapshot or use DUMP and RESTORE",
        ));
    }
    if ctx.gate.replica {
        return Err(error("NOMASTERLINK A replica cannot have replicas; follow its primary"));
    }
    // The offset is that of the next byte wanted, counted from 1.
    let position =
        integer(args.at(2))?.checked_sub(1).and_then(|position| position.try_into().ok());
    ctx.session.interrupt = Some(Interrupt::Replicate {
        resume: position.map(|position| (echo(args.at(1)).into(), position)),
    });
    Ok(())
}

fn sync(ctx: &mut Context, _: Args) -> Result {
    ctx.session.interrupt = Some(Interrupt::Backup);
    Ok(())
}

//! The commands that set up replication and ask about it. The links themselves are elsewhere.

use std::time::Duration;

use super::client;
use crate::config::{Address, Value};
use crate::engine::context::{Context, Keyword, integer};
use crate::engine::error::{Error, Result, SYNTAX, echo, error};
use crate::engine::session::{Announcement, Interrupt};
use crate::engine::table::{Command, Flags, Handler::One, Keys, flags};
use crate::failover::{By, Declined, Event, HandOver, Machine, Mark, Term};
use crate::node::LinkState;
use crate::resp::Args;

/// The version of what a Bloomgate primary and replica say to each other.
pub const LINK_VERSION: &str = "2";
const FAILOVER_MILLIS: u64 = 5000;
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
        name: "failover",
        arity: -1,
        keys: Keys::None,
        flags: LINKS,
        run: One(failover),
        syntax: "[TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]",
        summary: "Hands the primary's role to a replica, losing no write.",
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

fn address(host: &[u8], port: &[u8]) -> Result<Address> {
    let text = [host, port].join(&b' ');
    let address = str::from_utf8(&text).ok().and_then(|text| Address::parse(text).ok());
    address.ok_or(error("ERR Invalid master host or port"))
}

fn replicaof(ctx: &mut Context, args: Args) -> Result {
    // Sentinel gives its orders inside a transaction.
    let by = if ctx.is_nested { By::Sentinel } else { By::Operator };
    if ctx.txn.holds_stripes() {
        return Err(error("ERR the role cannot be changed in a transaction that also uses keys"));
    }
    let mut is_known = false;
    let order = match (Keyword::of(args.at(1)).name(), Keyword::of(args.at(2)).name()) {
        (b"NO", b"ONE") => {
            ctx.session.has_promoted = by == By::Sentinel;
            Event::Promote(by)
        }
        _ => {
            let primary = address(args.at(1), args.at(2))?;
            is_known = ctx.node.settings().replica_of.as_ref() == Some(&primary);
            Event::Follow(primary, by)
        }
    };
    ctx.node.tell(order).map_err(declined)?;
    ctx.reply.status(if is_known { "OK Already connected to specified master" } else { "OK" });
    Ok(())
}

/// Each Sentinel publishes one every two seconds. Its sixth and seventh fields name the primary.
pub(super) fn note_sentinels_hello(ctx: &mut Context, hello: &[u8]) {
    let mut fields = hello.split(|&byte| byte == b',').skip(5);
    let named = fields.next().zip(fields.next()).and_then(|(host, port)| address(host, port).ok());
    let is_own = |machine: &Machine| named.is_some() && machine.record().address == named;
    ctx.session.takes_us_for_primary = ctx.node.group.look(is_own) == Some(true);
}

fn declined(cause: Declined) -> Error {
    error(match cause {
        Declined::NotPrimary => "ERR FAILOVER is not valid when server is a replica.",
        Declined::NoSuchReplica => "ERR FAILOVER requires connected replicas.",
        Declined::HandingOver => "ERR FAILOVER already in progress.",
        Declined::NotHandingOver => "ERR No failover in progress.",
        Declined::Unrecorded => {
            "MISCONF The state file cannot be written. The role will change once it can."
        }
        Declined::Outdated | Declined::KeepsData => "ERR the role cannot be changed now; try again",
    })
}

fn failover(ctx: &mut Context, args: Args) -> Result {
    let mut to = None;
    let mut millis = None;
    let mut is_forced = false;
    let mut rest = args.from(1);
    while let Some(word) = rest.take() {
        match Keyword::of(word).name() {
            b"ABORT" if args.len() == 2 => {
                ctx.node.tell(Event::AbortHandOver).map_err(declined)?;
                ctx.reply.ok();
                return Ok(());
            }
            b"TO" if to.is_none() => {
                let (host, port) = rest.take().zip(rest.take()).ok_or(SYNTAX)?;
                integer(port)?;
                to = Some(address(host, port)?);
            }
            b"TIMEOUT" if millis.is_none() => match integer(rest.take().ok_or(SYNTAX)?)? {
                ..=0 => return Err(error("ERR FAILOVER timeout must be greater than 0")),
                positive => millis = Some(positive as u64),
            },
            b"FORCE" if !is_forced => is_forced = true,
            _ => return Err(SYNTAX),
        }
    }
    if is_forced && (to.is_none() || millis.is_none()) {
        return Err(error(
            "ERR FAILOVER with force option requires both a timeout and target HOST and IP.",
        ));
    }
    let is_named = to.is_some() && ctx.node.group.replicas_at(0) > 0;
    let patience = millis.unwrap_or(FAILOVER_MILLIS).saturating_mul(1000);
    match ctx.node.tell(Event::HandOver(HandOver { to, patience, is_forced })) {
        Err(Declined::NoSuchReplica) if is_named => {
            return Err(error("ERR FAILOVER target HOST and PORT is not a replica."));
        }
        outcome => outcome.map_err(declined)?,
    }
    ctx.reply.ok();
    Ok(())
}

fn role(ctx: &mut Context, _: Args) -> Result {
    let reply = &mut *ctx.reply;
    let position = ctx.node.keyspace.journal.end();
    if let Some(Address { host, port }) = ctx.node.settings().replica_of.clone() {
        let link = ctx.node.upstream.lock();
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
        let replicas = ctx.node.replicas();
        reply.array(3);
        reply.bulk("master");
        reply.integer(position);
        reply.array(replicas.len());
        for replica in replicas {
            let Address { host, port } = replica.address;
            reply.bulks([host, port.to_string(), replica.position.unwrap_or(0).to_string()]);
        }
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
        ctx.reply.integer(ctx.node.group.replicas_at(ctx.session.last_write));
    } else {
        ctx.session.interrupt = Some(Interrupt::AwaitReplicas {
            wanted,
            timeout: (millis > 0).then(|| Duration::from_millis(millis)),
        });
    }
    Ok(())
}

fn replconf(ctx: &mut Context, args: Args) -> Result {
    let Announcement { is_bloomgate, ip } = &mut ctx.session.announcement;
    let mut rest = args.from(1);
    while let Some(word) = rest.take() {
        match (Keyword::of(word).name(), rest.take().ok_or(SYNTAX)?) {
            (b"IP-ADDRESS", value) => {
                *ip = Some(client::checked_name(value, "An address")?.replace([',', '='], ""))
            }
            (b"BLOOMGATE", version) if version == LINK_VERSION.as_bytes() => *is_bloomgate = true,
            (b"BLOOMGATE", _) => {
                return Err(error(
                    "BLOOMGATE the primary and the replica speak different versions of the link; upgrade both",
                ));
            }
            (b"LINK", b"control") if *is_bloomgate => {
                // The link carries votes, so it is only for a user that may be a replica.
                if !ctx.session.table.allows_named(&ctx.session.user, "psync") {
                    return Err(error("NOPERM a server of the group needs REPLCONF and PSYNC"));
                }
                let peer = ctx.session.client.addresses.map(|(peer, _)| peer.ip().to_canonical());
                ctx.reply
                    .bulk(ip.clone().or(peer.map(|peer| peer.to_string())).unwrap_or_default());
                ctx.session.interrupt = Some(Interrupt::JoinGroup);
                return Ok(());
            }
            (b"LISTENING-PORT", value) => drop(integer(value)?),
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
    // The offset is that of the next byte wanted, counted from 1.
    let position = integer(args.at(2))?.checked_sub(1).and_then(|at| at.try_into().ok());
    let mark = Term::parse(&echo(args.at(1))).zip(position);
    let mark = mark.map(|(term, position)| Mark { term, position });
    ctx.session.interrupt = Some(Interrupt::Replicate(mark));
    Ok(())
}

fn sync(ctx: &mut Context, _: Args) -> Result {
    ctx.session.interrupt = Some(Interrupt::Backup);
    Ok(())
}

//! Publish and subscribe, which Sentinel needs. Messages stay on the server they are sent to.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::glob;
use crate::engine::context::Context;
use crate::engine::error::Result;
use crate::engine::session::Session;
use crate::engine::table::{Command, Flags, Handler::One, Keys, flags};
use crate::node::{Client, Node, Subscribers};
use crate::resp::{Args, Reply};

const LISTENS: Flags = flags!(WHILE_LOADING | WHILE_SUBSCRIBED | NO_SCRIPT | NO_MULTI);
/// About what a subscription takes besides two copies of its name.
const SUBSCRIPTION_BYTES: usize = 300;

pub const COMMANDS: &[Command] = &[
    Command {
        name: "subscribe",
        arity: -2,
        keys: Keys::None,
        flags: LISTENS,
        run: One(|ctx, args| subscribe(ctx, args, Topic::Channel)),
        syntax: "channel...",
        summary: "Listens to channels.",
    },
    Command {
        name: "unsubscribe",
        arity: -1,
        keys: Keys::None,
        flags: LISTENS,
        run: One(|ctx, args| unsubscribe(ctx, args, Topic::Channel)),
        syntax: "[channel...]",
        summary: "Stops listening to some or all channels.",
    },
    Command {
        name: "psubscribe",
        arity: -2,
        keys: Keys::None,
        flags: LISTENS,
        run: One(|ctx, args| subscribe(ctx, args, Topic::Pattern)),
        syntax: "pattern...",
        summary: "Listens to the channels that match patterns.",
    },
    Command {
        name: "punsubscribe",
        arity: -1,
        keys: Keys::None,
        flags: LISTENS,
        run: One(|ctx, args| unsubscribe(ctx, args, Topic::Pattern)),
        syntax: "[pattern...]",
        summary: "Stops listening to some or all patterns.",
    },
    Command {
        name: "publish",
        arity: 3,
        keys: Keys::None,
        flags: flags!(WHILE_LOADING),
        run: One(publish),
        syntax: "channel message",
        summary: "Sends a message to this server's listeners.",
    },
];

#[derive(Clone, Copy)]
enum Topic {
    Channel,
    Pattern,
}

impl Topic {
    fn subscribers(self, node: &Node) -> &Subscribers {
        match self {
            Self::Channel => &node.channels,
            Self::Pattern => &node.patterns,
        }
    }

    fn names(self, session: &mut Session) -> &mut BTreeSet<Vec<u8>> {
        match self {
            Self::Channel => &mut session.channels,
            Self::Pattern => &mut session.patterns,
        }
    }
}

fn confirm(ctx: &mut Context, name: Option<&[u8]>) {
    ctx.reply.push(3);
    ctx.reply.bulk(ctx.command);
    ctx.reply.bulk_or_null(name);
    ctx.reply.integer(ctx.session.subscriptions());
}

fn subscribe(ctx: &mut Context, args: Args, topic: Topic) -> Result {
    if let Topic::Pattern = topic {
        args.from(1).iter().try_for_each(|pattern| glob::checked(pattern).map(drop))?;
    }
    for name in args.from(1).iter() {
        if topic.names(ctx.session).insert(name.into()) {
            topic.subscribers(ctx.node).add(name, &ctx.session.client);
            ctx.session.subscribed_bytes += 2 * name.len() + SUBSCRIPTION_BYTES;
        }
        confirm(ctx, Some(name));
    }
    Ok(())
}

fn unsubscribe(ctx: &mut Context, args: Args, topic: Topic) -> Result {
    let names: Vec<Vec<u8>> = match args.len() {
        1 => topic.names(ctx.session).iter().cloned().collect(),
        _ => args.from(1).iter().map(Vec::from).collect(),
    };
    for name in &names {
        if topic.names(ctx.session).remove(name) {
            topic.subscribers(ctx.node).remove(name, &ctx.session.client);
            ctx.session.subscribed_bytes -= 2 * name.len() + SUBSCRIPTION_BYTES;
        }
        confirm(ctx, Some(name));
    }
    if names.is_empty() {
        confirm(ctx, None);
    }
    Ok(())
}

fn publish(ctx: &mut Context, args: Args) -> Result {
    let channel = args.at(1);
    let message = args.at(2);
    if channel == b"__sentinel__:hello" {
        super::replication::note_sentinels_hello(ctx, message);
    }
    let mut receivers = 0;
    let mut deliver = |parts: &[&[u8]], clients: &mut dyn Iterator<Item = &Arc<Client>>| {
        let mut encoded = Reply::default();
        encoded.bulks(parts);
        for client in clients {
            // A push differs from an array in its first byte only.
            encoded.buffer[0] = if client.profile.lock().resp3 { b'>' } else { b'*' };
            ctx.node.clients.deliver(client, &encoded.buffer, &ctx.session.settings);
            receivers += 1;
        }
    };
    if let Some(clients) = ctx.node.channels.0.read().get(channel) {
        deliver(&[b"message", channel, message], &mut clients.values());
    }
    for (pattern, clients) in
        ctx.node.patterns.0.read().iter().filter(|(pattern, _)| glob::matches(pattern, channel))
    {
        deliver(&[b"pmessage", pattern, channel, message], &mut clients.values());
    }
    ctx.reply.integer(receivers);
    Ok(())
}

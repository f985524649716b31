//! Saving, stopping, settings, and watching the server work.

use std::fmt::Display;

use super::glob;
use crate::config::{self, Mutability, SETTINGS, Setting, Settings};
use crate::engine::context::{Context, Keyword, integer};
use crate::engine::error::{Result, SYNTAX, echo, error, wrong_arity};
use crate::engine::session::Interrupt;
use crate::engine::table::{Command, Flags, Handler::One, Keys, flags};
use crate::failover::Event;
use crate::keyspace::off_worker;
use crate::resp::{Args, Reply};

const ADMIN: Flags = flags!(ADMIN | NO_SCRIPT);
const ANY_TIME: Flags = flags!(ADMIN | NO_SCRIPT | WHILE_LOADING);
/// The version of RedisBloom whose commands these are, as `MODULE LIST` writes it.
pub(super) const MODULE_VERSION: u32 = 80_800;

pub const COMMANDS: &[Command] = &[
    Command {
        name: "save",
        arity: 1,
        keys: Keys::None,
        flags: flags!(ADMIN | NO_SCRIPT | NO_MULTI | SLOW),
        run: One(save),
        syntax: "",
        summary: "Takes a snapshot and replies when it is done; other clients go on.",
    },
    Command {
        name: "bgsave",
        arity: -1,
        keys: Keys::None,
        flags: ADMIN,
        run: One(bgsave),
        syntax: "[SCHEDULE]",
        summary: "Takes a snapshot in the background.",
    },
    Command {
        name: "bgrewriteaof",
        arity: 1,
        keys: Keys::None,
        flags: ADMIN,
        run: One(bgrewriteaof),
        syntax: "",
        summary: "Takes a snapshot in the background, which empties the log.",
    },
    Command {
        name: "lastsave",
        arity: 1,
        keys: Keys::None,
        flags: flags!(WHILE_LOADING),
        run: One(lastsave),
        syntax: "",
        summary: "Returns the Unix time of the last snapshot.",
    },
    Command {
        name: "shutdown",
        arity: -1,
        keys: Keys::None,
        flags: ANY_TIME.union(Flags::NO_MULTI),
        run: One(shutdown),
        syntax: "[NOSAVE | SAVE] [NOW]",
        summary: "Finishes running commands, saves and stops.",
    },
    Command {
        name: "config|get",
        arity: -3,
        keys: Keys::None,
        flags: ANY_TIME,
        run: One(config_get),
        syntax: "pattern...",
        summary: "Returns settings.",
    },
    Command {
        name: "config|set",
        arity: -4,
        keys: Keys::None,
        flags: ANY_TIME.union(Flags::SECRET),
        run: One(config_set),
        syntax: "<name value>...",
        summary: "Changes settings, all or none.",
    },
    Command {
        name: "config|rewrite",
        arity: 2,
        keys: Keys::None,
        flags: ANY_TIME.union(Flags::SLOW),
        run: One(config_rewrite),
        syntax: "",
        summary: "Writes the settings and the role to the configuration file.",
    },
    Command {
        name: "config|resetstat",
        arity: 2,
        keys: Keys::None,
        flags: ANY_TIME,
        run: One(config_resetstat),
        syntax: "",
        summary: "Zeroes the counters of INFO.",
    },
    Command {
        name: "slowlog|get",
        arity: -2,
        keys: Keys::None,
        flags: ANY_TIME,
        run: One(slowlog_get),
        syntax: "[count]",
        summary: "Returns the latest slow commands.",
    },
    Command {
        name: "slowlog|len",
        arity: 2,
        keys: Keys::None,
        flags: ANY_TIME,
        run: One(slowlog_len),
        syntax: "",
        summary: "Returns the length of the slow log.",
    },
    Command {
        name: "slowlog|reset",
        arity: 2,
        keys: Keys::None,
        flags: ANY_TIME,
        run: One(slowlog_reset),
        syntax: "",
        summary: "Empties the slow log.",
    },
    Command {
        name: "latency|latest",
        arity: 2,
        keys: Keys::None,
        flags: ANY_TIME,
        run: One(latency_latest),
        syntax: "",
        summary: "Returns no events, as Redis does with its latency monitor off.",
    },
    Command {
        name: "monitor",
        arity: 1,
        keys: Keys::None,
        flags: ANY_TIME.union(Flags::NO_MULTI),
        run: One(monitor),
        syntax: "",
        summary: "Streams every command that the server runs.",
    },
    Command {
        name: "module|list",
        arity: 2,
        keys: Keys::None,
        flags: ANY_TIME,
        run: One(module_list),
        syntax: "",
        summary: "Lists the bf module, which clients look for.",
    },
];

fn save(ctx: &mut Context, _: Args) -> Result {
    ctx.node.storage.save().map_err(|cause| format!("ERR cannot save a snapshot: {cause}"))?;
    ctx.reply.ok();
    Ok(())
}

fn bgsave(ctx: &mut Context, args: Args) -> Result {
    if args.len() > 2 || args.get(1).is_some_and(|word| !word.eq_ignore_ascii_case(b"SCHEDULE")) {
        return Err(SYNTAX);
    }
    // One that is running may have been cut before this client's last write, so another follows it.
    let was_running = ctx.node.storage.request_save();
    ctx.reply.status(if was_running {
        "Background saving scheduled"
    } else {
        "Background saving started"
    });
    Ok(())
}

fn bgrewriteaof(ctx: &mut Context, _: Args) -> Result {
    let was_running = ctx.node.storage.request_save();
    ctx.reply.status(format_args!(
        "Background append only file rewriting {}",
        if was_running { "scheduled" } else { "started" }
    ));
    Ok(())
}

fn lastsave(ctx: &mut Context, _: Args) -> Result {
    ctx.reply.integer(ctx.node.storage.status.lock().saved_at);
    Ok(())
}

fn shutdown(ctx: &mut Context, args: Args) -> Result {
    let mut save = None;
    let mut now = false;
    for word in args.from(1).iter() {
        match Keyword::of(word).name() {
            name @ (b"SAVE" | b"NOSAVE") if save.is_none() => save = Some(name == b"SAVE"),
            b"NOW" => now = true,
            _ => return Err(SYNTAX),
        }
    }
    ctx.session.interrupt = Some(Interrupt::Shutdown { save, now });
    Ok(())
}

fn config_get(ctx: &mut Context, args: Args) -> Result {
    let mut settings = Settings::clone(&ctx.node.settings());
    settings.filter_seed.get_or_insert(ctx.node.storage.seed());
    let patterns: Vec<_> = args.from(2).iter().map(<[u8]>::to_ascii_lowercase).collect();
    let names =
        SETTINGS.iter().flat_map(|setting| setting.names().map(move |name| (name, setting)));
    let found: Vec<_> = names
        .filter(|(name, _)| patterns.iter().any(|pattern| glob::matches(pattern, name.as_bytes())))
        .collect();
    ctx.reply.map(found.len());
    for (name, setting) in found {
        ctx.reply.bulk(name);
        ctx.reply.bulk((setting.get)(&settings));
    }
    Ok(())
}

fn config_set(ctx: &mut Context, args: Args) -> Result {
    if !args.len().is_multiple_of(2) {
        return Err(wrong_arity("config|set"));
    }
    let failure = |name: &str, cause: &dyn Display| {
        format!("ERR CONFIG SET failed (possibly related to argument '{name}') - {cause}")
    };
    let old = &ctx.session.settings;
    let mut rest = args.from(2);
    let mut changes = Vec::new();
    let mut new = Settings::clone(old);
    while let Some((name, value)) = rest.take().zip(rest.take()) {
        let setting = Setting::named(name).ok_or_else(|| {
            format!("ERR Unknown option or number of arguments for CONFIG SET - '{}'", echo(name))
        })?;
        if setting.mutability == Mutability::Fixed {
            return Err(failure(setting.name, &"can't set immutable config").into());
        }
        let value =
            str::from_utf8(value).map_err(|_| failure(setting.name, &"argument must be UTF-8"))?;
        (setting.set)(&mut new, value)
            .map_err(|expected| failure(setting.name, &format_args!("argument {expected}")))?;
        changes.push((setting, value));
    }
    // Applied afresh, since another client may have changed other settings meanwhile.
    let change = |settings: &mut Settings| {
        changes.iter().for_each(|(setting, value)| drop((setting.set)(settings, value)));
        // Even if it is unchanged, since `ACL SETUSER` may have given other passwords since.
        if changes.iter().any(|(setting, value)| setting.name == "requirepass" && !value.is_empty())
        {
            settings.apply_password();
        }
    };
    let names_log =
        changes.iter().any(|(setting, _)| matches!(setting.name, "appendonly" | "appendfsync"));
    let keeps_log = (new.append_only, new.fsync) == (old.append_only, old.fsync);
    if !names_log || ctx.is_nested && keeps_log {
        ctx.node.change_settings(change);
    } else if ctx.is_nested || ctx.gate.loading {
        return Err(error(
            "ERR appendonly and appendfsync cannot be changed inside a transaction or while loading",
        ));
    } else {
        off_worker(|| ctx.node.change_settings_and_log(change))
            .map_err(|cause| failure("appendonly", &cause))?;
    }
    // The next command must meet a verdict that knows the new settings.
    let _ = ctx.node.tell(Event::Tick);
    ctx.reply.ok();
    Ok(())
}

fn config_rewrite(ctx: &mut Context, _: Args) -> Result {
    let path =
        ctx.node.config_file.as_ref().ok_or("ERR The server is running without a config file")?;
    config::rewrite(path, || ctx.node.settings())
        .map_err(|cause| format!("ERR Rewriting config file: {cause:#}"))?;
    ctx.reply.ok();
    Ok(())
}

fn config_resetstat(ctx: &mut Context, _: Args) -> Result {
    ctx.node.stats.reset();
    ctx.tally = Default::default();
    [&ctx.node.keyspace.expired_keys, &ctx.node.keyspace.evicted_keys]
        .iter()
        .for_each(|count| count.store(0, std::sync::atomic::Ordering::Relaxed));
    ctx.reply.ok();
    Ok(())
}

fn slowlog_get(ctx: &mut Context, args: Args) -> Result {
    let count = match args.get(2).map(integer).transpose()?.unwrap_or(10) {
        -1 => usize::MAX,
        count => count.try_into().map_err(|_| "ERR count should be greater than or equal to -1")?,
    };
    let slowlog = ctx.node.slowlog.lock();
    let reply = &mut *ctx.reply;
    reply.array(slowlog.entries.len().min(count));
    for entry in slowlog.entries.iter().take(count) {
        reply.array(6);
        [entry.id, entry.unix_seconds, entry.micros]
            .into_iter()
            .for_each(|number| reply.integer(number));
        reply.bulks(&entry.args);
        reply.bulk(&entry.address);
        reply.bulk(&entry.client_name);
    }
    Ok(())
}

fn slowlog_len(ctx: &mut Context, _: Args) -> Result {
    ctx.reply.integer(ctx.node.slowlog.lock().entries.len());
    Ok(())
}

fn slowlog_reset(ctx: &mut Context, _: Args) -> Result {
    ctx.node.slowlog.lock().entries.clear();
    ctx.reply.ok();
    Ok(())
}

fn latency_latest(ctx: &mut Context, _: Args) -> Result {
    ctx.reply.array(0);
    Ok(())
}

fn monitor(ctx: &mut Context, _: Args) -> Result {
    ctx.session.monitoring = true;
    ctx.node.monitors.set(&ctx.session.client, true);
    ctx.reply.ok();
    Ok(())
}

pub(super) fn write_modules(reply: &mut Reply) {
    reply.array(1);
    reply.map(4);
    ["name", "bf", "ver"].into_iter().for_each(|word| reply.bulk(word));
    reply.integer(MODULE_VERSION);
    ["path", "", "args"].into_iter().for_each(|word| reply.bulk(word));
    reply.array(0);
}

fn module_list(ctx: &mut Context, _: Args) -> Result {
    write_modules(ctx.reply);
    Ok(())
}

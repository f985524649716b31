//! Redis's categories of commands, and the names of its commands.

use std::collections::HashMap;
use std::sync::LazyLock;

/// Every command of Redis 8.8, after a word that says whether it is in `@fast` or `@slow`.
const REDIS_COMMANDS: &str = include_str!("redis_commands.txt");
/// The other modules that come with Redis 8: their categories, and how their commands begin.
const MODULE_CATEGORIES: [&str; 3] = ["json", "search", "timeseries"];
const MODULE_PREFIXES: [&str; 6] = ["json.", "ft.", "_ft.", "search.", "ts.", "timeseries."];

bitflags::bitflags! {
    /// In the order of `ACL CAT`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Categories: u32 {
        const KEYSPACE = 1;
        const READ = 1 << 1;
        const WRITE = 1 << 2;
        const SET = 1 << 3;
        const SORTEDSET = 1 << 4;
        const LIST = 1 << 5;
        const HASH = 1 << 6;
        const STRING = 1 << 7;
        const ARRAY = 1 << 8;
        const BITMAP = 1 << 9;
        const HYPERLOGLOG = 1 << 10;
        const GEO = 1 << 11;
        const STREAM = 1 << 12;
        const PUBSUB = 1 << 13;
        const ADMIN = 1 << 14;
        const FAST = 1 << 15;
        const SLOW = 1 << 16;
        const BLOCKING = 1 << 17;
        const DANGEROUS = 1 << 18;
        const CONNECTION = 1 << 19;
        const TRANSACTION = 1 << 20;
        const SCRIPTING = 1 << 21;
        const BLOOM = 1 << 22;
        const CUCKOO = 1 << 23;
        const CMS = 1 << 24;
        const TOPK = 1 << 25;
        const TDIGEST = 1 << 26;
    }
}

static SPEEDS: LazyLock<HashMap<&str, Categories>> = LazyLock::new(|| {
    let lines = REDIS_COMMANDS.lines().filter_map(|line| line.split_once(' '));
    lines
        .flat_map(|(speed, names)| {
            let speed = Categories::named(speed).unwrap_or(Categories::empty());
            names.split(' ').map(move |name| (name, speed))
        })
        .collect()
});

/// `name` is in lower case. A subcommand's is `parent|child`.
pub fn is_redis_command(name: &str) -> bool {
    SPEEDS.contains_key(name) || MODULE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

impl Categories {
    /// That of a module which Bloomgate lacks is empty.
    pub fn named(name: &str) -> Option<Self> {
        let is_foreign = MODULE_CATEGORIES.iter().any(|own| own.eq_ignore_ascii_case(name));
        Self::from_name(&name.to_ascii_uppercase()).or(is_foreign.then(Self::empty))
    }

    pub fn names(self) -> Vec<String> {
        self.iter_names().map(|(name, _)| name.to_ascii_lowercase()).collect()
    }

    /// A command's. `flagged` has those of `READ`, `WRITE` and `ADMIN` that its flags say.
    pub fn of_command(name: &str, family: &str, flagged: Self) -> Self {
        let first_word = name.split_once('|').map_or(name, |(parent, _)| parent);
        // First the commands that Redis files elsewhere than we do.
        let subject = match (first_word, family) {
            ("time" | "memory", _) => Self::empty(),
            ("client" | "command", _) => Self::CONNECTION,
            ("wait", _) => Self::CONNECTION | Self::BLOCKING,
            ("script", _) => Self::SCRIPTING,
            ("lastsave" | "role", _) => Self::ADMIN,
            (_, "bf" | "guard") => Self::BLOOM,
            (_, "cf") => Self::CUCKOO,
            (_, "generic") => Self::KEYSPACE,
            (_, "transactions") => Self::TRANSACTION,
            _ => Self::named(family).unwrap_or(Self::empty()),
        };
        let mut categories = subject | flagged | SPEEDS.get(name).copied().unwrap_or(Self::empty());
        if subject == Self::SCRIPTING {
            // Or `+@read` would allow `EVAL_RO`.
            categories -= Self::READ | Self::WRITE;
        }
        if categories.contains(Self::ADMIN)
            || matches!(name, "flushall" | "flushdb" | "info" | "keys" | "restore" | "swapdb")
        {
            categories |= Self::DANGEROUS;
        }
        categories
    }
}

//! The types that settings have, as text in Redis's spelling.

use std::ops::RangeInclusive;
use std::path::PathBuf;

pub trait Value: Sized {
    /// Whether it may be given as several words, which are then joined with spaces.
    const IS_LIST: bool = false;

    /// The error says what was expected.
    fn parse(text: &str) -> Result<Self, String>;

    /// For a type of which a text may give only a part.
    fn updated(&self, text: &str) -> Result<Self, String> {
        Self::parse(text)
    }

    /// For `CONFIG GET`.
    fn render(&self) -> String;

    /// For the configuration file.
    fn spell(&self) -> String {
        self.render()
    }
}

pub fn within<T: PartialOrd + std::fmt::Display>(
    value: &T,
    range: RangeInclusive<T>,
) -> Result<(), String> {
    if range.contains(value) {
        Ok(())
    } else {
        Err(format!("must be between {} and {}", range.start(), range.end()))
    }
}

macro_rules! parsed_by_std {
    ($($type:ty: $expected:literal),* $(,)?) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| concat!("must be ", $expected).into())
            }

            fn render(&self) -> String {
                self.to_string()
            }
        }
    )*};
}

parsed_by_std! {
    u8: "a whole number from 0 to 255",
    u16: "a whole number from 0 to 65535",
    u32: "a whole number from 0 to 4294967295",
    u64: "a whole number that is not negative",
    i64: "a whole number",
    f64: "a number",
    String: "text",
}

impl Value for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }

    fn render(&self) -> String {
        self.display().to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Words(pub Vec<String>);

impl Value for Words {
    const IS_LIST: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.split_whitespace().map(String::from).collect()))
    }

    fn render(&self) -> String {
        self.0.join(" ")
    }
}

/// Unset is the empty string.
impl<T: Value> Value for Option<T> {
    const IS_LIST: bool = T::IS_LIST;

    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }

    fn render(&self) -> String {
        self.as_ref().map(T::render).unwrap_or_default()
    }
}

fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    found.map(|(_, value)| *value).ok_or_else(|| format!("must be one of: {}", names()))
}

impl Value for bool {
    fn parse(text: &str) -> Result<Self, String> {
        choose(text, &[("yes", true), ("no", false)])
    }

    fn render(&self) -> String {
        if *self { "yes" } else { "no" }.into()
    }
}

macro_rules! choices {
    ($($type:ident { $($variant:ident = $name:literal),* $(,)? })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type { $($variant),* }

        impl $type {
            #[allow(dead_code, reason = "only some of these types are kept as a number")]
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                choose(text, &[$(($name, Self::$variant)),*])
            }

            fn render(&self) -> String {
                match self { $(Self::$variant => $name),* }.into()
            }
        }
    )*};
}

choices! {
    Fsync { Always = "always", EverySecond = "everysec", Never = "no" }
    ClientCertificates { Required = "yes", Optional = "optional", Ignored = "no" }
    DefaultLayout { Native = "native", Redis = "redis" }
    LogLevel { Debug = "debug", Verbose = "verbose", Notice = "notice", Warning = "warning", Nothing = "nothing" }
    EvictionPolicy {
        NoEviction = "noeviction",
        AllKeysLru = "allkeys-lru",
        AllKeysLfu = "allkeys-lfu",
        AllKeysRandom = "allkeys-random",
        VolatileLru = "volatile-lru",
        VolatileLfu = "volatile-lfu",
        VolatileRandom = "volatile-random",
        VolatileTtl = "volatile-ttl",
    }
}

/// A size such as `64mb`. As in Redis, `k` is 1,000 and `kb` is 1,024.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes(pub usize);

impl Value for Bytes {
    fn parse(text: &str) -> Result<Self, String> {
        const UNITS: [(&str, usize); 8] = [
            ("", 1),
            ("b", 1),
            ("k", 1000),
            ("kb", 1 << 10),
            ("m", 1_000_000),
            ("mb", 1 << 20),
            ("g", 1_000_000_000),
            ("gb", 1 << 30),
        ];
        let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let bytes = digits.parse::<usize>().ok().zip(choose(unit, &UNITS).ok());
        bytes
            .and_then(|(count, unit)| count.checked_mul(unit))
            .map(Self)
            .ok_or_else(|| "must be a size such as 512mb".into())
    }

    fn render(&self) -> String {
        self.0.to_string()
    }
}

/// File permissions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(pub u32);

impl Value for Mode {
    fn parse(text: &str) -> Result<Self, String> {
        u32::from_str_radix(text, 8)
            .ok()
            .filter(|mode| *mode <= 0o777)
            .map(Self)
            .ok_or_else(|| "must be an octal mode such as 700".into())
    }

    fn render(&self) -> String {
        format!("{:o}", self.0)
    }
}

/// Snapshot after `.0` seconds if there were at least `.1` changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SaveSchedule(pub Vec<(u64, u64)>);

impl Value for SaveSchedule {
    const IS_LIST: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        let numbers: Result<Vec<u64>, _> = text.split_whitespace().map(str::parse).collect();
        match numbers.as_deref().map(<[u64]>::as_chunks) {
            Ok((pairs, [])) => {
                Ok(Self(pairs.iter().map(|&[seconds, changes]| (seconds, changes)).collect()))
            }
            _ => Err("must be pairs of seconds and changes".into()),
        }
    }

    fn render(&self) -> String {
        self.0
            .iter()
            .map(|(seconds, changes)| format!("{seconds} {changes}"))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

/// A host and a port.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn is_loopback(&self) -> bool {
        self.host == "localhost"
            || self.host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.host.escape_debug(), self.port)
    }
}

impl Value for Address {
    const IS_LIST: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            [host, port] if host.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(Self { host: host.into(), port: u16::parse(port)? })
            }
            _ => Err("must be a host and a port".into()),
        }
    }

    fn render(&self) -> String {
        format!("{} {}", self.host, self.port)
    }
}

/// How many replicas must be in sync for a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequiredReplicas {
    /// As many as the group's witnesses need.
    Auto,
    Exactly(u32),
}

impl Value for RequiredReplicas {
    fn parse(text: &str) -> Result<Self, String> {
        choose(text, &[("auto", Self::Auto)])
            .or(text.parse().map(Self::Exactly))
            .map_err(|_| "must be auto or a whole number".into())
    }

    fn render(&self) -> String {
        match self {
            Self::Auto => "auto".into(),
            Self::Exactly(count) => count.to_string(),
        }
    }
}

/// The most output that may wait for one client, by class. Redis's soft limits are read and ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputLimits {
    pub normal: usize,
    pub replica: usize,
    pub pubsub: usize,
}

impl OutputLimits {
    fn classes(&mut self) -> [&mut usize; 3] {
        [&mut self.normal, &mut self.replica, &mut self.pubsub]
    }
}

impl Value for OutputLimits {
    const IS_LIST: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        Self { normal: 0, replica: 0, pubsub: 0 }.updated(text)
    }

    fn updated(&self, text: &str) -> Result<Self, String> {
        let mut limits = *self;
        let words = text.split_whitespace().collect::<Vec<_>>();
        let (classes, []) = words.as_chunks() else {
            return Err("must be groups of a class, a hard limit, a soft limit and seconds".into());
        };
        for &[class, hard, _, _] in classes {
            let class =
                choose(class, &[("normal", 0), ("replica", 1), ("slave", 1), ("pubsub", 2)])?;
            *limits.classes()[class] = match Bytes::parse(hard)?.0 {
                // Redis's 0 is no limit, and a client must cost bounded memory.
                0 => *super::Settings::default().output_limits.classes()[class],
                bytes => bytes,
            };
        }
        Ok(limits)
    }

    fn render(&self) -> String {
        format!("normal {} 0 0 slave {} 0 0 pubsub {} 0 0", self.normal, self.replica, self.pubsub)
    }
}

//! Settings under Redis's names, from a `redis.conf`-style file, flags and `CONFIG SET`.

mod file;
mod memory;
mod risks;
mod table;
pub mod tls;
mod users;
mod values;

pub use file::{ConfigFile, Rename, rewrite};
pub use memory::{AddressSpace, available_memory};
pub use table::{SETTINGS, Settings};
pub use users::save_users;
pub use values::{
    Address, Bytes, ClientCertificates, DefaultLayout, EvictionPolicy, Fsync, LogLevel,
    RequiredReplicas, Value,
};

/// One row of the table.
pub struct Setting {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub help: &'static str,
    pub default: &'static str,
    pub mutability: Mutability,
    /// Whether its value may be given as several words.
    pub is_list: bool,
    pub get: fn(&Settings) -> String,
    /// As `get`, but a share of the machine stays a share.
    spell: fn(&Settings) -> String,
    /// The error says what was expected and never repeats the value, which may be a password.
    pub set: fn(&mut Settings, &str) -> Result<(), String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mutability {
    /// Only at start-up. Every path is, so that no client can make the server write elsewhere.
    Fixed,
    /// Also through `CONFIG SET`.
    Live,
}

impl Setting {
    pub fn named(name: &[u8]) -> Option<&'static Self> {
        SETTINGS
            .iter()
            .find(|setting| setting.names().any(|own| own.as_bytes().eq_ignore_ascii_case(name)))
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }
}

impl LogLevel {
    pub fn filter(self) -> log::LevelFilter {
        match self {
            Self::Debug | Self::Verbose => log::LevelFilter::Debug,
            Self::Notice => log::LevelFilter::Info,
            Self::Warning => log::LevelFilter::Warn,
            Self::Nothing => log::LevelFilter::Off,
        }
    }
}

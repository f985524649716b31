//! The settings that decide what a filter is when a Redis primary's command does not say.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use redis_protocol::resp2::types::Resp2Frame;

use crate::config::{SETTINGS, Setting, Settings};
use crate::resp::client::Frame;

const NAMES: [&str; 7] = [
    "bf-error-rate",
    "bf-initial-size",
    "bf-expansion-factor",
    "cf-initial-size",
    "cf-bucket-size",
    "cf-max-iterations",
    "cf-expansion-factor",
];

/// Redis 6 takes only one pattern.
pub const QUESTION: [&str; 3] = ["CONFIG", "GET", "?f-*"];

/// Values by the setting's name.
pub type Defaults = BTreeMap<&'static str, String>;

fn settings() -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().filter(|setting| NAMES.contains(&setting.name))
}

pub fn of(values: &Settings) -> Defaults {
    settings().map(|setting| (setting.name, (setting.get)(values))).collect()
}

/// Those in an answer to [`QUESTION`]. RedisBloom 2 shows none.
pub fn shown_in(answer: &Frame) -> Defaults {
    let Frame::Array(words) = answer else { return Defaults::new() };
    let read = |[name, value]: &[Frame; 2]| {
        let name = NAMES.into_iter().find(|&known| name.as_str() == Some(known))?;
        Some((name, value.as_str()?.into()))
    };
    words.as_chunks().0.iter().filter_map(read).collect()
}

pub fn apply(defaults: &Defaults, values: &mut Settings) -> Result<()> {
    for setting in settings() {
        if let Some(value) = defaults.get(setting.name) {
            (setting.set)(values, value)
                .map_err(|expected| anyhow!("the primary's {} {expected}", setting.name))?;
        }
    }
    Ok(())
}

pub fn advice() -> String {
    format!(
        "set {} here to its values, and then primary-has-same-defaults to yes",
        NAMES.join(", ")
    )
}

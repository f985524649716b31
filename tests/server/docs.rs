//! The lists of commands and settings in the docs are made from the tables. When one is out of
//! date, the test leaves the right file under `target/tmp`.

use std::fmt::Write;

use bloomgate::internals::commands::TABLE;
use bloomgate::internals::config::{Mutability, SETTINGS};

use crate::support::repository_path;

/// The file must end with `table`.
fn assert_ends_with(file: &str, table: &str) {
    let text = std::fs::read_to_string(repository_path(file)).unwrap();
    let current = text.split(table.lines().next().unwrap()).next().unwrap().to_string() + table;
    let proposal = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(file.replace('/', "-"));
    std::fs::write(&proposal, &current).unwrap();
    assert!(text == current, "{file} is out of date: copy {} over it", proposal.display());
}

#[test]
fn redis_compat_lists_every_command() {
    let mut table = "| Command | What it does |\n|---|---|\n".to_string();
    TABLE.rows.iter().for_each(|row| {
        writeln!(table, "| `{}` | {} |", row.usage().replace('|', "\\|"), row.summary).unwrap()
    });
    assert_ends_with("redis-compat.md", &table);
}

#[test]
fn the_settings_page_lists_every_setting() {
    let mut table = "| Setting | Default | Live | Meaning |\n|---|---|---|---|\n".to_string();
    for setting in SETTINGS {
        let default = if setting.default.is_empty() {
            String::new()
        } else {
            format!("`{}`", setting.default)
        };
        let live = if setting.mutability == Mutability::Live { "yes" } else { "" };
        writeln!(table, "| `{}` | {default} | {live} | {} |", setting.name, setting.help).unwrap();
    }
    assert_ends_with("docs/settings.md", &table);
}

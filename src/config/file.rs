//! Reads and rewrites a `redis.conf`-style file.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;

use super::users::{self, UserLine};
use super::{SETTINGS, Setting, Settings, Value};
use crate::resp::{quote, split_words};

/// Redis's settings that mean nothing here, one a line.
const IGNORED: &str = include_str!("ignored.txt");
/// The lines that are neither a setting nor ignored.
const DIRECTIVES: [&str; 4] = ["include", "loadmodule", "rename-command", "user"];
/// RedisBloom's older names for the settings that it takes as arguments.
const MODULE_ARGUMENTS: [(&str, &str); 3] = [
    ("initial_size", "bf-initial-size"),
    ("error_rate", "bf-error-rate"),
    ("cf_max_expansions", "cf-max-expansions"),
];
/// Each of its lines adds to the earlier ones.
const CUMULATIVE: &str = "save";
const MAX_INCLUDE_DEPTH: usize = 16;

/// A `rename-command` line, in lower case. An empty `to` turns the command off.
pub struct Rename {
    pub from: String,
    pub to: String,
}

/// What a file, and the flags after it, say.
#[derive(Default)]
pub struct ConfigFile {
    pub settings: Settings,
    /// Redis's settings in it that mean nothing here.
    pub ignored: BTreeSet<String>,
    pub renames: Vec<Rename>,
    pub wants_daemon: bool,
    seen: BTreeSet<&'static str>,
}

/// Bytes, since a comment may be in any encoding.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end)
}

/// The setting's name in lower case and the words after it, unless the line is blank or a comment.
fn parse_line(line: &[u8]) -> Result<Option<(String, Vec<String>)>> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    if line.is_empty() || line.starts_with(b"#") {
        return Ok(None);
    }
    let words = split_words(line).context("the quotes do not balance")?.into_iter();
    let words: Vec<_> =
        words.map(String::from_utf8).collect::<Result<_, _>>().ok().context("it is not UTF-8")?;
    let [name, values @ ..] = &words[..] else { return Ok(None) };
    Ok(Some((name.to_lowercase(), values.into())))
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self> {
        let mut file = Self::default();
        file.include(path, 0)?;
        Ok(file)
    }

    /// Whether a line may begin with this name, which is in lower case.
    pub fn knows(name: &str) -> bool {
        Setting::named(name.as_bytes()).is_some()
            || DIRECTIVES.into_iter().chain(IGNORED.lines()).any(|known| known == name)
    }

    /// Takes a flag as one more line.
    pub fn take_flag(&mut self, name: String, words: Vec<String>) -> Result<()> {
        // Each error begins with the line's name.
        self.take(name, words, 0).map_err(|error| anyhow!("--{error:#}"))
    }

    fn include(&mut self, path: &Path, depth: usize) -> Result<()> {
        let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        for (number, line) in (1..).zip(lines(&text)) {
            self.take_line(line, depth)
                .with_context(|| format!("{}, line {number}", path.display()))?;
        }
        Ok(())
    }

    fn take_line(&mut self, line: &[u8], depth: usize) -> Result<()> {
        parse_line(line)?.map_or(Ok(()), |(name, words)| self.take(name, words, depth))
    }

    fn take(&mut self, name: String, words: Vec<String>, depth: usize) -> Result<()> {
        ensure!(!words.is_empty(), "{name} needs a value; write \"\" for an empty one");
        let mut value = words.join(" ");
        match Setting::named(name.as_bytes()) {
            Some(setting) if words.len() > 1 && !setting.is_list => {
                bail!(
                    "{name} takes one word; quote a value with spaces, and give a comment its own line"
                )
            }
            Some(setting) => {
                if !self.seen.insert(setting.name)
                    && setting.name == CUMULATIVE
                    && !value.is_empty()
                {
                    value = format!("{} {value}", (setting.get)(&self.settings));
                }
                if let Err(expected) = (setting.set)(&mut self.settings, &value) {
                    bail!("{name} {expected}");
                }
            }
            None if name == "include" && depth == MAX_INCLUDE_DEPTH => {
                bail!("the files include each other")
            }
            None if name == "include" => {
                self.include(Path::new(&value), depth + 1).context(name)?
            }
            None if name == "user" => self.settings.user_lines.push(UserLine {
                name: words[0].clone(),
                rules: words[1..].into(),
                is_included: depth > 0,
            }),
            None if name == "rename-command" => {
                let [from, to] = &words[..] else {
                    bail!("{name} takes a command and its new name, or \"\" to turn it off")
                };
                let from = from.to_ascii_lowercase();
                self.renames.push(Rename { from, to: to.to_ascii_lowercase() });
            }
            None if name == "loadmodule" => self.take_module(&words).context(name)?,
            None if name == "daemonize" => {
                self.wants_daemon =
                    bool::parse(&value).map_err(|expected| anyhow!("{name} {expected}"))?;
                self.ignored.insert(name);
            }
            None if IGNORED.lines().any(|known| known == name) => drop(self.ignored.insert(name)),
            None => bail!("there is no setting called {}", quote(name.as_bytes())),
        }
        Ok(())
    }

    /// RedisBloom's arguments are settings. As in Redis, a setting's own line wins over them.
    fn take_module(&mut self, words: &[String]) -> Result<()> {
        let arguments = &words[1..];
        let is_bloom = words[0].to_lowercase().contains("bloom")
            || arguments.first().is_some_and(|first| module_setting(first).is_some());
        if !is_bloom {
            self.ignored.insert("loadmodule".into());
            return Ok(());
        }
        for pair in arguments.chunks(2) {
            let name = &pair[0];
            let setting = module_setting(name).with_context(|| {
                format!("RedisBloom has no argument called {}", quote(name.as_bytes()))
            })?;
            let value = pair.get(1).with_context(|| format!("{name} needs a value"))?;
            if !self.seen.contains(setting.name) {
                (setting.set)(&mut self.settings, value)
                    .map_err(|expected| anyhow!("{name} {expected}"))?;
            }
        }
        Ok(())
    }
}

fn module_setting(argument: &str) -> Option<&'static Setting> {
    let renamed = MODULE_ARGUMENTS.iter().find(|(old, _)| old.eq_ignore_ascii_case(argument));
    Setting::named(renamed.map_or(argument, |(_, name)| name).as_bytes())
        .filter(|setting| setting.name.starts_with("bf-") || setting.name.starts_with("cf-"))
}

/// Makes the file say what `settings` are, keeping its comments and the lines that still hold.
pub fn rewrite(path: &Path, settings: impl FnOnce() -> Arc<Settings>) -> Result<()> {
    // Of two rewrites at once, the one that ends last must have read the settings last.
    static REWRITING: Mutex<()> = Mutex::new(());
    let _one_at_a_time = REWRITING.lock();
    let settings = &*settings();
    let stated = ConfigFile::read(path)?.settings;
    let changed: Vec<_> = SETTINGS
        .iter()
        .filter(|setting| (setting.spell)(&stated) != (setting.spell)(settings))
        .collect();
    let mut text = Vec::new();
    for line in lines(&fs::read(path)?) {
        let name = parse_line(line)?.map(|(name, _)| name).unwrap_or_default();
        if name != "user" && !changed.iter().any(|setting| setting.names().any(|own| own == name)) {
            text.extend([line, b"\n"].concat());
        }
    }
    for setting in changed {
        if setting.name == CUMULATIVE {
            writeln!(text, "{} \"\"", setting.name)?;
        }
        writeln!(text, "{} {}", setting.name, quote((setting.spell)(settings).as_bytes()))?;
    }
    text.extend(users::rewritten_lines(settings, &stated.user_lines).bytes());
    replace(path, &text)
}

/// All at once, keeping the file's permissions.
pub(super) fn replace(path: &Path, text: &[u8]) -> Result<()> {
    let mut file =
        tempfile::NamedTempFile::new_in(path.parent().context("the file has no directory")?)?;
    file.as_file().set_permissions(fs::metadata(path)?.permissions())?;
    file.write_all(text)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(fs::File::open(path.with_file_name("."))?.sync_all()?)
}

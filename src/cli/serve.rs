//! `bloomgate serve`: a flag for each row of the settings table.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use crate::config::{ConfigFile, SETTINGS, Setting, Settings};

const FILE: &str = "CONFIG_FILE";

pub struct Arguments {
    file: Option<PathBuf>,
    flags: Vec<(&'static Setting, String)>,
}

impl clap::FromArgMatches for Arguments {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let value =
            |name| Some(matches.get_many::<String>(name)?.cloned().collect::<Vec<_>>().join(" "));
        let flags =
            SETTINGS.iter().filter_map(|setting| Some((setting, value(setting.name)?))).collect();
        Ok(Self { file: matches.get_one(FILE).cloned(), flags })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|arguments| *self = arguments)
    }
}

impl clap::Args for Arguments {
    fn augment_args(command: Command) -> Command {
        let flag = |setting: &'static Setting| {
            let default = match setting.default {
                "" => String::new(),
                words if setting.is_list => format!(" [default: '{words}']"),
                word => format!(" [default: {word}]"),
            };
            let flag = Arg::new(setting.name)
                .long(setting.name)
                .aliases(setting.aliases)
                .help(format!("{}{default}", setting.help));
            let flag =
                if setting.is_list { flag.num_args(1..) } else { flag.allow_hyphen_values(true) };
            flag.value_name("VALUE").action(ArgAction::Set).help_heading("Settings")
        };
        let file = Arg::new(FILE)
            .value_parser(value_parser!(PathBuf))
            .help("A file in the style of redis.conf; the flags after it override it");
        command.args_override_self(true).arg(file).args(SETTINGS.iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    let resolve = |path: PathBuf| {
        path.canonicalize().with_context(|| format!("cannot read {}", path.display()))
    };
    let path = arguments.file.map(resolve).transpose()?;
    let ConfigFile { mut settings, ignored, .. } =
        path.as_deref().map(ConfigFile::read).transpose()?.unwrap_or_default();
    for (setting, value) in arguments.flags {
        (setting.set)(&mut settings, &value)
            .map_err(|expected| anyhow!("--{} {expected}", setting.name))?;
    }
    start_logging(&settings)?;
    if !ignored.is_empty() {
        log::warn!(
            "these settings of Redis's mean nothing to Bloomgate and are ignored: {}",
            Vec::from_iter(ignored).join(", ")
        );
    }
    let logs_to_file = settings.log_file.is_some();
    crate::server::run(settings, path).inspect_err(|error| {
        if logs_to_file {
            log::error!("{error:#}");
        }
    })
}

fn start_logging(settings: &Settings) -> Result<()> {
    let mut logger = env_logger::Builder::new();
    logger.filter_module("bloomgate", log::LevelFilter::Debug);
    logger.format(|out, record| {
        writeln!(out, "{} {:<5} {}", out.timestamp_millis(), record.level(), record.args())
    });
    if let Some(path) = &settings.log_file {
        let file = std::fs::File::options().create(true).append(true).mode(0o600).open(path);
        logger.target(env_logger::Target::Pipe(Box::new(
            file.with_context(|| format!("cannot open the logfile {}", path.display()))?,
        )));
    }
    logger.try_init()?;
    log::set_max_level(settings.log_level.filter());
    Ok(())
}

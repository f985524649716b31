//! `bloomgate serve`: a flag for each row of the settings table.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Arg, ArgMatches, Command, value_parser};

use super::flags::Flag;
use crate::config::{ConfigFile, SETTINGS, Setting, Settings};

const FILE: &str = "CONFIG_FILE";

/// Clap has the settings only for its help and its suggestions: `flags` reads them.
pub struct Arguments {
    file: Option<PathBuf>,
}

impl clap::FromArgMatches for Arguments {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self { file: matches.get_one(FILE).cloned() })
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
            Arg::new(setting.name)
                .long(setting.name)
                .help(format!("{}{default}", setting.help))
                .num_args(1..=if setting.is_list { usize::MAX } else { 1 })
                .value_name("VALUE")
                .help_heading("Settings")
        };
        let file = Arg::new(FILE)
            .value_parser(value_parser!(PathBuf))
            .help("A file in the style of redis.conf; each flag acts as one more line of it");
        command.arg(file).args(SETTINGS.iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

pub fn run(arguments: Arguments, flags: Vec<Flag>) -> Result<()> {
    let resolve = |path: PathBuf| {
        path.canonicalize().with_context(|| format!("cannot read {}", path.display()))
    };
    let path = arguments.file.map(resolve).transpose()?;
    let mut config = path.as_deref().map(ConfigFile::read).transpose()?.unwrap_or_default();
    flags.into_iter().try_for_each(|flag| config.take_flag(flag.name, flag.words))?;
    ensure!(
        !config.wants_daemon,
        "daemonize yes is not supported; remove it, and run Bloomgate as a service \
         (see examples/bloomgate.service) or as `nohup bloomgate ... &`"
    );
    let ConfigFile { settings, ignored, renames, .. } = config;
    crate::server::survive_file_size_limit()?;
    start_logging(&settings)?;
    if !ignored.is_empty() {
        log::warn!(
            "these settings of Redis's mean nothing to Bloomgate and are ignored: {}",
            Vec::from_iter(ignored).join(", ")
        );
    }
    settings.risks().iter().for_each(|risk| log::warn!("{risk}"));
    crate::commands::rename(renames)?;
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

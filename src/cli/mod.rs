//! The command line.

mod check;
mod flags;
mod load;
mod numbers;
mod serve;
mod size;

use std::env::args_os;
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};

/// A Redis-compatible server for Bloom filters and their relatives that never answers a false "absent".
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Arguments,
}

const EXAMPLES: &str = "Examples:
  bloomgate                                     serve on 127.0.0.1:6379, with the data in this directory
  bloomgate bloomgate.conf --port 7000          take settings from a file, and override one
  bloomgate load users --column id users.csv    fill a guard on a running server
  bloomgate size --items 10M --error 1%         see what a filter will take";

#[derive(Subcommand)]
enum Command {
    /// Run the server (the default)
    Serve(serve::Arguments),
    /// Fill or rebuild a filter on a running server, from a file, PostgreSQL or a command
    Load(Box<load::Arguments>),
    /// Show what filters of each kind take for a number of items, or hold in an amount of memory
    Size(size::Arguments),
    /// Verify and summarise a data directory without changing it
    Check(check::Arguments),
}

/// A reader that stops early, as `head` does, is no failure.
fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Runs the program with the process's arguments.
pub fn run() -> ExitCode {
    let is_tool = |word: OsString| {
        word.to_str().is_some_and(|word| word != "serve" && Command::has_subcommand(word))
    };
    let (flags, arguments) = if args_os().nth(1).is_some_and(is_tool) {
        (Vec::new(), args_os().collect())
    } else {
        flags::split(args_os())
    };
    let cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(error)
            if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) =>
        {
            error.exit()
        }
        Err(error) => {
            let text = error.to_string();
            let lines = text
                .lines()
                .map(str::trim)
                .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
            eprintln!(
                "bloomgate: {}",
                lines
                    .filter(|line| !line.is_empty())
                    .collect::<Vec<_>>()
                    .join(" ")
                    .trim_start_matches("error: ")
            );
            return ExitCode::from(2);
        }
    };
    let is_server = matches!(cli.command, None | Some(Command::Serve(_)));
    if let Some(flag) = flags.first().filter(|_| !is_server) {
        eprintln!("bloomgate: --{} is the server's, and cannot come before a command", flag.name);
        return ExitCode::from(2);
    }
    let outcome = match cli.command.unwrap_or(Command::Serve(cli.serve)) {
        Command::Serve(arguments) => serve::run(arguments, flags),
        Command::Load(arguments) => load::run(*arguments),
        Command::Size(arguments) => size::run(arguments),
        Command::Check(arguments) => check::run(arguments),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("bloomgate: {error:#}");
            ExitCode::FAILURE
        }
    }
}

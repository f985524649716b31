//! The loader's flags.

use std::path::PathBuf;
use std::time::Duration;

use encoding_rs::Encoding;

use crate::cli::numbers;

const EXAMPLES: &str = "Examples:
  bloomgate load users --postgres postgres://app@localhost/shop --query 'SELECT id FROM users'
  bloomgate load users --exec 'sqlite3 shop.db \"SELECT id FROM users\"'
  bloomgate load users --column email --replace users.csv.gz
  bloomgate load leaked --error 0.1% passwords.txt";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The filter's key
    pub(super) filter: String,
    /// One item a line, or a table with --column; gzip too [default: standard input]
    #[arg(conflicts_with_all = ["postgres", "exec"])]
    pub(super) file: Option<PathBuf>,

    /// The false-positive rate, such as 0.01 or 1% [default: the filter's, or else the server's]
    #[arg(long, value_name = "RATE", value_parser = numbers::rate)]
    pub(super) error: Option<f64>,
    /// The items to make room for, such as 10M [default: the source's, and a quarter more]
    #[arg(long, value_name = "ITEMS", value_parser = numbers::count)]
    pub(super) capacity: Option<u64>,
    /// Let a file replace a filter that holds items
    #[arg(long)]
    pub(super) replace: bool,
    /// Add to the filter as it is, leaving its size and readiness alone
    #[arg(long, conflicts_with_all = ["replace", "error", "capacity", "force"])]
    pub(super) append: bool,
    /// Accept a source with under half of the filter's items
    #[arg(long)]
    pub(super) force: bool,

    /// The server, as redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]
    #[arg(long, env = "BLOOMGATE_URL", hide_env_values = true, help_heading = "Server")]
    #[arg(default_value = "redis://127.0.0.1:6379")]
    pub(super) url: String,
    /// The authorities to trust for rediss:// [default: the system's]
    #[arg(long, value_name = "FILE", help_heading = "Server")]
    pub(super) cacert: Option<PathBuf>,
    /// A client certificate for rediss://
    #[arg(long, value_name = "FILE", requires = "key", help_heading = "Server")]
    pub(super) cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, value_name = "FILE", requires = "cert", help_heading = "Server")]
    pub(super) key: Option<PathBuf>,

    /// Read from a PostgreSQL primary
    #[arg(long, value_name = "URL", requires = "query", help_heading = "Databases")]
    #[arg(conflicts_with_all = ["exec", "Format"])]
    pub(super) postgres: Option<String>,
    /// A query for --postgres that returns one column
    #[arg(long, value_name = "SQL", requires = "postgres", help_heading = "Databases")]
    #[arg(conflicts_with_all = ["file", "exec"])]
    pub(super) query: Option<String>,
    /// How long --postgres waits for open transactions before it gives up
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = seconds)]
    #[arg(requires = "postgres", conflicts_with_all = ["file", "exec"], help_heading = "Databases")]
    pub(super) wait: Duration,
    /// Read the output of a shell command, and commit only if it exits with 0
    #[arg(long, value_name = "COMMAND", help_heading = "Databases")]
    pub(super) exec: Option<String>,
    /// How long --exec lets open transactions finish before it starts the command
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    #[arg(requires = "exec", conflicts_with_all = ["file", "postgres"], help_heading = "Databases")]
    pub(super) settle: Duration,

    #[command(flatten, next_help_heading = "Text")]
    pub(super) format: Format,
}

/// How to find the items in a file, in standard input or in a command's output.
#[derive(clap::Args, Clone)]
pub struct Format {
    /// Take this column of a CSV or TSV table
    #[arg(long, value_name = "NAME")]
    pub column: Option<String>,
    /// The table's separator, a character or "tab" [default: found from the header]
    #[arg(long, value_name = "CHARACTER", requires = "column", value_parser = separator)]
    pub separator: Option<u8>,
    /// The line of the table's header [default: the first that names the column]
    #[arg(long, value_name = "NUMBER", requires = "column")]
    pub header_line: Option<u64>,
    /// Quotation marks in the table are ordinary characters
    #[arg(long, requires = "column")]
    pub no_quotes: bool,
    /// Take whole lines, even from a file named .csv or .tsv
    #[arg(long, conflicts_with = "column")]
    pub lines: bool,
    /// The text's encoding, such as windows-1252; items are sent as UTF-8 [default: UTF-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
    /// Send the bytes as they are, whatever their encoding
    #[arg(long, conflicts_with = "encoding")]
    pub raw: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    seconds.ok_or("expected a number of seconds")
}

fn separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("expected one ASCII character, or \"tab\""),
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected a name such as windows-1252, latin1, shift_jis or utf-16le")
}

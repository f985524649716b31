//! `bloomgate size`: what filters will take, from the code that sizes them in the server.

use anyhow::{Result, bail};
use clap::ArgGroup;
use indicatif::{HumanBytes, HumanCount};

use super::numbers;
use crate::config::{Bytes, Value};
use crate::filter::{
    BloomParams, Blueprint, FilterError, FilterKind, Forecast, textbook_bits_per_item,
};

const DEFAULT_RATE: f64 = 0.01;
const OVERLOADS: [u64; 2] = [2, 10];

const EXAMPLES: &str = "Examples:
  bloomgate size --items 10M --error 1%       the memory that this takes
  bloomgate size --memory 64mb --error 0.1%   the items that fit
  bloomgate size --memory 64mb --items 10M    the lowest error rate that fits";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group(ArgGroup::new("given").args(["items", "memory"]).required(true).multiple(true)))]
pub struct Arguments {
    /// Distinct items to hold: 10M, 10_000_000, 10,000,000 or 1e7
    #[arg(long, value_name = "COUNT", value_parser = numbers::count, allow_negative_numbers = true)]
    items: Option<u64>,
    /// The highest false-positive rate to accept: 0.01, 1% or 1e-6 [default: 1%]
    #[arg(long, value_name = "RATE", value_parser = numbers::rate, allow_negative_numbers = true)]
    error: Option<f64>,
    /// Memory to spend, such as 64mb or 1.5gb; solves for the items, or with --items for the rate
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    memory: Option<usize>,
}

/// The units of the server's settings, and also fractions and `MiB`, which the report prints.
fn memory(text: &str) -> Result<usize, String> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = text[number.len()..].to_ascii_lowercase().replace("ib", "b");
    let Bytes(unit) =
        Bytes::parse(&format!("1{unit}")).map_err(|_| "the unit must be kb, mb or gb")?;
    let amount = match number.trim().parse::<f64>() {
        Ok(amount) if amount.is_finite() && amount > 0.0 => amount,
        _ => numbers::count(number).map_err(|_| "write it like 64mb or 1.5gb")? as f64,
    };
    Ok((amount * unit as f64) as usize)
}

/// A row of the report.
#[derive(Clone, Copy)]
enum Design {
    Textbook,
    NonScaling,
    Growing(FilterKind),
}

const BLOOM: Design = Design::Growing(FilterKind::Bloom);
const DESIGNS: [Design; 6] = [
    Design::Textbook,
    BLOOM,
    Design::NonScaling,
    Design::Growing(FilterKind::Counting),
    Design::Growing(FilterKind::Window),
    Design::Growing(FilterKind::Cuckoo),
];

/// What a filter is reserved with.
#[derive(Clone, Copy)]
struct Reservation {
    capacity: u64,
    rate: f64,
}

impl Design {
    fn name(self) -> &'static str {
        match self {
            Self::Textbook => "textbook",
            Self::NonScaling => "nonscaling",
            Self::Growing(kind) => kind.name(),
        }
    }

    /// With `load` times its capacity in it.
    fn forecast(self, reservation: Reservation, load: u64) -> Result<Forecast, FilterError> {
        let Reservation { capacity, rate } = reservation;
        let items = capacity.saturating_mul(load);
        match self {
            Self::Textbook => Ok(Forecast::textbook(capacity, rate, items)),
            Self::NonScaling => Blueprint::bloom(BloomParams {
                scaling: false,
                ..BloomParams::new(capacity, rate)
            })?
            .forecast(items),
            Self::Growing(kind) => Blueprint::of_kind(kind, capacity, rate)?.forecast(items),
        }
    }

    /// The most demanding of `steps` reservations that fits in `bytes`.
    fn best_within(
        self,
        bytes: usize,
        steps: u64,
        at_step: impl Fn(u64) -> Reservation,
    ) -> Option<Reservation> {
        let fits = |step| self.forecast(at_step(step), 1).is_ok_and(|full| full.bytes <= bytes);
        let mut fitting = fits(0).then_some(0u64)?;
        let mut too_large = steps;
        while too_large - fitting > 1 {
            let middle = fitting.midpoint(too_large);
            if fits(middle) { fitting = middle } else { too_large = middle }
        }
        Some(at_step(fitting))
    }

    fn most_items(self, bytes: usize, rate: f64) -> Option<Reservation> {
        self.best_within(bytes, u64::MAX, |step| Reservation { capacity: step + 1, rate })
    }

    /// Among the rates of two digits from 25% down, so that the answer can be typed as printed.
    fn lowest_rate(self, bytes: usize, capacity: u64) -> Option<Reservation> {
        let rates: Vec<f64> = (2..=31)
            .flat_map(|places| (10..100).rev().map(move |digits| format!("{digits}e-{places}")))
            .filter_map(|text| text.parse().ok().filter(|&rate| rate <= 0.25))
            .collect();
        let at_step = |step| Reservation { capacity, rate: rates[step as usize] };
        self.best_within(bytes, rates.len() as u64, at_step)
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    let rate = arguments.error.unwrap_or(DEFAULT_RATE);
    let (title, reservations) = match (arguments.items, arguments.memory) {
        (Some(_), Some(_)) if arguments.error.is_some() => {
            bail!("give two of --items, --error and --memory; the third is the answer")
        }
        (Some(capacity), Some(bytes)) => (
            format!("The lowest error rate for {} items in {}", HumanCount(capacity), size(bytes)),
            DESIGNS.map(|design| design.lowest_rate(bytes, capacity)),
        ),
        (None, Some(bytes)) => {
            Blueprint::of_kind(FilterKind::Bloom, 1, rate)?;
            (
                format!("The most items in {} at an error rate of {}", size(bytes), percent(rate)),
                DESIGNS.map(|design| design.most_items(bytes, rate)),
            )
        }
        (Some(capacity), None) => {
            let reservation = Reservation { capacity, rate };
            if let Err(error) = BLOOM.forecast(reservation, 1) {
                bail!("there can be no such filter: {}", cause(error));
            }
            (
                format!("{} items at an error rate of {}", HumanCount(capacity), percent(rate)),
                DESIGNS.map(|_| Some(reservation)),
            )
        }
        (None, None) => bail!("give --items or --memory"),
    };
    let [Some(textbook), ours @ ..] = reservations else { bail!(NOTHING_FITS) };
    if ours.iter().all(Option::is_none) {
        bail!(NOTHING_FITS);
    }
    let rows: Vec<_> = DESIGNS.into_iter().zip(reservations).collect();
    let report = format!(
        "{title}\n{}\n\n{}\n{}\n{LEGEND}",
        textbook_figures(textbook),
        at_capacity(&rows),
        overloaded(&rows)
    );
    super::print(&report)
}

const NOTHING_FITS: &str =
    "no such filter fits in that memory; give it more, with a unit as in 64mb";

const LEGEND: &str = "\
textbook    the formula alone: one array that never grows
bloom       BF.RESERVE key error items; grows, and stays under its error rate
nonscaling  the same with NONSCALING; smaller, but refuses items once full
counting    the same with COUNTING; can delete
window      the same with WINDOW seconds; forgets, and the items are per window
cuckoo      CF.RESERVE key items ERROR error; can delete
";

fn textbook_figures(reservation: Reservation) -> String {
    let Reservation { capacity, rate } = reservation;
    let bits = (capacity as f64 * textbook_bits_per_item(rate)).ceil();
    let bits = match bits {
        1e9.. => format!("{:.2} billion", bits / 1e9),
        1e6.. => format!("{:.2} million", bits / 1e6),
        _ => HumanCount(bits as u64).to_string(),
    };
    let hashes = Forecast::textbook(capacity, rate, capacity).probes;
    format!("Textbook: {bits} bits, {hashes} {}", if hashes == 1 { "hash" } else { "hashes" })
}

fn at_capacity(rows: &[(Design, Option<Reservation>)]) -> String {
    let head =
        ["Kind", "Items", "Error", "Memory", "Bits/item", "Probes", "Cache lines", "When full"];
    let row = |&(design, reservation): &(Design, Option<Reservation>)| {
        let name = design.name().to_string();
        let Some(reservation) = reservation else { return vec![name, "none fits".into()] };
        match design.forecast(reservation, 1) {
            Ok(full) => vec![
                name,
                HumanCount(reservation.capacity).to_string(),
                percent(reservation.rate),
                size(full.bytes),
                format!("{:.2}", full.bytes as f64 * 8.0 / reservation.capacity as f64),
                full.probes.to_string(),
                full.cache_lines.to_string(),
                percent(full.error_rate),
            ],
            Err(error) => vec![name, cause(error)],
        }
    };
    table(head.map(String::from).into(), rows.iter().map(row))
}

fn overloaded(rows: &[(Design, Option<Reservation>)]) -> String {
    let head = OVERLOADS.map(|load| [format!("At {load}x the items"), "Error".into()]);
    let row = |&(design, reservation): &(Design, Option<Reservation>)| {
        let reservation = reservation.filter(|&given| design.forecast(given, 1).is_ok())?;
        let cells = OVERLOADS.map(|load| match design.forecast(reservation, load) {
            Ok(grown) => [size(grown.bytes), percent(grown.error_rate)],
            Err(error) => [cause(error), "-".into()],
        });
        Some([&[design.name().to_string()], cells.as_flattened()].concat())
    };
    table([&["Kind".to_string()], head.as_flattened()].concat(), rows.iter().filter_map(row))
}

fn cause(error: FilterError) -> String {
    match error {
        FilterError::Full => "refuses items".into(),
        FilterError::NoMemory(_) => "too large".into(),
        other => other.to_string(),
    }
}

/// Names to the left and figures to the right. A short row is a remark, and widens no column.
fn table(head: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let columns = head.len();
    let rows: Vec<_> = std::iter::once(head).chain(rows).collect();
    let width = |column: usize| {
        let measured = rows.iter().filter(|row| column == 0 || row.len() == columns);
        measured.map(|row| row[column].len()).max().unwrap_or(0)
    };
    let cell = |(column, text): (usize, &String)| match column {
        0 => format!("{text:<0$}", width(0)),
        _ => format!("  {text:>0$}", width(column)),
    };
    rows.iter().map(|row| row.iter().enumerate().map(cell).collect::<String>() + "\n").collect()
}

fn size(bytes: usize) -> String {
    HumanBytes(bytes as u64).to_string()
}

/// To three digits, in a form that `--error` reads.
fn percent(rate: f64) -> String {
    let rounded = |value: f64| format!("{value:.2e}").parse().unwrap_or(value);
    if rate < 1e-5 { format!("{:e}", rounded(rate)) } else { format!("{}%", rounded(rate * 100.0)) }
}

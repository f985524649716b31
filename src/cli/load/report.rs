//! What the loader shows: progress on a terminal, and a line at the end.

use std::io::{Write, stdout};
use std::time::Duration;

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};

use super::Arguments;
use super::server::Stats;

/// Drawn only on a terminal, and erased when it is dropped.
pub struct Progress(pub ProgressBar);

impl Progress {
    pub fn counting() -> Self {
        Self::new(None, "{spinner} counting the source, {elapsed}")
    }

    pub fn loading(count: Option<u64>) -> Self {
        match count {
            Some(_) => Self::new(count, "{wide_bar} {human_pos} of {human_len} items, {eta} left"),
            None => Self::new(None, "{spinner} {human_pos} items, {elapsed}"),
        }
    }

    fn new(count: Option<u64>, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        let bar = count.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self(bar)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

pub fn summary(arguments: &Arguments, items: u64, stats: Option<Stats>, elapsed: Duration) {
    let mut line = format!(
        "{}: {} {} {} in {:.2} s",
        arguments.filter,
        if arguments.append { "appended" } else { "loaded" },
        HumanCount(items),
        if items == 1 { "item" } else { "items" },
        elapsed.as_secs_f64()
    );
    if let Some(Stats { capacity, error_rate, bytes, layers, ready, .. }) = stats {
        let capacity = HumanCount(capacity);
        let bytes = HumanBytes(bytes);
        line += &format!("; capacity {capacity}, error rate {error_rate}, {bytes}");
        if layers > 1 {
            line += &format!(" in {layers} layers");
        }
        line += if ready { "; ready" } else { "; not ready until BF.READY or a full load" };
    }
    // A closed pipe must not make a finished load look like a failed one.
    let _ = writeln!(stdout(), "{line}");
}

//! What the operating system says of this process. Zero where it does not say.

use std::time::Duration;

/// The field at `index` of a file in `/proc/self`, counting from after the program's name.
fn field(file: &str, index: usize) -> u64 {
    let text = std::fs::read_to_string(format!("/proc/self/{file}")).unwrap_or_default();
    let fields = text.rsplit(')').next().unwrap_or_default();
    fields.split_whitespace().nth(index).and_then(|field| field.parse().ok()).unwrap_or(0)
}

pub fn resident_bytes() -> usize {
    field("statm", 1) as usize * rustix::param::page_size()
}

/// In user mode and in the kernel, for all threads.
pub fn cpu_time() -> (Duration, Duration) {
    let time = |index| {
        Duration::from_secs_f64(
            field("stat", index) as f64 / rustix::param::clock_ticks_per_second() as f64,
        )
    };
    (time(11), time(12))
}

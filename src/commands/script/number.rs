//! Numbers as text, in Redis's forms. An item made of one must be the same on both servers.

use std::io::Write;

use super::grisu;

/// Whole numbers up to this are passed to a command with all their digits.
const LARGEST_WHOLE: f64 = (1_u64 << 62) as f64;

/// The digits of a finite number, and the power of ten of the first.
struct Decimal {
    digits: String,
    exponent: i32,
}

impl Decimal {
    /// From Rust's scientific notation.
    fn parse(text: &str) -> Self {
        let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
        let digits = mantissa.replace('.', "").trim_end_matches('0').into();
        Self { digits, exponent: exponent.parse().unwrap_or_default() }
    }

    fn plain(&self) -> String {
        let digits = &self.digits;
        match usize::try_from(self.exponent).map(|exponent| exponent + 1) {
            Err(_) => format!("0.{}{digits}", "0".repeat((-self.exponent - 1) as usize)),
            Ok(whole) if whole >= digits.len() => format!("{digits:0<whole$}"),
            Ok(whole) => format!("{}.{}", &digits[..whole], &digits[whole..]),
        }
    }

    fn scientific(&self, exponent_digits: usize) -> String {
        let (first, rest) = self.digits.split_at(1);
        let point = if rest.is_empty() { "" } else { "." };
        format!("{first}{point}{rest}e{:+0width$}", self.exponent, width = exponent_digits + 1)
    }
}

fn sign(value: f64) -> &'static str {
    if value.is_sign_negative() { "-" } else { "" }
}

/// As `redis.call` passes it on.
#[inline]
pub fn as_argument(value: f64, take: impl FnOnce(&[u8])) {
    if value as i64 as f64 == value && value.abs() <= LARGEST_WHOLE {
        take(itoa::Buffer::new().format(value as i64).as_bytes());
    } else {
        take(exact(value).as_bytes());
    }
}

/// With as many digits as it takes to read the same number back.
fn exact(value: f64) -> String {
    let magnitude = match value.abs() {
        0.0 => "0".into(),
        f64::INFINITY => "inf".into(),
        magnitude if magnitude.is_nan() => "nan".into(),
        magnitude => {
            let (digits, last_exponent) = grisu::digits(magnitude);
            let digits = digits.to_string();
            let decimal = Decimal { exponent: last_exponent + digits.len() as i32 - 1, digits };
            let is_plain =
                (-6..8).contains(&last_exponent) || last_exponent < 0 && decimal.exponent.abs() < 4;
            if is_plain { decimal.plain() } else { decimal.scientific(1) }
        }
    };
    format!("{}{magnitude}", sign(value))
}

/// A finite number as C's `%.14g` writes it.
pub fn write_rounded(value: f64, output: &mut Vec<u8>) {
    let magnitude = value.abs();
    let _ = if magnitude < 1e14 && magnitude.fract() == 0.0 {
        write!(output, "{}{}", sign(value), magnitude as u64)
    } else {
        let decimal = Decimal::parse(&format!("{magnitude:.13e}"));
        let text = if (-4..14).contains(&decimal.exponent) {
            decimal.plain()
        } else {
            decimal.scientific(2)
        };
        write!(output, "{}{text}", sign(value))
    };
}

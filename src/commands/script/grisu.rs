//! The digits of a double by Loitsch's Grisu2, as Redis passes a number to a command.
//!
//! About one number in a thousand gets other digits than the shortest, which are Rust's. Both read
//! back as the same number, but they would be different items.

use std::sync::LazyLock;

const LOWEST_POWER: i32 = -348;
const POWER_STEP: usize = 8;
/// Scaled to a binary exponent from here to -32, a number's whole part fits in 32 bits.
const LOWEST_SCALE: i32 = -60;

/// `bits` times two to the `exponent`.
#[derive(Clone, Copy)]
struct Binary {
    bits: u64,
    exponent: i32,
}

/// Every eighth power of ten, rising, each with its decimal exponent.
static POWERS: LazyLock<Vec<(i32, Binary)>> = LazyLock::new(|| {
    (LOWEST_POWER..-LOWEST_POWER)
        .step_by(POWER_STEP)
        .map(|power| (power, power_of_ten(power)))
        .collect()
});

/// Worked out with 124 bits, which leaves the first 64 exact, and four spare for multiplying.
fn power_of_ten(power: i32) -> Binary {
    let mut bits = 1_u128 << 123;
    let mut exponent = -123;
    for _ in 0..power.abs() {
        bits = if power > 0 { bits * 10 } else { bits / 10 };
        let zeros = bits.leading_zeros();
        bits = bits << zeros >> 4;
        exponent += 4 - zeros as i32;
    }
    Binary { bits: ((bits + (1 << 59)) >> 60) as u64, exponent: exponent + 60 }
}

/// For a positive finite number: its digits, and the power of ten of the last.
pub fn digits(value: f64) -> (u64, i32) {
    let fraction = value.to_bits() % (1 << 52);
    let biased = (value.to_bits() >> 52) as i32;
    // In quarters of the last place, so that the midpoints to both neighbours are whole.
    let quarters = (fraction | u64::from(biased > 0) << 52) << 2;
    let shift = (quarters + 2).leading_zeros();
    let exponent = biased.max(1) - 1077 - shift as i32;
    let (power, scale) =
        POWERS[POWERS.partition_point(|(_, scale)| exponent + scale.exponent + 64 < LOWEST_SCALE)];
    let scaled =
        |quarters: u64| (u128::from(quarters << shift) * u128::from(scale.bits) + (1 << 63)) >> 64;
    let upper = scaled(quarters + 2) - 1;
    let lower = scaled(quarters - if fraction == 0 { 1 } else { 2 }) + 1;

    // Everything from here is measured down from `upper`, and digits are taken until they fall
    // between the two bounds.
    let mut to_lower = upper - lower;
    let mut to_value = upper - scaled(quarters);
    let mut to_digits = upper;
    let mut place = 9;
    let mut unit = 10_u128.pow(9) << -(exponent + scale.exponent + 64);
    let mut digits = 0;
    loop {
        digits = digits * 10 + (to_digits / unit) as u64;
        to_digits %= unit;
        if to_digits < to_lower + u128::from(place >= 0) {
            break;
        }
        if place > 0 {
            unit /= 10;
        } else {
            to_digits *= 10;
            to_lower *= 10;
            to_value *= 10;
        }
        place -= 1;
    }
    while to_digits + unit <= to_lower
        && (to_digits + unit).abs_diff(to_value) < to_digits.abs_diff(to_value)
    {
        digits -= 1;
        to_digits += unit;
    }
    (digits, place - power)
}

//! Doubles as Redis spells them: the shortest digits, with an exponent where that saves many zeros.

use std::io::Write;

use crate::resp::Reply;

/// Whole numbers up to this are always written out.
const PLAIN_INTEGERS: f64 = (1u64 << 62) as f64;

pub fn reply_double(reply: &mut Reply, number: f64) {
    let text = spell(number);
    if reply.resp3 {
        let _ = write!(reply.buffer, ",{text}\r\n");
    } else {
        reply.bulk(text);
    }
}

fn spell(number: f64) -> String {
    if number != 0.0 && number.fract() == 0.0 && number.abs() <= PLAIN_INTEGERS {
        return (number as i64).to_string();
    }
    let scientific = format!("{number:e}");
    let Some((mantissa, Ok(exponent))) =
        scientific.split_once('e').map(|(mantissa, exponent)| (mantissa, exponent.parse::<i32>()))
    else {
        return scientific.to_lowercase();
    };
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    let last_digit_exponent = exponent + 1 - digits;
    let is_plain = match last_digit_exponent {
        -6..=7 => true,
        ..-6 => exponent.abs() < 4,
        _ => false,
    };
    if is_plain { number.to_string() } else { format!("{mantissa}e{exponent:+}") }
}

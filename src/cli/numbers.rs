//! Counts and error rates as people type them, for use as `clap` value parsers.
//!
//! A form that two readers would take differently (`1,5`, `1.000`, `10m`) is refused with the
//! cause: a filter sized a thousand times too small fails silently.

const COUNT_FORMS: &str = "write it like 10M, 10_000_000, 10,000,000 or 1e7";
const RATE_FORMS: &str = "write it like 0.01, 1% or 1e-6";
const TOO_LARGE: &str = "the count is too large";

/// A whole number above zero: `10M`, `10k`, `1.5B`, `10_000_000`, `10,000,000` or `1e7`.
pub fn count(text: &str) -> Result<u64, String> {
    let text = text.trim();
    if text.starts_with('-') {
        return Err("a count cannot be negative".into());
    }
    let end = text.find(|c: char| !c.is_ascii_digit() && !"._,".contains(c)).unwrap_or(text.len());
    let (number, suffix) = text.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if !number.contains(|c: char| c.is_ascii_digit()) {
        return Err(format!("this is not a count; {COUNT_FORMS}"));
    }
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(format!("a point marks decimals and cannot group digits; {COUNT_FORMS}"));
    }
    if suffix.is_empty() && fraction.len() == 3 {
        return Err(format!("the point could mark decimals or thousands; {COUNT_FORMS}"));
    }

    // Integers throughout: a float would round counts above 2^53.
    let fraction = fraction.trim_end_matches('0');
    let digits = format!("0{}{fraction}", ungroup(whole)?);
    let zeros = (power_of_ten(suffix.trim_start())? as usize)
        .checked_sub(fraction.len())
        .ok_or("a count must be a whole number")?;
    let value = format!("{digits}{}", "0".repeat(zeros)).parse().map_err(|_| TOO_LARGE)?;
    if value == 0 { Err("a count must be at least 1".into()) } else { Ok(value) }
}

/// A probability between 0 and 1, both excluded: `0.01`, `1%` or `1e-6`.
pub fn rate(text: &str) -> Result<f64, String> {
    let text = text.trim();
    if text.contains(',') {
        return Err(format!("decimals take a point, not a comma; {RATE_FORMS}"));
    }
    let percentage = text.strip_suffix('%').map(str::trim_end);
    let number = percentage.unwrap_or(text);
    let value = (number.parse::<f64>().ok().filter(|value| value.is_finite()))
        .ok_or_else(|| format!("this is not a rate; {RATE_FORMS}"))?;
    let rate = match percentage {
        // Moving the point in the text makes 0.07% the very float that 0.0007 is.
        Some(_) => format!("{number}e-2").parse().unwrap_or(value / 100.0),
        None if (1.0..100.0).contains(&value) => {
            return Err(format!("a rate must be below 1; for a percentage write {number}%"));
        }
        None => value,
    };
    if rate > 0.0 && rate < 1.0 {
        Ok(rate)
    } else {
        Err("a rate must be above 0 and below 1 (100%)".into())
    }
}

/// The digits of `whole` without their separators.
fn ungroup(whole: &str) -> Result<String, String> {
    if let Some((first, rest)) = whole.split_once(',') {
        let in_threes = (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && !whole.contains('_')
            && rest.split(',').all(|group| group.len() == 3);
        if !in_threes {
            return Err(format!("commas must group digits in threes; {COUNT_FORMS}"));
        }
    }
    Ok(whole.replace([',', '_'], ""))
}

/// How many zeros a suffix or an exponent stands for.
fn power_of_ten(suffix: &str) -> Result<u8, String> {
    match suffix {
        "" => Ok(0),
        "k" | "K" => Ok(3),
        "M" => Ok(6),
        "B" | "G" => Ok(9),
        "T" => Ok(12),
        "m" => Err("m could mean milli or million; write M for million".into()),
        "b" => Err("b could mean bytes or billion; write B for billion".into()),
        _ => match suffix.strip_prefix(['e', 'E']).map(str::parse::<i64>) {
            Some(Ok(..0)) => Err("a count cannot have a negative exponent".into()),
            Some(Ok(exponent)) => exponent.try_into().map_err(|_| TOO_LARGE.into()),
            _ => Err(format!("'{suffix}' is not one of k, M, B and T; {COUNT_FORMS}")),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_read_as_people_type_them() {
        for text in ["10M", "10 M", "10000k", "0.01B", "10_000_000", "10,000,000", "1e7", "1E+7"] {
            assert_eq!(count(text), Ok(10_000_000), "{text}");
        }
        assert_eq!(count("1.5B"), Ok(1_500_000_000));
        assert_eq!(count("1.234k"), Ok(1_234));
        assert_eq!(count("18446744073709551615"), Ok(u64::MAX));
    }

    #[test]
    fn a_doubtful_count_is_refused_with_its_cause() {
        for (text, cause) in [
            ("", "not a count"),
            ("many", "not a count"),
            ("-5", "negative"),
            ("0", "at least 1"),
            ("1.5", "whole"),
            ("1,5M", "threes"),
            ("0,001", "threes"),
            ("10.000", "decimals or thousands"),
            ("10.000.000", "cannot group"),
            ("10m", "milli"),
            ("64mb", "'mb'"),
            ("1e-3", "negative exponent"),
            ("1e20", "too large"),
            ("1e999", "too large"),
        ] {
            let message = count(text).unwrap_err();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }

    #[test]
    fn rates_are_fractions_or_percentages() {
        for text in ["0.01", ".01", "1%", "1 %", "1e-2", "1e0%"] {
            assert_eq!(rate(text), Ok(0.01), "{text}");
        }
        assert_eq!(rate("0.07%"), Ok(0.0007));
    }

    #[test]
    fn a_doubtful_rate_is_refused_with_its_cause() {
        for (text, cause) in [
            ("1", "write 1%"),
            ("0,01", "comma"),
            ("0", "above 0"),
            ("100%", "below 1"),
            ("nan", "not a rate"),
            ("%", "not a rate"),
        ] {
            let message = rate(text).unwrap_err();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}

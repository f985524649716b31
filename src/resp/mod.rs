//! The wire protocol: decoding requests, writing replies, and the client's side of both.

pub mod client;
pub mod glob;
mod reply;
mod request;
mod words;

pub use reply::Reply;
pub use request::{Args, Limits, OwnedArgs, Requests};
pub use words::{quote, split_words};

/// Reads an integer as strictly as Redis does: no sign but `-`, no spaces, no leading zeros.
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    match text {
        [b'0'] => Some(0),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}

/// Reads a floating-point number. Infinities are numbers; NaN is not.
pub fn parse_float(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok().filter(|number: &f64| !number.is_nan())
}

//! `/api/size?items=&error=`: the numbers behind the page's sizing calculator.
//!
//! Nothing is allocated for a filter, and the loads are fixed multiples of the capacity, so any
//! question sizes a handful of layers.

use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::Serialize;

use crate::filter::{Blueprint, FilterError, FilterKind, Forecast};

/// Within these, every kind can grow tenfold. The page's fields have the same limits.
const ITEMS: RangeInclusive<u64> = 1..=5_000_000_000;
const RATES: RangeInclusive<f64> = 1e-12..=0.25;
/// The curves run from a tenth of the capacity to ten times it.
const POINTS_PER_DECADE: i32 = 32;

#[derive(Serialize)]
pub struct Curve {
    kind: &'static str,
    full: Point,
    points: Vec<Point>,
}

#[derive(Serialize)]
struct Point {
    items: u64,
    bytes: usize,
    probes: u32,
    error_rate: f64,
}

/// A curve for the textbook filter and one for each kind, or what is wrong with the query.
pub fn compare(query: &str) -> Result<Vec<Curve>, &'static str> {
    let capacity = parameter(query, "items", ITEMS)
        .ok_or("The items must be a whole number from 1 to 5,000,000,000.")?;
    let rate =
        parameter(query, "error", RATES).ok_or("The error rate must be from 1e-12 to 25%.")?;
    let textbook =
        curve("textbook", capacity, |items| Ok(Forecast::textbook(capacity, rate, items)));
    let kinds = [FilterKind::Bloom, FilterKind::Counting, FilterKind::Window, FilterKind::Cuckoo];
    let ours = kinds.map(|kind| {
        let blueprint = Blueprint::of_kind(kind, capacity, rate)?;
        curve(kind.name(), capacity, |items| blueprint.forecast(items))
    });
    let curves = std::iter::once(textbook).chain(ours).collect::<Result<_, _>>();
    curves.map_err(|_| "A filter cannot be that large.")
}

fn parameter<T: FromStr + PartialOrd>(
    query: &str,
    name: &str,
    allowed: RangeInclusive<T>,
) -> Option<T> {
    let (_, text) = url::form_urlencoded::parse(query.as_bytes()).find(|(own, _)| own == name)?;
    text.parse().ok().filter(|value| allowed.contains(value))
}

fn curve(
    kind: &'static str,
    capacity: u64,
    forecast: impl Fn(u64) -> Result<Forecast, FilterError>,
) -> Result<Curve, FilterError> {
    let point = |step: i32| {
        let load = 10f64.powf(f64::from(step) / f64::from(POINTS_PER_DECADE));
        let items = ((capacity as f64 * load).round() as u64).max(1);
        let Forecast { bytes, probes, error_rate, .. } = forecast(items)?;
        Ok::<_, FilterError>(Point { items, bytes, probes, error_rate })
    };
    let points = (-POINTS_PER_DECADE..=POINTS_PER_DECADE).map(point).collect::<Result<_, _>>()?;
    Ok(Curve { kind, full: point(0)?, points })
}

//! Answers questions about a digest whose centroids are all merged.
//!
//! Lay the values out in order, each one unit wide. A centroid of one value has that value over its
//! whole unit. A heavier one is known only at its middle. Between known points, a line is drawn.

use super::Centroid;

/// A stretch of the line of values over which the value is known.
#[derive(Clone, Copy)]
struct Known {
    value: f64,
    from: f64,
    to: f64,
    /// How far its centroid reaches beyond it, on each side.
    margin: f64,
}

pub struct Distribution {
    centroids: Vec<Centroid>,
    /// In order, from the least value at 0 to the greatest at `weight`.
    known: Vec<Known>,
    weight: f64,
}

impl Distribution {
    pub(super) fn new(min: f64, max: f64, centroids: Vec<Centroid>) -> Option<Self> {
        let mut known = Vec::with_capacity(centroids.len() + 2);
        if centroids.first()?.weight > 1 {
            known.push(Known { value: min, from: 0.0, to: 1.0, margin: 0.0 });
        }
        let mut weight = 0.0;
        for centroid in &centroids {
            let from: f64 = weight;
            weight += centroid.weight as f64;
            let middle = from.midpoint(weight);
            known.push(match centroid.weight {
                1 => Known { value: centroid.mean, from, to: weight, margin: 0.0 },
                _ => {
                    Known { value: centroid.mean, from: middle, to: middle, margin: middle - from }
                }
            });
        }
        if centroids.last()?.weight > 1 {
            known.push(Known { value: max, from: weight - 1.0, to: weight, margin: 0.0 });
        }
        Some(Self { centroids, known, weight })
    }

    /// How many values there are.
    pub fn weight(&self) -> f64 {
        self.weight
    }

    pub fn min(&self) -> f64 {
        self.known[0].value
    }

    pub fn max(&self) -> f64 {
        self.known[self.known.len() - 1].value
    }

    /// The value that has `position` values before it.
    pub fn value_at(&self, position: f64) -> f64 {
        let passed = self.known.partition_point(|known| known.from <= position).max(1);
        let left = self.known[passed - 1];
        let Some(right) = self.known.get(passed).filter(|_| position > left.to) else {
            return left.value;
        };
        let past_left = position - left.to;
        let short_of_right = right.from - position;
        let span = past_left + short_of_right;
        let mut value = (left.value * short_of_right + right.value * past_left) / span;
        if !value.is_finite() {
            value = left.value * (short_of_right / span) + right.value * (past_left / span);
        }
        value.min(right.value).max(left.value)
    }

    /// How many values are less than this one, and half of those that equal it.
    pub fn position_of(&self, value: f64) -> f64 {
        let less = self.known.partition_point(|known| known.value < value);
        let not_more = self.known.partition_point(|known| known.value <= value);
        if less < not_more {
            let first = self.known[less];
            let last = self.known[not_more - 1];
            return (first.from - first.margin).midpoint(last.to + last.margin);
        }
        let Some(left) = less.checked_sub(1).map(|at| self.known[at]) else { return 0.0 };
        let Some(right) = self.known.get(less) else { return self.weight };
        // Halved, so that the differences cannot overflow.
        let share = (value / 2.0 - left.value / 2.0) / (right.value / 2.0 - left.value / 2.0);
        left.to + (right.from - left.to) * if share.is_nan() { 0.5 } else { share }
    }

    /// The mean of the values between two quantiles.
    pub fn trimmed_mean(&self, low: f64, high: f64) -> f64 {
        let first = (self.weight * low).floor();
        let last = (self.weight * high).ceil();
        let mut end = 0.0;
        let mut sum = 0.0;
        for centroid in &self.centroids {
            let start: f64 = end;
            end += centroid.weight as f64;
            sum += centroid.mean * (end.min(last) - start.max(first)).max(0.0);
        }
        sum / (last - first)
    }
}

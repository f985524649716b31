//! When a key expires.

/// A Unix time in milliseconds, or never, which is later than any time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Expiry(u64);

impl Expiry {
    pub const NEVER: Self = Self(u64::MAX);

    /// A time up to 0 becomes 1, since a replay's clock stands at 0 and must expire nothing.
    #[inline]
    pub fn at(unix_millis: i64) -> Self {
        Self(unix_millis.max(1) as u64)
    }

    #[inline]
    pub fn unix_millis(self) -> Option<u64> {
        self.is_set().then_some(self.0)
    }

    #[inline]
    pub fn is_set(self) -> bool {
        self != Self::NEVER
    }

    #[inline]
    pub fn has_passed(self, now: u64) -> bool {
        self.0 <= now
    }

    /// The log writes never as 0.
    #[inline]
    pub(super) fn encode(self) -> u64 {
        self.unix_millis().unwrap_or(0)
    }

    pub(super) fn decode(number: u64) -> Self {
        if number == 0 { Self::NEVER } else { Self(number) }
    }
}

impl Default for Expiry {
    fn default() -> Self {
        Self::NEVER
    }
}

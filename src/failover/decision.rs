//! A decision names the primary, the servers in sync, and the witnesses of the next decision.
//!
//! It stands once a majority of its witnesses has recorded it. One that changes the witnesses needs
//! a majority of the outgoing ones too, so that no two sets of servers can ever decide apart.

use serde::{Deserialize, Serialize};

use crate::config::Address;

/// How many earlier terms a decision remembers.
const ANCESTORS: usize = 32;

/// Random, and kept in the data directory. A wiped server is a new one.
pub type ServerId = u64;

/// Servers of which a majority must agree.
pub type Witnesses = Vec<ServerId>;

/// One server's time as primary. The random tag keeps two claims of one number apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term {
    pub number: u64,
    pub tag: u64,
}

impl std::fmt::Display for Term {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{:024x}{:016x}", self.number, self.tag)
    }
}

impl Term {
    /// Reads the forty digits of its `Display`, which are as many as a replication id of Redis's has.
    pub fn parse(text: &str) -> Option<Self> {
        let (number, tag) = text.split_at_checked(24)?;
        let digits = |text| u64::from_str_radix(text, 16).ok();
        Some(Self { number: digits(number)?, tag: digits(tag)? })
    }
}

/// Rises with each decision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch {
    pub term: Term,
    pub serial: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    /// Random, and the same for all decisions of one group.
    pub group: u64,
    pub epoch: Epoch,
    /// The last decision of each earlier term that this one builds on, the oldest first.
    pub ancestors: Vec<Epoch>,
    pub primary: ServerId,
    /// Each of these has every acknowledged write. The primary is one.
    pub in_sync: Vec<ServerId>,
    pub witnesses: Witnesses,
    pub outgoing: Vec<Witnesses>,
    pub addresses: Vec<(ServerId, Address)>,
}

impl Decision {
    /// The first of a group of one.
    pub fn founding(group: u64, term: Term, founder: ServerId) -> Self {
        Self {
            group,
            epoch: Epoch { term, serial: 0 },
            ancestors: Vec::new(),
            primary: founder,
            in_sync: vec![founder],
            witnesses: vec![founder],
            outgoing: Vec::new(),
            addresses: Vec::new(),
        }
    }

    /// The same, as the starting point of a new primary's term.
    pub fn handed_to(&self, primary: ServerId, term: Term) -> Self {
        let kept = &self.ancestors[self.ancestors.len().saturating_sub(ANCESTORS - 1)..];
        let ancestors = [kept, &[self.epoch]].concat();
        Self { epoch: Epoch { term, serial: 0 }, ancestors, primary, ..self.clone() }
    }

    pub fn all_witnesses(&self) -> impl Iterator<Item = &Witnesses> {
        std::iter::once(&self.witnesses).chain(&self.outgoing)
    }

    pub fn names(&self, id: ServerId) -> bool {
        self.in_sync.contains(&id) || self.all_witnesses().any(|set| set.contains(&id))
    }

    /// Whether `id` is the whole group.
    pub fn is_only(&self, id: ServerId) -> bool {
        self.in_sync == [id] && self.all_witnesses().all(|set| *set == [id])
    }

    pub fn address_of(&self, id: ServerId) -> Option<&Address> {
        self.addresses.iter().find(|(own, _)| *own == id).map(|(_, address)| address)
    }

    /// Whether this is that decision or builds on it. One too old to be remembered counts.
    pub fn builds_on(&self, earlier: Epoch) -> bool {
        let covers = |own: &Epoch| own.term == earlier.term && own.serial >= earlier.serial;
        let is_forgotten = self.ancestors.len() >= ANCESTORS && earlier < self.ancestors[0];
        earlier == Epoch::default()
            || is_forgotten
            || self.ancestors.iter().chain([&self.epoch]).any(covers)
    }
}

pub fn is_majority(witnesses: &[ServerId], agrees: impl Fn(ServerId) -> bool) -> bool {
    2 * witnesses.iter().filter(|&&id| agrees(id)).count() > witnesses.len()
}

/// The largest value that a majority of the witnesses has reached.
pub fn reached_by_majority(witnesses: &[ServerId], value: impl Fn(ServerId) -> u64) -> u64 {
    let is_reached = |&least: &u64| is_majority(witnesses, |id| value(id) >= least);
    witnesses.iter().map(|&id| value(id)).filter(is_reached).max().unwrap_or(0)
}

/// The servers in sync, made odd in number so that no tie is possible. A witness that has dropped
/// out of sync stays to break ties. Failing one, the primary has no say: so of two servers, the
/// replica can take over alone, and the primary cannot go on without it.
pub fn choose_witnesses(
    primary: ServerId,
    in_sync: &[ServerId],
    tie_breaker: Option<ServerId>,
) -> Witnesses {
    let mut witnesses = in_sync.to_vec();
    if witnesses.len().is_multiple_of(2) {
        match tie_breaker {
            Some(id) => witnesses.push(id),
            None => witnesses.retain(|&id| id != primary),
        }
    }
    witnesses.sort_unstable();
    witnesses
}

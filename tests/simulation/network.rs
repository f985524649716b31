//! Connections that keep their packets in order, delay them, and break; and the change stream on them.

use bloomgate::internals::failover::{Event, LinkId, Mark, Message, Micros, Status};

use crate::host::{Data, address};
use crate::world::{Action, World};

pub enum Packet {
    Control(Message),
    Request(Option<Mark>),
    Offer(Box<Status>, Option<(Data, u64)>),
    Changes(Vec<u8>),
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Follow(u64),
    Call,
    Copy(u64),
}

/// The dialer is end 0. A [`LinkId`] is twice the connection's index, plus the end.
pub struct Connection {
    pub hosts: [usize; 2],
    pub runs: [u32; 2],
    pub is_open: [bool; 2],
    pub purpose: Purpose,
    last_arrival: [Micros; 2],
    /// Nothing more gets through, and nobody has been told.
    pub is_severed: bool,
}

/// A change stream that is being sent.
pub struct Feed {
    pub link: LinkId,
    pub sent: usize,
    pub generation: u64,
}

pub fn split(link: LinkId) -> (usize, usize) {
    (link as usize / 2, link as usize % 2)
}

impl World {
    fn latency(&mut self) -> Micros {
        let is_late = self.has_faults && self.rng.u16(..1000) < self.lateness;
        self.rng.u64(200..if is_late { 3_000_000 } else { 5_000 })
    }

    pub fn dial(&mut self, from: usize, to: usize, purpose: Purpose) -> Option<LinkId> {
        if self.cut_until[from][to] > self.now || self.hosts[to].process.is_none() {
            return None;
        }
        self.connections.push(Connection {
            hosts: [from, to],
            runs: [from, to].map(|host| self.hosts[host].run),
            is_open: [true; 2],
            purpose,
            last_arrival: [0; 2],
            is_severed: false,
        });
        Some(2 * (self.connections.len() as LinkId - 1))
    }

    pub fn send(&mut self, link: LinkId, packet: Packet) {
        let (index, end) = split(link);
        let latency = self.latency();
        let connection = &mut self.connections[index];
        if connection.is_open[end] && !connection.is_severed {
            let [one, other] = connection.hosts;
            let earliest = self.now.max(self.cut_until[one][other]) + latency;
            let arrival = earliest.max(connection.last_arrival[end] + 1);
            connection.last_arrival[end] = arrival;
            self.at(arrival, Action::Deliver(link ^ 1, packet));
        }
    }

    pub fn owner(&self, link: LinkId) -> Option<usize> {
        let (index, end) = split(link);
        let connection = &self.connections[index];
        let host = connection.hosts[end];
        (connection.is_open[end] && connection.runs[end] == self.hosts[host].run).then_some(host)
    }

    /// Closes one end, and tells its own process as well as the other.
    pub fn close(&mut self, link: LinkId) {
        let Some(host) = self.owner(link) else { return };
        let (index, end) = split(link);
        self.send(link, Packet::Closed);
        self.connections[index].is_open[end] = false;
        self.feeds.retain(|feed| feed.link != link);
        match (self.connections[index].purpose, end) {
            (Purpose::Copy(job), 0) => self.later(host, 100_000, Action::Copy(job)),
            (Purpose::Copy(_), _) | (Purpose::Call, _) => {}
            (Purpose::Follow(job), _) => {
                self.later(host, 1, Action::Tell(Event::Closed(link)));
                if end == 0 {
                    self.later(host, 80_000, Action::Dial(job));
                }
            }
        }
    }

    pub fn close_all(&mut self, host: usize, is_wanted: impl Fn(&Connection, usize) -> bool) {
        for index in 0..self.connections.len() {
            let connection = &self.connections[index];
            let ends = [0, 1].map(|end| {
                connection.hosts[end] == host
                    && connection.is_open[end]
                    && is_wanted(connection, end)
            });
            (0..2).filter(|&end| ends[end]).for_each(|end| self.close((2 * index + end) as LinkId));
        }
    }

    pub fn dial_primary(&mut self, host: usize, job: u64) {
        let following = self.machine(host).jobs().following.as_ref();
        let Some(following) = following.filter(|following| following.job == job) else { return };
        match self.dial(host, following.primary.port.into(), Purpose::Follow(job)) {
            Some(link) => {
                let _ = self.step(host, Event::Dialed { job, link, address: address(host) });
            }
            None => self.later(host, 250_000, Action::Dial(job)),
        }
    }

    pub fn deliver(&mut self, host: usize, link: LinkId, packet: Packet) {
        let (index, end) = split(link);
        match (packet, self.connections[index].purpose) {
            (Packet::Closed, _) => self.close(link),
            (Packet::Control(message), purpose) => {
                let _ = self.step(host, Event::Received(link, message));
                if (purpose, end) == (Purpose::Call, 0) {
                    self.close(link);
                }
            }
            (Packet::Request(mark), _) => self.serve_request(host, link, mark),
            (Packet::Offer(source, snapshot), Purpose::Copy(job)) => {
                let exact_at = snapshot.as_ref().map(|(_, exact_at)| *exact_at);
                if self.step(host, Event::Offered { job, source, exact_at }).is_err()
                    || !self.is_recorded(host)
                {
                    return self.close(link);
                }
                if let Some((data, _)) = snapshot {
                    self.hosts[host].synced = data.stream.len();
                    self.hosts[host].data = data;
                }
                self.start_sync(host, Some((job, link)));
            }
            (Packet::Changes(items), Purpose::Copy(job)) if self.machine(host).jobs().has(job) => {
                items.into_iter().for_each(|item| self.hosts[host].data.append(item));
                self.start_sync(host, Some((job, link)));
            }
            _ => self.close(link),
        }
    }

    fn serve_request(&mut self, host: usize, link: LinkId, mark: Option<Mark>) {
        let machine = self.machine(host);
        let status = machine.status();
        let generation = machine.generation();
        let data = &self.hosts[host].data;
        let is_kept = |mark: &Mark| mark.position >= data.snapshot_position as u64;
        match mark.filter(|mark| status.record.history.holds(*mark, data.end()) && is_kept(mark)) {
            Some(mark) => {
                self.send(link, Packet::Offer(status, None));
                self.feeds.push(Feed { link, sent: mark.position as usize, generation });
                self.feed(host);
            }
            None => {
                let cut = data.stream.len();
                let saving_time = self.rng.u64(1000..300_000);
                self.later(host, saving_time, Action::Snapshot { link, cut, generation });
            }
        }
    }

    /// As on the real server, the snapshot shows the adds that were made while it was written.
    pub fn send_snapshot(&mut self, host: usize, link: LinkId, cut: usize, generation: u64) {
        if self.machine(host).generation() != generation {
            return self.close(link);
        }
        let data = &self.hosts[host].data;
        let stream = data.stream[..cut].to_vec();
        let copy = Data { stream, snapshot: data.items, snapshot_position: cut, items: data.items };
        self.send(link, Packet::Offer(self.machine(host).status(), Some((copy, data.end()))));
        self.feeds.push(Feed { link, sent: cut, generation });
        self.feed(host);
    }

    /// Sends what the host's stream has gained, whether or not that is on its disk.
    pub fn feed(&mut self, host: usize) {
        for index in (0..self.feeds.len()).rev() {
            let Feed { link, sent, generation } = self.feeds[index];
            if self.owner(link) != Some(host) {
                continue;
            }
            if self.machine(host).generation() != generation {
                self.close(link);
            } else if let news @ [_, ..] = &self.hosts[host].data.stream[sent..] {
                self.feeds[index].sent += news.len();
                self.send(link, Packet::Changes(news.to_vec()));
            }
        }
    }
}

//! The requests of untraced clients. Each arrives at its recorded time, but never before its
//! client has had the reply to the last one.

use super::coordinator::lock;
use crate::patterns::Clients;
use crate::{CallClass, Clue, Histogram, Node, NodeReader};
use foldhash::HashMap;
use iotape_model::Nanos;
use std::io;
use std::sync::Mutex;

/// A request that came within this many of the usual turnarounds was sent because of the last
/// reply, as the next statement of a transaction is.
const FOLLOW_UP: u64 = 4;
/// Beyond this many connections, those that owe no reply are forgotten.
const MOST_CONNECTIONS: usize = 1 << 16;
/// How many nodes an event loop looks ahead for its next sync.
const LOOK_AHEAD: usize = 1 << 14;

/// How a server's clients fared.
#[derive(Clone, Debug, Default)]
pub struct Service {
    /// The times from a request to its reply.
    pub responses: Histogram,
    /// When they had got [`Clients::milestone`] replies.
    pub milestone_at: Nanos,
    replies: u64,
}

pub struct Requests {
    clients: Clients,
    begin: Nanos,
    pace: f64,
    state: Mutex<(HashMap<u64, Connection>, Service)>,
}

#[derive(Default)]
struct Connection {
    /// When the request came that it owes a reply to.
    arrived: Option<Nanos>,
    replied: Nanos,
}

impl Requests {
    pub fn new(clients: Clients, begin: Nanos, pace: f64) -> Requests {
        Requests { clients, begin, pace, state: Mutex::default() }
    }

    pub fn is_saturated(&self) -> bool {
        self.pace == 0.0 && self.clients.replies > 0
    }

    /// The time in the run of a time in the recording.
    pub fn scheduled(&self, recorded: Nanos) -> Nanos {
        Nanos(((recorded - self.begin).0 as f64 * self.pace) as u64)
    }

    /// Gives the time at which a request can be read. One that its client had to hold back counts
    /// from when it was due, so an overloaded server's response times show the whole backlog.
    pub fn arrive(&self, connection: u64, recorded: Nanos, gap: Option<Nanos>) -> Nanos {
        let (due, turnaround) = (self.scheduled(recorded), self.clients.turnaround);
        let connections = &mut lock(&self.state).0;
        if connections.len() >= MOST_CONNECTIONS {
            connections.retain(|_, connection| connection.arrived.is_some());
        }
        let connection = connections.entry(connection).or_default();
        let follow_up = gap.filter(|gap| gap.0 <= FOLLOW_UP * turnaround.0);
        let sent = due.max(connection.replied + follow_up.unwrap_or(turnaround));
        connection.arrived = Some(if follow_up.is_some() { sent } else { due });
        sent
    }

    /// Notes a reply, and gives the time that its request counts from.
    pub fn answer(&self, connection: u64, now: Nanos) -> Option<Nanos> {
        let connections = &mut lock(&self.state).0;
        let connection = connections.get_mut(&connection)?;
        connection.replied = now;
        connection.arrived.take()
    }

    /// Counts a reply that its client gets `now`.
    pub fn count(&self, arrived: Nanos, now: Nanos) {
        let service = &mut lock(&self.state).1;
        service.responses.add(now - arrived);
        service.replies += 1;
        if service.replies <= self.clients.milestone() {
            service.milestone_at = now;
        }
    }

    pub fn service(&self) -> Service {
        lock(&self.state).1.clone()
    }
}

/// The requests that an event loop serves with one sync. On slower storage more are waiting each
/// time it looks, so it takes several of the recorded batches at once.
pub struct Batch<'a> {
    ahead: NodeReader<'a>,
    /// Whether the last sync was left to the next, and the arrivals whose replies wait for that.
    pub is_open: bool,
    pub unanswered: Vec<Nanos>,
    pub failure: Option<io::Error>,
}

impl<'a> Batch<'a> {
    pub fn new(nodes: NodeReader<'a>) -> Batch<'a> {
        Batch { ahead: nodes, is_open: false, unanswered: Vec::new(), failure: None }
    }

    /// Whether the requests between `sync` and the next are all there by `now`, so that the next
    /// can serve for both.
    pub fn goes_on(&mut self, sync: &Node, now: Nanos, requests: &Requests) -> bool {
        let next = self.next_batch(sync).map_err(|error| self.failure = Some(error));
        self.is_open = next.ok().flatten().is_some_and(|(count, last_arrival)| {
            let connections = &lock(&requests.state).0;
            let owed = connections.values().filter(|it| it.arrived.is_some()).count();
            // Each connection has one request under way at a time.
            let fits = self.unanswered.len() + owed + count <= connections.len();
            count > 0 && fits && requests.scheduled(last_arrival) <= now
        });
        self.is_open
    }

    /// The count of those requests, and when the last came.
    fn next_batch(&mut self, sync: &Node) -> io::Result<Option<(usize, Nanos)>> {
        let (mut count, mut last_arrival, mut seen) = (0, Nanos::ZERO, 0);
        while seen < LOOK_AHEAD
            && let Some(node) = self.ahead.next_node()?
        {
            if node.sequence <= sync.sequence {
                continue;
            }
            seen += 1;
            if let Clue::Request { arrival, .. } = node.clue {
                (count, last_arrival) = (count + 1, arrival);
            } else if node.class() == Some(CallClass::Sync) && node.file == sync.file {
                return Ok(Some((count, last_arrival)));
            }
        }
        Ok(None)
    }
}

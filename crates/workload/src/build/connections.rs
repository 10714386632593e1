//! Follows the turns on each socket: which read takes up which write, and which requests come
//! from clients that are not traced.
//!
//! Only the first read after a write counts, and the first write after a read. So a request and its
//! reply are one turn each, however many calls carry them.

use foldhash::{HashMap, HashSet};
use iotape_model::{CallOp, Field, FileId, Nanos, Sys, ThreadId};

#[derive(Default)]
pub struct Connections {
    /// By [`Field::Connection`]. An end is kept until its peer is closed too.
    ends: HashMap<u64, End>,
    of_file: HashMap<FileId, u64>,
    accepted: HashSet<FileId>,
}

#[derive(Clone, Copy)]
struct End {
    file: FileId,
    thread: ThreadId,
    is_reading: bool,
    /// Whether it has read a request of an untraced client, and not answered yet.
    owes_reply: bool,
    is_closed: bool,
    /// The start of its last turn, and the end of its last call.
    turned: Nanos,
    used: Nanos,
}

/// A call that starts a turn.
pub enum Turn {
    /// It writes to a traced thread.
    Send(ThreadId),
    /// It reads from one. The time is absent if that thread's write has not returned yet.
    Receive(ThreadId, Option<Nanos>),
    /// It reads from an untraced client, which it last wrote to at this time.
    Request(u64, Option<Nanos>),
    /// It answers one.
    Reply(u64),
}

impl Connections {
    /// Takes a call that is not replayed. `woken` says whether a traced thread ended the caller's
    /// last sleep, which may be a peer that has made no call on the connection yet.
    pub fn turn(&mut self, op: &CallOp, woken: bool) -> Option<Turn> {
        if matches!(op.call.sys, Sys::Accept | Sys::Accept4) {
            self.accepted.extend(op.opened.map(|socket| socket.file));
        }
        let connection = op.call.unsigned(Field::Connection)?;
        let socket = op.first.open.filter(|_| op.call.outcome.value().is_some_and(|n| n > 0))?;
        let (thread, is_reading) = (op.thread.id, op.read.is_some());
        let last = self.ends.get(&connection).copied().filter(|end| end.file == socket.file);
        if let Some(last) = last.filter(|last| last.is_reading == is_reading) {
            self.ends.insert(connection, End { thread, used: op.finish, ..last });
            return None;
        }
        if last.is_none() {
            self.of_file.insert(socket.file, connection);
        }
        let may_serve = socket.inherited || self.accepted.contains(&socket.file);
        let turn = match self.ends.get(&(connection ^ 1)) {
            // The first write cannot know its reader yet, so the first read must not count either.
            Some(_) if last.is_none() => None,
            Some(peer) if is_reading => {
                let is_new =
                    !peer.is_reading && last.is_some_and(|last| last.turned <= peer.turned);
                Some(Turn::Receive(peer.thread, is_new.then_some(peer.turned)))
            }
            Some(peer) => Some(Turn::Send(peer.thread)),
            None if is_reading && may_serve && (last.is_some() || !woken) => {
                Some(Turn::Request(connection, last.map(|last| last.used)))
            }
            None => last.filter(|last| last.owes_reply).map(|_| Turn::Reply(connection)),
        };
        let owes_reply = matches!(turn, Some(Turn::Request(..)));
        let (file, turned, used) = (socket.file, op.start, op.finish);
        let end = End { file, thread, is_reading, owes_reply, is_closed: false, turned, used };
        self.ends.insert(connection, end);
        turn
    }

    pub fn forget(&mut self, file: FileId) {
        self.accepted.remove(&file);
        let Some(connection) = self.of_file.remove(&file) else { return };
        let is_last = self.ends.get(&(connection ^ 1)).is_none_or(|peer| peer.is_closed);
        match self.ends.get_mut(&connection).filter(|end| end.file == file) {
            Some(_) if is_last => {
                self.ends.remove(&connection);
                self.ends.remove(&(connection ^ 1));
            }
            Some(end) => end.is_closed = true,
            None => {}
        }
    }
}

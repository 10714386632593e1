//! Lines that need their neighbours: halves of calls, ends of threads, strace's notices, and calls
//! that the program's own output broke into.

use super::arguments::{Arguments, Mark};
use super::assembler::{Assembler, Finished};
use super::batch::Body;
use super::cursor::Cursor;
use super::feed::Feed;
use super::line::{Ending, Leader, Naming, Stamp, before_interruption};
use super::threads::Deed;
use super::{mending, names};
use iotape_model::{Action, EventKind, Field, Outcome, Sys, escape};
use memchr::memmem;

const LONGEST_WRAPPED: usize = 64 << 10;

/// A call that is not whole yet.
pub(super) struct Piece {
    pub tid: u32,
    pub sys: Sys,
    pub start: u64,
    /// The time of the line that resumed it.
    resumed: Option<u64>,
    name: Vec<u8>,
    /// Its text after the parenthesis, which may end in other output.
    head: Vec<u8>,
    /// The text that ends it, which may start with other output.
    tail: Option<Vec<u8>>,
    /// Its text, if it is on several lines that a mail program may have made of one.
    unwrapped: Vec<u8>,
    /// Whether it is surely strace's, and not the program's own words.
    credible: bool,
    file: String,
    line: u64,
}

impl Assembler {
    pub(super) fn take_raw(&mut self, feed: &Feed) {
        let record = feed.record();
        // The stacks of `-k` and the dumps of `-e read=`.
        if let [b' ', b'>' | b'|', b' ', ..] = feed.batch.line(record)
            && self.broken.is_none()
        {
            return;
        }
        let (line, notice) = split_notice(feed.batch.line(record));
        self.now = record.leader.nanos;
        if feed.is_unterminated() && self.is_cut_off(line) {
            self.broken.take_if(|piece| piece.tail.is_none());
            if is_blocked(line) {
                self.take_line(feed, line, record.leader);
            }
            return self.cut_off(&feed.name, feed.line_number());
        }
        if !self.take_line(feed, line, record.leader) && !self.continue_broken(line) {
            self.take_stray(feed, line);
        }
        match notice {
            Some(Notice::Attached(id)) => self.threads.announce(id),
            Some(Notice::Detached(id)) => self.forget(self.threads.known_as(id)),
            None => {}
        }
    }

    /// False if the line does not start as strace's do.
    fn take_line(&mut self, feed: &Feed, line: &[u8], leader: Leader) -> bool {
        let body = Body::parse(line).1;
        let mut credible = self.dialect.fits(&leader);
        match body {
            Body::Other => return false,
            Body::Call(name, rest) if leader.is_empty() => {
                if self.dialect.has_leaders() && !feed.is_unterminated() {
                    return false;
                }
                credible = names::call(name) != Sys::Other && !is_message(rest);
            }
            Body::Call(name, _)
                if !credible && names::call(name) == Sys::Other && leader.stamp == Stamp::None =>
            {
                return false;
            }
            Body::Call(..) => credible = true,
            Body::Resumed(..) => credible = true,
            Body::End(_) | Body::Signal => {
                credible &= line.ends_with(b" +++") || line.ends_with(b" ---")
            }
        }
        let awaited =
            self.broken.as_ref().is_some_and(|piece| piece.credible && piece.tail.is_none());
        if !credible && (awaited || !matches!(body, Body::Call(..))) {
            return false;
        }
        self.mend();
        match body {
            Body::Call(name, rest) => {
                let tid = self.owner(feed, &leader, Deed::Starts);
                let piece = Piece { credible, ..self.new_piece(feed, tid, name) };
                self.extend(piece, rest);
            }
            Body::Resumed(name, rest) => self.resume(feed, &leader, name, rest),
            Body::End(words) => {
                let tid = self.owner(feed, &leader, Deed::Ends);
                self.end(tid, Cursor(words));
            }
            Body::Signal if !self.shows_exits && (self.threads.any_named || feed.tid.is_some()) => {
                if let Some(child) =
                    super::children::ended(line).filter(|&child| self.is_running(child))
                {
                    self.forget(child);
                    self.emit(child, self.now, EventKind::Exit { status: None });
                }
            }
            Body::Signal | Body::Other => {}
        }
        true
    }

    fn new_piece(&self, feed: &Feed, tid: u32, name: &[u8]) -> Piece {
        Piece {
            tid,
            sys: names::call(name),
            start: self.now,
            resumed: None,
            name: name.to_vec(),
            unwrapped: Vec::new(),
            head: Vec::new(),
            tail: None,
            credible: true,
            file: feed.name.clone(),
            line: feed.line_number(),
        }
    }

    /// Adds a line's text to the call, and sends the call on its way.
    fn extend(&mut self, mut piece: Piece, text: &[u8]) {
        if let Some(before) = before_interruption(text) {
            piece.append(before);
            if let Some(older) = self.waiting.insert(piece.tid, piece) {
                self.abandon(older);
            }
            return;
        }
        match Ending::find(text) {
            Some((close, _)) if piece.head.is_empty() => {
                piece.append(&text[..close]);
                piece.tail = Some(text[close..].to_vec());
            }
            Some(_) => piece.tail = Some(text.to_vec()),
            None => piece.append(text),
        }
        self.broken = Some(piece);
    }

    fn resume(&mut self, feed: &Feed, leader: &Leader, name: &[u8], rest: &[u8]) {
        let tid = self.owner(feed, leader, Deed::Resumes);
        let is_waiting = |tid| self.waiting.get(&tid).is_some_and(|piece| piece.name == name);
        if !is_waiting(tid) && names::call(name).action() == Action::Exec {
            // Old versions and `-qq` do not say that the thread took its leader's id.
            let former =
                self.waiting.values().filter(|piece| piece.name == name).map(|piece| piece.tid);
            former.min().inspect(|&former| self.supersede(tid, former));
        }
        match self.waiting.remove(&tid) {
            Some(piece) if piece.name == name => {
                self.extend(Piece { resumed: Some(self.now), ..piece }, rest);
            }
            other => {
                if let Some(piece) = other {
                    self.abandon(piece);
                }
                let piece = self.new_piece(feed, tid, name);
                if piece.sys.args().is_empty() {
                    return self.extend(piece, rest);
                }
                let problem = || format!("{} resumes here, but its start is missing", escape(name));
                self.damage.add_bad_line(&piece.file, piece.line, problem);
            }
        }
    }

    fn supersede(&mut self, tid: u32, former: u32) {
        if let Some(piece) = self.waiting.remove(&tid) {
            self.abandon(piece);
        }
        if let Some(piece) = self.waiting.remove(&former) {
            self.waiting.insert(tid, Piece { tid, ..piece });
        }
        self.forget(former);
        self.emit(tid, self.now, EventKind::Superseded { former: iotape_model::Tid(former) });
    }

    fn end(&mut self, tid: u32, mut words: Cursor) {
        let status = if words.eat(b"superseded by execve in pid ") {
            return self.supersede(tid, words.digits().0 as u32);
        } else if words.eat(b"exited with ") {
            self.shows_exits = true;
            words.number().map(|code| (code as i32 & 0xff) << 8)
        } else if words.eat(b"killed by ") {
            let signal = names::signal(words.word());
            signal.map(|signal| if words.eat(b" (core") { signal | 0x80 } else { signal })
        } else {
            return;
        };
        if let Some(piece) = self.waiting.remove(&tid) {
            self.abandon(piece);
        }
        self.forget(tid);
        self.emit(tid, self.now, EventKind::Exit { status });
    }

    /// True if the line belongs to the broken call, as its end or as output in the middle of it.
    fn continue_broken(&mut self, line: &[u8]) -> bool {
        let Some(mut piece) = self.broken.take() else { return false };
        let ending = Ending::find(line);
        // What seemed to be the result can be the program's words, if a bare result follows.
        let is_open = piece.tail.is_none() || matches!(ending, Some((0, _)));
        if is_open && before_interruption(line).is_some() {
            self.extend(piece, b" <unfinished ...>");
            return true;
        }
        if is_open {
            piece.unwrap(line);
        }
        if is_open && ending.is_some() {
            piece.tail = Some(line.to_vec());
        }
        let belongs = is_open && (piece.credible || ending.is_some());
        self.broken = Some(piece);
        belongs
    }

    /// Looks for a call behind output that had no line feed, or behind a log's prefix.
    fn take_stray(&mut self, feed: &Feed, line: &[u8]) {
        let has_ending = Ending::find(line).is_some() || before_interruption(line).is_some();
        if let Some((at, mut leader)) = self.dialect.find_call(line, has_ending) {
            leader.nanos = { feed.clock }.read(leader.stamp, leader.nanos);
            self.now = leader.nanos;
            if self.take_line(feed, &line[at..], leader) {
                return;
            }
        }
        let leader = Body::parse(line).0;
        let fits = self.dialect.fits(&leader) && !self.dialect.is_no_date(&leader);
        let starts_as_call = self.dialect.has_leaders() && fits || leader.naming == Naming::Bracket;
        let is_ours =
            starts_as_call || self.dialect.naming == Naming::Column || line.starts_with(b")");
        if has_ending && is_ours
            || starts_as_call && leader.stamp != Stamp::None && line.contains(&b'(')
        {
            self.count_not_understood(&feed.name, feed.line_number(), line);
        }
    }

    /// Makes an event of the broken call, if there is one, now that no more of it can come.
    pub(super) fn mend(&mut self) {
        let Some(piece) = self.broken.take() else { return };
        let mended = self.complete_unwrapped(&piece)
            || piece.tail.as_ref().is_some_and(|tail| self.complete(&piece, tail));
        if !mended && piece.credible {
            let text =
                [&piece.name[..], b"(", &piece.head, &piece.tail.unwrap_or_default()].concat();
            self.count_not_understood(&piece.file, piece.line, &text);
        }
    }

    /// At the end of the trace: takes a last call that has no end for one that never returned.
    pub(super) fn leave_blocked(&mut self) {
        let is_open = |piece: &mut Piece| {
            let mut text = Cursor(&piece.head);
            while text.item().is_some() {}
            piece.credible
                && piece.tail.is_none()
                && piece.unwrapped.is_empty()
                && text.0.is_empty()
        };
        if let Some(piece) = self.broken.take_if(is_open) {
            self.abandon(piece);
        }
    }

    /// Makes an event of a call that will never be resumed.
    pub(super) fn abandon(&mut self, piece: Piece) {
        if !self.complete(&piece, b") = ?") {
            self.count_not_understood(
                &piece.file,
                piece.line,
                &[&piece.name[..], b"(", &piece.head].concat(),
            );
        }
    }

    /// Queues the call that the piece and `tail` make, if they make one.
    fn complete(&mut self, piece: &Piece, tail: &[u8]) -> bool {
        let mut arguments = Arguments::new(self.dialect.arch);
        let ending = mending::read(&mut arguments, (piece.sys, &piece.name), &piece.head, tail);
        ending.inspect(|&ending| self.queue_call(piece, ending, arguments)).is_some()
    }

    /// Queues the call that the piece's lines make when they are joined, if they make one.
    fn complete_unwrapped(&mut self, piece: &Piece) -> bool {
        let mut arguments = Arguments::new(self.dialect.arch);
        let ending = arguments.read(piece.sys, &piece.name, &piece.unwrapped);
        let ending = ending.map(|ending| (ending.outcome, ending.duration));
        ending.inspect(|&ending| self.queue_call(piece, ending, arguments)).is_some()
    }

    fn queue_call(
        &mut self,
        piece: &Piece,
        ending: (Outcome, Option<u64>),
        mut arguments: Arguments,
    ) {
        let (outcome, duration) = ending;
        names::note_flags(&mut self.unknown_flags, std::mem::take(&mut arguments.unknown_flags));
        // Output that starts with digits runs into the count of the write that made it.
        if let (Sys::Write, Outcome::Returned(bytes), [(_, 1 | 2), ..]) =
            (piece.sys, outcome, &arguments.fields[..])
            && self.dialect.naming != Naming::Column
        {
            arguments.set(Field::Count, bytes);
        }
        let last =
            if self.dialect.durations { self.now } else { piece.resumed.unwrap_or(piece.start) };
        let (lines, marks) = ((piece.start, last), (Mark::default(), arguments.mark()));
        self.finish(
            &Finished { tid: piece.tid, sys: piece.sys, outcome, duration, lines, marks },
            &arguments,
        );
        self.queue.push_back(self.event.clone());
    }

    /// Whether a last line without a line feed is less than strace meant to write.
    fn is_cut_off(&self, line: &[u8]) -> bool {
        let whole = match Ending::find(line) {
            Some((_, end)) => {
                end.duration.is_some() || !self.dialect.durations || end.outcome == Outcome::Unknown
            }
            None => {
                before_interruption(line).is_some()
                    || line.ends_with(b" +++")
                    || line.ends_with(b" ---")
            }
        };
        let (leader, body) = Body::parse(line);
        let is_ours = match body {
            Body::Call(name, _) => !leader.is_empty() || names::call(name) != Sys::Other,
            Body::Other if self.dialect.has_leaders() => {
                let is_summary = line.ends_with(b" total");
                !is_summary && matches!(line.trim_ascii_start(), [b'0'..=b'9' | b'[', ..])
            }
            Body::Other => {
                !line.is_empty()
                    && Sys::ALL.iter().any(|sys| sys.name().as_bytes().starts_with(line))
            }
            _ => true,
        };
        is_ours && !whole
    }

    pub(super) fn cut_off(&mut self, file: &str, line: u64) {
        if !std::mem::replace(&mut self.damage.truncated, true) {
            self.damage.warnings.push(format!("{file}:{line}: the trace is cut off here"));
        }
    }

    fn count_not_understood(&mut self, file: &str, line: u64, text: &[u8]) {
        let (shown, more) = if text.len() > 100 { (&text[..100], "…") } else { (text, "") };
        self.damage.add_bad_line(file, line, || format!("not understood: {}{more}", escape(shown)));
    }
}

impl Piece {
    /// Adds a line to the text that it has if it was wrapped at a space.
    fn unwrap(&mut self, line: &[u8]) {
        if self.unwrapped.is_empty() {
            self.unwrapped.extend_from_slice(&self.head);
            self.unwrapped.extend(self.tail.iter().flatten());
        }
        // No mail program makes so long a call of so many lines.
        if self.unwrapped.len() < LONGEST_WRAPPED {
            self.unwrapped.push(b' ');
            self.unwrapped.extend_from_slice(line.trim_ascii_start());
        }
    }

    fn append(&mut self, text: &[u8]) {
        // A call that resumes over and over must not grow for ever.
        if self.head.len() < crate::LINE_LIMIT {
            self.head.extend_from_slice(text);
        }
    }
}

/// Whether a line that has no end stops where strace waits for a call: after its inputs.
fn is_blocked(line: &[u8]) -> bool {
    let Body::Call(name, rest) = Body::parse(line).1 else { return false };
    let (sys, mut text, mut given) = (names::call(name), Cursor(rest), 0);
    while text.item().is_some() {
        given += 1;
    }
    let has_inputs = if rest.ends_with(b",") {
        given == 1 && sys.action() == Action::Read
    } else {
        given == sys.args().len() && sys.action() != Action::Read
    };
    has_inputs && given > 0 && text.0.is_empty()
}

/// Whether the text after `name(` reads like a program's `open(a.txt): No such file`.
fn is_message(text: &[u8]) -> bool {
    let mut text = Cursor(text);
    while text.item().is_some() {}
    text.eat(b")") && matches!(text.0, [b':', ..] | [b' ', b'a'..=b'z', ..])
}

enum Notice {
    Attached(u32),
    Detached(u32),
}

/// Takes strace's `Process 12 attached` off the end of a line.
fn split_notice(line: &[u8]) -> (&[u8], Option<Notice>) {
    let could_be = [&b"tached"[..], b" threads", b" quit", b"suspended", b"resumed"];
    let at =
        could_be.iter().any(|end| line.ends_with(end)).then(|| memmem::rfind(line, b"Process "));
    let Some(at) = at.flatten() else { return (line, None) };
    let mut words = Cursor(&line[at + b"Process ".len()..]);
    let (id, 1..=9) = words.digits() else { return (line, None) };
    let notice = match words.0 {
        [b' ', b'a', ..] => Some(Notice::Attached(id as u32)),
        b" detached" => Some(Notice::Detached(id as u32)),
        _ => None,
    };
    (line[..at].strip_suffix(b"strace: ").unwrap_or(&line[..at]), notice)
}

//! Looks for the directory that a trace started in, where its header does not say.

use foldhash::HashSet;
use iotape_model::constants::AT_FDCWD;
use iotape_model::{Action, Bytes, Call, Event, EventKind, Field, Text, Tid, path};

/// Takes events from the start of a trace until one gives the directory away.
#[derive(Default)]
pub struct Clues {
    first: Option<Tid>,
    /// Where the first thread has gone, from its starting directory.
    descent: Vec<u8>,
    /// Whether the first thread has gone where that cannot be told, and whether any has moved.
    first_lost: bool,
    any_moved: bool,
    /// The relative paths that the trace made, each with a slash in front.
    made: HashSet<Vec<u8>>,
    /// The last absolute path that gave an inode number.
    examined: Option<(Bytes, i64)>,
    /// A directory that fits, failing a surer sign.
    pub likely: Option<Bytes>,
}

impl Clues {
    /// The starting directory, if `event` shows it for sure.
    pub fn see(&mut self, event: &Event) -> Option<Bytes> {
        let first = *self.first.get_or_insert(event.tid) == event.tid;
        let call = match &event.kind {
            EventKind::Directory(directory) => return Some(directory.clone()),
            EventKind::Call(call) => call,
            _ => return None,
        };
        let at_start = if first { !self.first_lost } else { !self.any_moved };
        let found = self.working_directory(call, at_start).filter(|_| at_start);
        let found = found.and_then(|directory| without_tail(&directory, &self.descent));
        if call.action() == Action::Chdir && call.outcome.value().is_some() {
            self.any_moved = true;
            match call.text(Text::Path).filter(|path| descends(path)) {
                Some(path) if first => self.descent.extend(tail(path)),
                _ => self.first_lost |= first,
            }
        }
        found
    }

    fn working_directory(&mut self, call: &Call, at_start: bool) -> Option<Bytes> {
        let from_cwd = call.get(Field::Fd).is_none_or(|fd| fd as i32 == AT_FDCWD as i32);
        let shown = match call.action() {
            Action::Getcwd => call.text(Text::Target),
            _ => call.text(Text::FdPath).filter(|_| from_cwd),
        };
        if let Some(shown) = shown.filter(|path| path.starts_with(b"/")) {
            return Some(shown.clone());
        }
        let spelling = call.text(Text::Path).filter(|_| call.outcome.value().is_some())?;
        let makes = crate::files::creates(call);
        if spelling.starts_with(b"/") {
            self.examined = call.get(Field::Inode).map(|inode| (spelling.clone(), inode));
            if !makes && self.likely.is_none() {
                let mut cuts = (0..spelling.len()).filter(|&at| spelling[at] == b'/');
                let cut = cuts.find(|&at| self.made.contains(&spelling[at..]));
                self.likely = cut.map(|at| spelling[..at.max(1)].into());
            }
            return None;
        }
        if !from_cwd || !descends(spelling) || !at_start {
            return None;
        }
        if makes {
            self.made.insert([&self.descent[..], &tail(spelling)].concat());
        }
        let same =
            self.examined.as_ref().filter(|(_, inode)| call.get(Field::Inode) == Some(*inode));
        without_tail(call.text(Text::OpenedPath).or(same.map(|(path, _)| path))?, &tail(spelling))
    }
}

fn descends(path: &[u8]) -> bool {
    !path.starts_with(b"/") && path::components(path).all(|name| name != b"..")
}

fn tail(relative: &[u8]) -> Vec<u8> {
    path::components(relative).flat_map(|name| [b"/", name].concat()).collect()
}

fn without_tail(path: &[u8], tail: &[u8]) -> Option<Bytes> {
    let head = path.strip_suffix(tail).filter(|_| path.starts_with(b"/"))?;
    Some(path::absolute(b"/", head).into())
}

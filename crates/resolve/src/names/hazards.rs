//! Finds the files that a replay in place could reach through links that it makes itself.
//!
//! The resolver follows the links that it knows of. But on the real disk, a directory can have a name
//! that the trace never shows, and a `rename` can end otherwise than it did. So this goes by last
//! names alone, whatever the directory and the outcome: if a path that is altered may pass through a
//! name that a link may have, the link's target is at risk.

use foldhash::{HashMap, HashSet};
use iotape_model::{Bytes, path};

#[derive(Default)]
pub struct Hazards {
    /// By the link's name: its directory and its target.
    links: HashMap<Bytes, HashSet<(Bytes, Bytes)>>,
    /// By the new name: the new directory and the old name.
    moves: HashMap<Bytes, HashSet<(Bytes, Bytes)>>,
    /// The names at which an altering call would follow a link.
    followed: HashSet<Bytes>,
}

impl Hazards {
    pub fn link(&mut self, at: &[u8], target: &Bytes) {
        let (directory, name) = path::split(at);
        self.links.entry(name.into()).or_default().insert((directory.into(), target.clone()));
    }

    pub fn moved(&mut self, from: &[u8], to: &[u8]) {
        let (directory, name) = path::split(to);
        let old = path::split(from).1;
        self.moves.entry(name.into()).or_default().insert((directory.into(), old.into()));
    }

    /// Takes a path on which a call would follow every link.
    pub fn follow(&mut self, path: &[u8]) {
        for name in path::components(path) {
            if !self.followed.contains(name) {
                self.followed.insert(name.into());
            }
        }
    }

    /// The absolute paths that are at risk.
    pub fn targets(self) -> Vec<Bytes> {
        let mut targets = Vec::new();
        let mut seen = HashSet::default();
        // A name, and the directory that its link has been moved to, if any.
        let mut left: Vec<(Bytes, Option<Bytes>)> =
            self.followed.into_iter().map(|name| (name, None)).collect();
        while let Some((name, moved_to)) = left.pop().filter(|_| !self.links.is_empty()) {
            if !seen.insert((name.clone(), moved_to.clone())) {
                continue;
            }
            for (directory, old) in self.moves.get(&name).into_iter().flatten() {
                left.push((old.clone(), Some(moved_to.as_ref().unwrap_or(directory).clone())));
            }
            for (directory, target) in self.links.get(&name).into_iter().flatten() {
                let directory = moved_to.as_ref().unwrap_or(directory);
                targets.push(path::absolute(directory, target).into());
                if target.starts_with(b"..") {
                    // On the disk, `..` need not undo the directory's last name.
                    targets.push([&directory[..], target].join(&b'/').into());
                }
                left.extend(path::components(target).map(|name| (name.into(), None)));
            }
        }
        targets
    }
}

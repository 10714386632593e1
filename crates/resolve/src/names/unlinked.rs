//! Files that are open when the trace first shows them, and have lost their name by then.
//!
//! That name may belong to another file now, so such a file stands apart from all directories.

use super::{Birth, Names, NodeKey, Place, State};
use iotape_model::{Device, FileKind, path};

impl Names {
    /// The regular file that had the absolute path `former`.
    pub fn unlinked_file(&mut self, former: &[u8], inode: Option<(Device, u64)>) -> NodeKey {
        let place = self.peek(former, false);
        let entry = if let Place::Entry(entry) = place { Some(entry) } else { None };
        let candidates = match (inode, entry.map(|entry| &self.entries[entry])) {
            (Some(inode), _) => [
                self.evidence.as_ref().and_then(|evidence| evidence.inodes.get(&inode)).copied(),
                None,
            ],
            // Without an inode number, it is a file that the trace has seen go from that name.
            (None, Some(entry)) => {
                let states =
                    [entry.changed.as_ref().map_or(State::Unknown, |change| change.1), entry.start];
                states.map(|state| {
                    state.node().filter(|&node| self.nodes[self.live(node)].names == 0)
                })
            }
            (None, None) => [None, None],
        };
        let known = candidates.into_iter().flatten().map(|node| self.live(node)).find(|&node| {
            (self.nodes[node].birth, self.nodes[node].kind) == (Birth::Start, FileKind::Regular)
        });
        let node = known.unwrap_or_else(|| {
            let directory = entry.map_or(self.root, |entry| self.entries[entry].directory);
            let home = self.new_entry(directory, path::split(former).1.into());
            self.node_for(home, Birth::Start, Some(FileKind::Regular))
        });
        if let Some(evidence) = &mut self.evidence {
            evidence.unlinked.entry(self.nodes[node].id).or_insert_with(|| (former.into(), node));
        }
        node
    }
}

//! Calls with two paths: `rename` and `link`.

use super::descriptors::SECOND;
use super::locate::Located;
use super::verdict::Verdict;
use super::{Acted, Files, TaskKey};
use crate::Alteration;
use crate::names::{NodeKey, Place, State, Trust};
use iotape_model::constants::{RENAME_EXCHANGE, RENAME_NOREPLACE};
use iotape_model::{Action, Call, Errno, FileKind, Text};

impl Files {
    /// Takes the second half of a `rename` or `link` of `node`.
    pub(super) fn second_name(
        &mut self,
        task: TaskKey,
        call: &Call,
        from: Option<&Located>,
        node: Option<NodeKey>,
        acted: &mut Acted,
    ) {
        let verdict = Verdict::of(call);
        let renames = call.action() == Action::Rename;
        // The kernel looks at the second path only once it has got far enough with the first.
        let got_far = from.is_none_or(|from| match from.place {
            Place::Entry(entry) if renames => {
                self.names.present(&Place::Node(self.names.entries[entry].directory)).is_some()
            }
            _ => self.names.present(&from.place).is_some(),
        });
        let is_blocked = from.is_some_and(|from| matches!(from.place, Place::Blocked(_)));
        let trust = match verdict.trust(call) {
            Trust::Missing if !got_far => Trust::Unknown,
            Trust::NotDirectory if is_blocked => Trust::Unknown,
            trust => trust,
        };
        let has_suspects = !self.names.obstacles.suspects.is_empty();
        let Some(to) = self.locate(task, call, &SECOND, acted.second, false, trust) else { return };
        let exchanges = renames && call.has_flag(RENAME_EXCHANGE);
        let there = match (verdict, call.outcome.errno(), from) {
            (Verdict::Done, ..) if exchanges => self.names.found(&to.place, None),
            (_, Some(Errno::EEXIST), _) => self.names.found(&to.place, None),
            (_, Some(Errno::EISDIR | Errno::ENOTEMPTY), _) => {
                let directory = self.names.found(&to.place, Some(FileKind::Directory));
                if let (Some(directory), Some(Errno::ENOTEMPTY)) = (directory, call.outcome.errno())
                {
                    self.names.not_empty(directory);
                    // Only a directory can replace one, but nothing can replace its own ancestor.
                    if let Some(node) = node.filter(|&node| !self.names.contains(directory, node)) {
                        self.names.decide(node, true);
                    }
                }
                directory
            }
            (Verdict::NotDirectory, _, Some(from)) if trust == Trust::NotDirectory => {
                let has_slash = |path| call.text(path).is_some_and(|path| path.ends_with(b"/"));
                if has_slash(Text::Path) || renames && has_slash(Text::Path2) {
                    self.names.suspect(&from.place);
                } else if !renames && !has_suspects {
                    self.names.found(&from.place, None);
                }
                self.names
                    .not_directory((renames && !exchanges).then_some([&from.place, &to.place]));
                self.names.present(&to.place)
            }
            (Verdict::Missing, _, Some(from)) => {
                self.one_missing(&from.place, &to.place, exchanges);
                self.names.present(&to.place)
            }
            _ => self.names.present(&to.place),
        };
        let moved = node.filter(|_| verdict == Verdict::Done);
        let named = self.named(&to, moved.or(there));
        self.names.may_create(&named.path);
        if renames {
            self.names.may_alter(&named.path, Alteration::Remove);
        }
        if let (Some(old), Some(evidence)) = (&acted.named, &mut self.names.evidence) {
            evidence.hazards.moved(&old.path, &named.path);
        }
        acted.named2 = Some(named);
        let (Some(node), &Place::Entry(target)) = (moved, &to.place) else { return };
        if !renames || call.has_flag(RENAME_NOREPLACE) {
            self.names.vacate(&to.place);
        }
        let there = self.names.present(&to.place);
        let looped = self.names.contains(node, self.names.entries[target].directory);
        if there == Some(node) || looped {
            return;
        }
        if let Some(replaced) = there.filter(|_| !exchanges) {
            self.names.same_kind(node, replaced);
        }
        if let Some(directory) =
            there.filter(|&old| self.names.nodes[old].kind == FileKind::Directory && !exchanges)
        {
            self.names.emptied(directory);
        }
        self.names.set(target, State::Is(node));
        if let Some(&Place::Entry(source)) = from.map(|from| &from.place).filter(|_| renames) {
            self.names.set(source, there.filter(|_| exchanges).map_or(State::Absent, State::Is));
        }
    }

    /// Takes an `ENOENT` from a call with two paths, and blames the one that it can be.
    fn one_missing(&mut self, from: &Place, to: &Place, exchanges: bool) {
        let Place::Entry(entry) = *to else { return };
        let directory = Place::Node(self.names.entries[entry].directory);
        match self.names.present(from) {
            Some(_) if exchanges && self.names.present(to).is_none() => self.names.missed(to),
            Some(_) if self.names.present(&directory).is_none() => self.directory_missed(to),
            // Either may be missing, and neither is prepared unless another call finds it.
            None if exchanges || self.names.present(&directory).is_none() => {}
            _ => self.names.missed(from),
        }
    }
}

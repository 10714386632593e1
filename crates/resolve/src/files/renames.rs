//! Calls with two paths: `rename` and `link`.

use super::descriptors::SECOND;
use super::locate::Located;
use super::verdict::Verdict;
use super::{Acted, Files, TaskKey};
use crate::Alteration;
use crate::names::{NodeKey, Place, State};
use iotape_model::constants::{RENAME_EXCHANGE, RENAME_NOREPLACE};
use iotape_model::{Action, Call, Errno, FileKind};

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
        let Some(to) = self.locate(task, call, &SECOND, acted.second, false, verdict.trust(call))
        else {
            return;
        };
        let renames = call.action() == Action::Rename;
        let exchanges = renames && call.has_flag(RENAME_EXCHANGE);
        let there = match (verdict, call.outcome.errno(), from) {
            (Verdict::Done, ..) if exchanges => self.names.found(&to.place, None),
            (_, Some(Errno::EEXIST), _) => self.names.found(&to.place, None),
            (_, Some(Errno::EISDIR | Errno::ENOTEMPTY), _) => {
                let folder = self.names.found(&to.place, Some(FileKind::Folder));
                if let (Some(folder), Some(Errno::ENOTEMPTY)) = (folder, call.outcome.errno()) {
                    self.names.not_empty(folder);
                }
                folder
            }
            (Verdict::Missing, _, Some(from)) => {
                self.one_missing(&from.place, &to.place, exchanges);
                self.names.present(&to.place)
            }
            _ => self.names.present(&to.place),
        };
        let moved = node.filter(|_| verdict == Verdict::Done);
        let named = self.named(&to, moved.or(there));
        if renames {
            self.names.may_alter(&named.path, Alteration::Remove);
        }
        if let (Some(old), Some(ledger)) = (&acted.named, &mut self.names.ledger) {
            ledger.hazards.moved(&old.path, &named.path);
        }
        acted.named2 = Some(named);
        let (Some(node), &Place::Entry(target)) = (moved, &to.place) else { return };
        if !renames || call.has_flag(RENAME_NOREPLACE) {
            self.names.vacate(&to.place);
        }
        let there = self.names.present(&to.place);
        let looped = self.names.contains(node, self.names.entries[target].folder);
        if there == Some(node) || looped {
            return;
        }
        if let Some(folder) =
            there.filter(|&old| self.names.nodes[old].kind == FileKind::Folder && !exchanges)
        {
            self.names.emptied(folder);
        }
        self.names.set(target, State::Is(node));
        if let Some(&Place::Entry(source)) = from.map(|from| &from.place).filter(|_| renames) {
            self.names.set(source, there.filter(|_| exchanges).map_or(State::Absent, State::Is));
        }
    }

    /// Takes an `ENOENT` from a call with two paths, and blames the one that it can be.
    fn one_missing(&mut self, from: &Place, to: &Place, exchanges: bool) {
        let Place::Entry(entry) = *to else { return };
        let folder = Place::Node(self.names.entries[entry].folder);
        match self.names.present(from) {
            Some(_) if exchanges && self.names.present(to).is_none() => self.names.missed(to),
            Some(_) if self.names.present(&folder).is_none() => self.folder_missed(to),
            // Either may be missing, and neither is prepared unless another call finds it.
            None if exchanges || self.names.present(&folder).is_none() => {}
            _ => self.names.missed(from),
        }
    }
}

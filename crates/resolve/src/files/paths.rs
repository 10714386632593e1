//! Calls that name a path: what their outcomes show, and what they change.

use super::descriptors::FIRST;
use super::verdict::{self, Verdict};
use super::{Acted, Files, TaskKey};
use crate::Alteration;
use crate::kinds::{self, KernelName};
use crate::names::{self, NodeKey, Place, State, Trust};
use iotape_model::constants::*;
use iotape_model::{Action, Bytes, Call, Errno, Field, FileKind, Text};

impl Files {
    /// Takes a call that names a path, or acts on a descriptor's file as such a call would.
    pub(super) fn on_file(&mut self, task: TaskKey, call: &Call, acted: &mut Acted) {
        let verdict = Verdict::of(call);
        let spelling = call.text(Text::Path).map_or(&[][..], |path| path);
        let follow = verdict::follows(call, spelling);
        if verdict == Verdict::NotDirectory {
            self.names.obstacles = Default::default();
        }
        let located = self.locate(task, call, &FIRST, acted.first, follow, verdict.trust(call));
        let Some(mut located) = located else { return self.on_descriptor(task, call, acted) };
        let real = self.real_path(task, call, &located.place, follow);
        if let Some(KernelName::Path(real)) = real.map(|real| KernelName::parse(real))
            && verdict == Verdict::Done
            && !call.has_flag(O_TMPFILE)
        {
            self.saw_real_path(&mut located, real, verdict::creates(call));
        }
        let node = match verdict {
            Verdict::Done => self.succeeded(call, &located.place, spelling),
            _ => self.failed(call, verdict, &located.place, spelling),
        };
        if let Some(node) = node.filter(|_| verdict::shows_no_directory(call, spelling)) {
            self.names.decide(node, false);
        }
        if !follow && verdict != Verdict::Silent && self.shows_no_link(call, verdict) {
            self.names.not_link(&located.place);
        }
        if let (Some(real), Some(node)) = (self.real_name.take(), node) {
            self.names.share(&Place::Entry(real), node);
        }
        if let Some(node) = node.filter(|_| call.action() != Action::Open) {
            self.names.saw_attributes(node, &call.fields);
        }
        let named = self.named(&located, node);
        if let Some(how) =
            verdict::alteration(call).filter(|_| verdict::may_reach(call, named.kind))
        {
            self.names.may_alter(&named.path, how);
            located.via.into_iter().for_each(|open| self.list_as_altered(open, how));
        }
        if verdict::may_create(call) && verdict::may_reach(call, named.kind) {
            self.names.may_create(&named.path);
        }
        if let (Action::Symlink, Some(target)) = (call.action(), call.text(Text::Target))
            && let Some(evidence) = &mut self.names.evidence
        {
            evidence.hazards.link(&named.path, target);
        }
        acted.named = Some(named);
        match (call.action(), node) {
            (Action::Rename | Action::Link, _) => {
                self.second_name(task, call, Some(&located), node, acted)
            }
            (Action::Open, _) if verdict == Verdict::Done => {
                self.opened(task, call, node, real, acted)
            }
            (Action::Remove, Some(node)) if verdict == Verdict::Done => {
                self.remove(&located.place, node)
            }
            (_, Some(node)) => self.act(task, call, node),
            _ => {}
        }
    }

    fn shows_no_link(&self, call: &Call, verdict: Verdict) -> bool {
        match verdict {
            Verdict::Done => call.get(Field::FileMode).is_some() || call.action() == Action::Open,
            _ => call.action() == Action::Readlink || verdict == Verdict::Missing,
        }
    }

    fn on_descriptor(&mut self, task: TaskKey, call: &Call, acted: &mut Acted) {
        if call.action() == Action::Open && call.outcome.value().is_some() {
            return self.opened(task, call, None, None, acted);
        }
        let Some(open) = acted.first else { return };
        if call.text(Text::Path).is_some_and(|path| !path.is_empty()) {
            return;
        }
        if call.action() == Action::Chdir && call.outcome.value().is_some() {
            self.directory_of(open, Trust::Reached);
        }
        self.describe(open, &call.fields, call.action() != Action::Stat);
        if let Some(how) = verdict::alteration(call) {
            self.list_as_altered(open, how);
        }
        let node = self.names.live(self.opens[open].node);
        match call.action() {
            Action::Link => self.second_name(task, call, None, Some(node), acted),
            _ => self.act(task, call, node),
        }
    }

    /// The file that a successful call found or made at `place`.
    fn succeeded(&mut self, call: &Call, place: &Place, spelling: &[u8]) -> Option<NodeKey> {
        let shown = kinds::from_attributes(&call.fields);
        let directory = verdict::wants_directory(call, spelling).then_some(FileKind::Directory);
        if let Some(inode) =
            names::inode(&call.fields).filter(|_| call.get(Field::Links) != Some(1))
        {
            self.names.share_by_inode(place, inode);
        }
        match call.action() {
            Action::Mkdir => self.names.make(place, FileKind::Directory),
            Action::Bind => self.names.make(place, FileKind::Socket),
            Action::Mknod => {
                let kind = call.get(Field::Mode).and_then(kinds::from_mode);
                self.names.make(place, kind.unwrap_or(FileKind::Regular))
            }
            Action::Symlink => self.names.make_link(place, call.text(Text::Target)),
            Action::Readlink => {
                // A target that fills the buffer may have been cut.
                let whole = call.outcome.value() != call.get(Field::Count);
                self.names
                    .found_link(place, call.text(Text::Target).filter(|t| whole && !t.is_empty()))
            }
            Action::Open if call.has_flag(O_TMPFILE) => self.names.found(place, directory),
            Action::Open if verdict::creates(call) && call.has_flag(O_EXCL) => {
                self.names.make(place, FileKind::Regular)
            }
            Action::Open
                if verdict::creates(call) && call.get(Field::Size).is_none_or(|size| size == 0) =>
            {
                self.names.find_or_make(place)
            }
            Action::Open
                if verdict::creates(call) && !self.names.alone && self.is_absent(place) =>
            {
                self.names.find_or_make(place)
            }
            Action::Connect => self.names.found(place, Some(FileKind::Socket)),
            _ if shown == Some(FileKind::Symlink) => self.names.found_link(place, None),
            _ => self.names.found(place, shown.or(directory)),
        }
    }

    fn is_absent(&self, place: &Place) -> bool {
        matches!(*place, Place::Entry(entry) if self.names.entries[entry].now == State::Absent)
    }

    /// The file that a failed call found at `place`, if any.
    fn failed(
        &mut self,
        call: &Call,
        verdict: Verdict,
        place: &Place,
        spelling: &[u8],
    ) -> Option<NodeKey> {
        let known = self.names.present(place);
        let has_second = matches!(call.action(), Action::Rename | Action::Link);
        match verdict {
            Verdict::There(Some(FileKind::Symlink)) => self.names.found_link(place, None),
            Verdict::There(_)
                if call.outcome.errno() == Some(Errno::EACCES) && self.is_absent(place) =>
            {
                None
            }
            Verdict::There(kind) => self.in_the_way(call, place, kind),
            Verdict::Failed if known.is_some() || self.is_absent(place) => known,
            Verdict::Failed if call.action() == Action::Mkdir => self.in_the_way(call, place, None),
            // A missing interpreter, or a missing directory for the new name, gives the same error.
            Verdict::Missing
                if known.is_some() && (has_second || call.action() == Action::Exec) =>
            {
                known
            }
            Verdict::Missing if has_second => None,
            Verdict::Missing if verdict::creates(call) => {
                self.directory_missed(place);
                None
            }
            Verdict::Missing | Verdict::Failed => {
                self.names.missed(place);
                None
            }
            Verdict::NotDirectory if !has_second => {
                if verdict::wants_directory(call, spelling) {
                    self.names.suspect(place);
                }
                self.names.not_directory(None);
                self.names.present(place)
            }
            _ => known,
        }
    }

    fn in_the_way(
        &mut self,
        call: &Call,
        place: &Place,
        kind: Option<FileKind>,
    ) -> Option<NodeKey> {
        let key = self.names.found(place, kind)?;
        let node = &mut self.names.nodes[key];
        let errno = call.outcome.errno();
        let likely = call.action() == Action::Mkdir
            || errno == Some(Errno::EISDIR) && call.action() != Action::Rename;
        if likely && node.is_undecided() {
            node.kind = FileKind::Directory;
        }
        if call.action() == Action::Remove && errno == Some(Errno::ENOTEMPTY) {
            self.names.not_empty(key);
        }
        Some(key)
    }

    /// Takes it that the directory of `place` is not there.
    pub(super) fn directory_missed(&mut self, place: &Place) {
        let Place::Entry(entry) = *place else { return };
        let directory = self.names.entries[entry].directory;
        if let Some(home) = self
            .names
            .home(directory)
            .filter(|_| self.names.nodes[directory].class.kind().is_none())
        {
            self.names.missed(&Place::Entry(home));
        }
    }

    fn remove(&mut self, place: &Place, node: NodeKey) {
        let Place::Entry(entry) = *place else { return };
        if self.names.nodes[node].kind == FileKind::Directory {
            self.names.emptied(node);
        }
        self.names.set(entry, State::Absent);
    }

    /// Takes a successful open, of `node` if the trace shows which file, and with its `real` path.
    fn opened(
        &mut self,
        task: TaskKey,
        call: &Call,
        node: Option<NodeKey>,
        real: Option<&Bytes>,
        acted: &mut Acted,
    ) {
        let Some(fd) = call.outcome.value() else { return };
        let flags = verdict::open_flags(call);
        let has = |bits| flags.is_some_and(|flags| flags & bits == bits);
        let open = match (node, &acted.named) {
            (Some(mut node), Some(named)) => {
                let mut spelled = named.path.clone();
                if has(O_TMPFILE) {
                    spelled = [&spelled[..], b"/(unnamed)"].concat().into();
                    node = self.names.unnamed_in(node);
                }
                let path = real.unwrap_or(&spelled).clone();
                let differs = path != spelled;
                let open = self.open(node, path, flags.map(|flags| flags & !O_CLOEXEC), false);
                self.opens[open].spelled = differs.then_some(spelled);
                self.note_use(node, flags.unwrap_or(O_RDONLY));
                self.describe(open, &call.fields, true);
                open
            }
            _ => self.inherit(Some(fd as i32), call.text(Text::OpenedPath), &call.fields),
        };
        if let Some(named) = acted.named.as_mut().filter(|_| !has(O_TMPFILE)) {
            named.kind = self.opens[open].file.kind;
        }
        if has(O_TRUNC) {
            self.list_as_altered(open, Alteration::Truncate);
        }
        self.blind.opened(&self.opens[open].file);
        acted.opened = Some(open);
        self.install_result(task, call, fd, open, has(O_CLOEXEC));
    }

    fn note_use(&mut self, node: NodeKey, flags: i64) {
        if flags & O_PATH != 0 {
            return;
        }
        let needs = match flags & O_ACCMODE {
            O_RDONLY => R_OK,
            O_WRONLY => W_OK,
            _ => R_OK | W_OK,
        };
        let file = &mut self.names.nodes[node];
        file.needs |= needs as u8;
        // A volume is `/dev/GROUP/NAME`, under any names.
        if flags & O_DIRECT != 0 && !file.sure && file.kind == FileKind::CharDevice {
            file.kind = FileKind::BlockDevice;
        }
        if flags & O_TRUNC != 0 {
            self.names.truncate(node, 0);
        }
    }

    /// Takes what a call did to the file that it found.
    fn act(&mut self, task: TaskKey, call: &Call, key: NodeKey) {
        let attribute = call.text(Text::Attribute);
        let Some(result) = call.outcome.value() else {
            match (attribute, call.outcome.errno()) {
                (Some(name), Some(Errno::ENODATA)) => self.names.saw_xattr(key, name, None),
                (Some(name), Some(Errno::EEXIST | Errno::ERANGE)) => {
                    let length = call.unsigned(Field::Count).map(|count| count.saturating_add(1));
                    self.names.saw_xattr(key, name, length);
                }
                _ => {}
            }
            return;
        };
        let node = &mut self.names.nodes[key];
        let has_path = node.home.is_some() || key == self.names.root;
        match (call.action(), attribute) {
            (Action::Chdir, _) if has_path => self.tasks.directories(task).cwd = key,
            (Action::Chroot, _) if has_path => self.tasks.directories(task).root = key,
            (Action::Chmod, _) => node.mode_changed = true,
            (Action::Access, _) => node.needs |= call.get(Field::Mode).unwrap_or(0) as u8 & 7,
            (Action::Exec, _) => node.needs |= X_OK as u8,
            (Action::Truncate, _) => {
                node.needs |= W_OK as u8;
                call.unsigned(Field::Count)
                    .into_iter()
                    .for_each(|size| self.names.truncate(key, size));
            }
            (Action::Fallocate, _) if node.holds_data() => self.allocate(key, call),
            (Action::GetAttribute, Some(name)) => {
                self.names.saw_xattr(key, name, Some(result as u64))
            }
            (Action::RemoveAttribute, Some(name)) => self.names.saw_xattr(key, name, Some(0)),
            (Action::SetAttribute, Some(name)) => {
                self.names.saw_xattr(key, name, call.has_flag(XATTR_REPLACE).then_some(0));
            }
            _ => {}
        }
    }
}

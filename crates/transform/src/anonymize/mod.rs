//! Replacing every name in a trace with a keyed pseudonym.
//!
//! A name gets the same pseudonym wherever it stands. That is what keeps the tree's shape: links,
//! renames and relative paths still lead where they did. So a name that is spared in one place is
//! spared in all, and [`Spared`] collects those names in a first pass.

mod kernel_words;
mod pseudonyms;
mod spared;

pub use pseudonyms::Pseudonyms;
pub use spared::Spared;

use iotape_model::{
    Action, BlindSpot, Bytes, Call, Damage, Event, EventKind, Header, Outcome, Source, SourceError,
    Stack, Text,
};

/// The user id that stands for any but root's.
const ORDINARY_USER: u32 = 1000;

/// A source with its names replaced.
pub struct Anonymized<'a, S> {
    source: S,
    header: Header,
    names: &'a mut Pseudonyms,
    current: Option<Event>,
    /// Those that are still to be told.
    blind_spots: Vec<BlindSpot>,
}

impl<'a, S: Source> Anonymized<'a, S> {
    /// Wraps `source`. Some of its `blind_spots` show only in its names, so they are told.
    pub fn new(source: S, names: &'a mut Pseudonyms, blind_spots: Vec<BlindSpot>) -> Self {
        let mut header = Header { anonymized: true, ..source.header().clone() };
        header.host = header.host.map(|host| names.word(&host));
        header.cwd = header.cwd.map(|cwd| names.path(&cwd));
        header.uid = header.uid.map(|uid| if uid == 0 { 0 } else { ORDINARY_USER });
        header.command = header.shareable_command().iter().map(|word| names.word(word)).collect();
        header.architecture =
            header.architecture.map(|name| names.word_unless(kernel_words::is_architecture, &name));
        // What follows the version can name the builder or the host.
        header.kernel = header.kernel.map(|release| {
            let version = release.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b'.'));
            version.copied().collect::<Vec<u8>>().into()
        });
        header.devices.iter_mut().for_each(|device| device.name = names.word(&device.name));
        Anonymized { source, header, names, current: None, blind_spots }
    }
}

impl<S: Source> Source for Anonymized<'_, S> {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        let last = self.current.take().map(|last| (last.time, last.tid, last.pid));
        self.current = self.source.next_event()?.cloned().or_else(|| {
            let (time, tid, pid) = last?;
            Some(Event { time, tid, pid, kind: EventKind::Blind(self.blind_spots.pop()?) })
        });
        if let Some(Event { kind: EventKind::Blind(told), .. }) = &self.current {
            self.blind_spots.retain(|spot| spot != told);
        }
        if let Some(event) = &mut self.current {
            replace_names(&mut event.kind, self.names);
        }
        Ok(self.current.as_ref())
    }

    fn damage(&self) -> Damage {
        self.source.damage()
    }
}

/// No arm is a wildcard, so that a new kind of event cannot slip through.
fn replace_names(event: &mut EventKind, names: &mut Pseudonyms) {
    match event {
        EventKind::Call(call) | EventKind::Pending(call) | EventKind::Submit(call) => {
            replace_in_call(call, names)
        }
        EventKind::Name(name) => *name = names.thread(name),
        EventKind::Cgroup(path) => *path = names.cgroup(path),
        EventKind::KernelWait(wait) => {
            // A function's name can tell of a module that is not public.
            wait.function = None;
            wait.holder.iter_mut().for_each(|holder| holder.name = names.thread(&holder.name));
        }
        EventKind::Directory(path) => *path = names.kernel_name(path),
        EventKind::Descriptor(descriptor) => {
            descriptor.path = descriptor.path.take().map(|path| names.kernel_name(&path))
        }
        EventKind::Mapping(mapping) => mapping.path = names.kernel_name(&mapping.path),
        EventKind::Mount(mount) => {
            mount.path = names.path(&mount.path);
            let known = kernel_words::file_system(&mount.file_system);
            mount.file_system = known.map_or_else(|| names.word(&mount.file_system), Bytes::from);
        }
        EventKind::Lookup(lookup) => lookup.name = names.path(&lookup.name),
        EventKind::Block(block) => {
            block.payload = block.payload.take().map(|payload| names.word(&payload))
        }
        EventKind::Complete(_)
        | EventKind::Spawn { .. }
        | EventKind::Superseded { .. }
        | EventKind::Exit { .. }
        | EventKind::Wait(_)
        | EventKind::Fault(_)
        | EventKind::Extent(_)
        | EventKind::Lost(_)
        | EventKind::Blind(_)
        | EventKind::Tick => {}
    }
}

fn replace_in_call(call: &mut Call, names: &mut Pseudonyms) {
    for (key, text) in call.texts().to_vec() {
        let replaced: Bytes = match key {
            Text::Path | Text::Path2 | Text::Target => names.path(&text),
            Text::FdPath | Text::Fd2Path | Text::OpenedPath => names.kernel_name(&text),
            Text::Stack => names.stack(&Stack(text.clone())).0,
            Text::Attribute => names.attribute(&text),
            // In strace's text, a line of the program's own output can pass for a call.
            Text::Name => names.word_unless(kernel_words::is_call, &text),
        };
        // The result of these calls is the length of the text.
        if let (Text::Target, Action::Readlink | Action::Getcwd, Some(length)) =
            (key, call.action(), call.outcome.value())
        {
            call.outcome =
                Outcome::Returned(length.saturating_add(replaced.len() as i64 - text.len() as i64));
        }
        call.set_text(key, replaced);
    }
}

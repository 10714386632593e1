//! What a call's time went to, so that waiting for a pipe is never taken for slow storage.

use iotape_model::constants::{F_OFD_SETLKW, F_SETLKW, F_SETLKW64, F_UNLCK, LOCK_NB, LOCK_UN};
use iotape_model::{Action, Call, CallOp, Field, FileKind, Interface};

/// What a call's time went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Activity {
    /// Calls on files, directories and block devices.
    Storage,
    /// Async requests on storage. They overlap each other and the calls that wait for them.
    AsyncStorage,
    /// Submitting async requests and waiting for them.
    AsyncWait,
    /// Calls that wait for a file lock.
    Locks,
    /// Calls on pipes.
    Pipes,
    /// Calls on sockets.
    Sockets,
    /// Calls on terminals.
    Terminals,
    /// Waiting for children.
    Children,
    /// Sleeping, polling and waiting for other threads.
    Sleep,
    /// Calls on descriptors that the trace neither opens nor describes.
    Unknown,
    /// The rest: making processes, memory, procfs, sysfs, character devices.
    Other,
}

impl Activity {
    /// Every activity, in order: `ALL[activity as usize] == activity`.
    pub const ALL: [Activity; 11] = [
        Self::Storage,
        Self::AsyncStorage,
        Self::AsyncWait,
        Self::Locks,
        Self::Pipes,
        Self::Sockets,
        Self::Terminals,
        Self::Children,
        Self::Sleep,
        Self::Unknown,
        Self::Other,
    ];

    /// What `op`'s time went to.
    #[inline(always)]
    pub fn of(op: &CallOp) -> Activity {
        let kind = op.file().map(|(_, kind)| kind);
        let activity = match op.call.action() {
            Action::Read | Action::Write => Self::on(kind),
            _ => Self::of_rarer(op, kind),
        };
        match activity {
            Self::Storage if op.interface != Interface::Call => Self::AsyncStorage,
            _ => activity,
        }
    }

    #[inline(never)]
    fn of_rarer(op: &CallOp, kind: Option<FileKind>) -> Activity {
        match op.call.action() {
            Action::Sleep => Self::Sleep,
            Action::Wait => Self::Children,
            Action::AsyncEnter => Self::AsyncWait,
            Action::Pipe => Self::Pipes,
            Action::Socket | Action::Socketcall | Action::Bind | Action::Connect => Self::Sockets,
            Action::Exec | Action::Unmap | Action::Remap | Action::AdviseMap => Self::Other,
            // Only a file can be synced, so that much is known of a descriptor of unknown kind.
            Action::Sync if matches!(kind, None | Some(FileKind::Unknown)) => Self::Storage,
            Action::Flock | Action::Fcntl if waits_for_lock(op.call) => Self::Locks,
            // Such a copy lasts as long as its peer likes. The sampler gives the file its part.
            Action::Copy => {
                let sides = [op.read, op.write].into_iter().flatten().map(|side| side.file.kind);
                Self::on(sides.into_iter().find(|kind| is_stream(*kind)).or(kind))
            }
            _ => Self::on(kind),
        }
    }

    #[inline]
    fn on(kind: Option<FileKind>) -> Activity {
        match kind {
            Some(kind) if kind.is_storage() => Self::Storage,
            Some(FileKind::Pipe) => Self::Pipes,
            Some(FileKind::Socket) => Self::Sockets,
            Some(FileKind::Terminal) => Self::Terminals,
            Some(FileKind::Unknown) => Self::Unknown,
            _ => Self::Other,
        }
    }

    /// Whether it is a call or an async request on storage.
    #[inline]
    pub fn is_storage(self) -> bool {
        matches!(self, Self::Storage | Self::AsyncStorage)
    }

    /// Its name in JSON.
    pub fn id(self) -> &'static str {
        self.names().0
    }

    /// Its name in tables.
    pub fn label(self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Storage => ("storage", "storage"),
            Self::AsyncStorage => ("async_storage", "async requests on storage (overlapping)"),
            Self::AsyncWait => ("async_wait", "submitting and reaping async requests"),
            Self::Locks => ("locks", "file locks"),
            Self::Pipes => ("pipes", "pipes"),
            Self::Sockets => ("sockets", "sockets"),
            Self::Terminals => ("terminals", "terminals"),
            Self::Children => ("children", "waiting for children"),
            Self::Sleep => ("sleep", "sleeps, polls and futexes"),
            Self::Unknown => ("unknown", "descriptors of unknown kind"),
            Self::Other => ("other", "other calls"),
        }
    }
}

fn is_stream(kind: FileKind) -> bool {
    matches!(kind, FileKind::Pipe | FileKind::Socket | FileKind::Terminal)
}

/// Whether a `flock` or `fcntl` asks for a lock and is willing to wait.
fn waits_for_lock(call: &Call) -> bool {
    let Some(command) = call.get(Field::Command) else { return false };
    match call.action() {
        Action::Flock => command & (LOCK_NB | LOCK_UN) == 0,
        _ => {
            matches!(command, F_SETLKW | F_SETLKW64 | F_OFD_SETLKW)
                && call.get(Field::Value) != Some(F_UNLCK)
        }
    }
}

//! Events as rows: a kind, a name, and some numbers and strings, each in a named column.

use iotape_model::{
    BlindSpot, BlockAction, BlockEvent, BlockOp, Bytes, Call, Cause, Completion, Descriptor,
    Device, Errno, EventKind, Extent, ExtentState, Fault, Fd, Field, Fields, Holder, KernelWait,
    Lookup, LookupResult, Mapping, Mount, Nanos, Outcome, Pid, Sector, Sys, Text, Tid, Wait,
};

macro_rules! named {
    ($(#[$doc:meta])* $set:ident { $($item:ident $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $set { $($item,)* }

        impl $set {
            pub const ALL: &[($set, &str)] = &[$(($set::$item, $name)),*];
        }
    };
}

named! {
    /// The kinds of event that tapes store.
    Kind {
        Call "call", Pending "pending", Submit "submit", Complete "complete", Spawn "spawn",
        Superseded "superseded", Exit "exit", Name "name", Directory "folder", Descriptor "descriptor",
        Mapping "mapping", Mount "mount", Wait "wait", Fault "fault", Lookup "lookup", Block "block",
        Extent "extent", Lost "lost", Blind "blind", Cgroup "cgroup", KernelWait "kernel_wait",
    }
}

named! {
    /// The columns of numbers beside those of [`Field`].
    Key {
        Duration "duration", Result "result", Error "error", Other "other", Status "status",
        Runnable "runnable", Uninterruptible "uninterruptible", AroundOffset "around_offset",
        AroundBytes "around_bytes", Write "write", Major "major", Slow "slow", Op "op", Sector "sector",
        Cpu "cpu", Sequence "sequence", Cgroup "cgroup", From "from", To "to", Object "object",
        Moved "moved", Slowdown "slowdown", Owner "owner", Unfinished "unfinished",
    }
}

const LOOKUPS: [(LookupResult, &str); 3] = [
    (LookupResult::Hit, "hit"),
    (LookupResult::NegativeHit, "negative_hit"),
    (LookupResult::Miss, "miss"),
];

/// The `op` column holds an index into this.
const OPS: [BlockOp; 6] = [
    BlockOp::Other,
    BlockOp::Read,
    BlockOp::Write,
    BlockOp::Flush,
    BlockOp::Discard,
    BlockOp::WriteZeroes,
];

static PLAIN_ACTIONS: [(BlockAction, &str); 12] = [
    (BlockAction::Queue, "queue"),
    (BlockAction::BackMerge, "back_merge"),
    (BlockAction::FrontMerge, "front_merge"),
    (BlockAction::GetRequest, "get_request"),
    (BlockAction::SleepRequest, "sleep_request"),
    (BlockAction::Requeue, "requeue"),
    (BlockAction::Issue, "issue"),
    (BlockAction::Complete, "complete"),
    (BlockAction::Plug, "plug"),
    (BlockAction::Insert, "insert"),
    (BlockAction::Bounce, "bounce"),
    (BlockAction::Message, "message"),
];

fn name_of<T: PartialEq>(table: &[(T, &'static str)], item: &T) -> &'static str {
    table.iter().find(|(known, _)| known == item).map_or("", |&(_, name)| name)
}

pub fn item_of<T: Clone>(table: &[(T, &str)], name: &[u8]) -> Option<T> {
    table.iter().find(|(_, known)| known.as_bytes() == name).map(|(item, _)| item.clone())
}

/// A value for some of the [`Key`]s.
#[derive(Default)]
pub struct Keys {
    pub present: u32,
    values: [i64; Key::ALL.len()],
}

impl Keys {
    #[inline]
    pub fn set(&mut self, key: Key, value: i64) {
        self.present |= 1 << key as u32;
        self.values[key as usize] = value;
    }

    #[inline]
    fn set_some(&mut self, key: Key, value: Option<i64>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<i64> {
        (self.present & 1 << key as u32 != 0).then(|| self.values[key as usize])
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Key, i64)> {
        let mut left = self.present;
        std::iter::from_fn(move || {
            let index = left.trailing_zeros() as usize;
            left &= left.wrapping_sub(1);
            Some((Key::ALL.get(index)?.0, self.values[index]))
        })
    }

    #[inline]
    fn set_outcome(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Returned(value) => self.set(Key::Result, value),
            Outcome::Failed(errno) => self.set(Key::Error, errno.map_or(0, |errno| errno.0.into())),
            Outcome::Unknown => {}
        }
    }

    #[inline]
    pub fn duration(&self) -> Option<Nanos> {
        self.get(Key::Duration).map(|time| Nanos(time as u64))
    }

    fn is(&self, key: Key) -> bool {
        self.get(key).is_some_and(|value| value != 0)
    }
}

/// From the columns of [`Key::Result`] and [`Key::Error`].
#[inline]
pub fn outcome(result: Option<i64>, error: Option<i64>) -> Outcome {
    match (result, error) {
        (Some(value), _) => Outcome::Returned(value),
        (None, Some(errno)) => Outcome::Failed((errno != 0).then_some(Errno(errno as u16))),
        (None, None) => Outcome::Unknown,
    }
}

/// An event's kind and name. The name is a call's, or that of a variant.
pub type Title = (Kind, &'static str);

/// Takes an event apart. Its fields and texts are its own call's, or else are put in `spare`.
#[inline]
pub fn split<'a>(
    event: &'a EventKind,
    keys: &mut Keys,
    spare: &'a mut Call,
) -> Option<(Title, &'a Call)> {
    keys.present = 0;
    let (kind, call) = match event {
        EventKind::Call(call) => (Kind::Call, call),
        EventKind::Pending(call) => (Kind::Pending, call),
        EventKind::Submit(call) => (Kind::Submit, call),
        _ => {
            spare.reset(Sys::Other);
            return Some((split_other(event, keys, spare)?, spare));
        }
    };
    keys.set_some(Key::Duration, call.duration.map(|time| time.0 as i64));
    keys.set_outcome(call.outcome);
    Some(((kind, call.sys.name()), call))
}

fn split_other(event: &EventKind, keys: &mut Keys, rest: &mut Call) -> Option<Title> {
    let kind = match event {
        EventKind::Call(_) | EventKind::Pending(_) | EventKind::Submit(_) | EventKind::Tick => {
            return None;
        }
        EventKind::Complete(Completion { ring, request, outcome }) => {
            rest.set(Field::Ring, *ring);
            rest.set(Field::Request, *request);
            keys.set_outcome(*outcome);
            Kind::Complete
        }
        EventKind::Spawn { child, flags } => {
            keys.set(Key::Other, child.0.into());
            rest.set(Field::Flags, *flags);
            Kind::Spawn
        }
        EventKind::Superseded { former } => {
            keys.set(Key::Other, former.0.into());
            Kind::Superseded
        }
        EventKind::Exit { status } => {
            keys.set_some(Key::Status, status.map(i64::from));
            Kind::Exit
        }
        EventKind::Name(name) => {
            rest.set_text(Text::Name, name.clone());
            Kind::Name
        }
        EventKind::Cgroup(path) => {
            rest.set_text(Text::Path, path.clone());
            Kind::Cgroup
        }
        EventKind::KernelWait(wait) => return Some(split_kernel_wait(wait, keys, rest)),
        EventKind::Directory(path) => {
            rest.set_text(Text::Path, path.clone());
            Kind::Directory
        }
        EventKind::Descriptor(descriptor) => split_descriptor(descriptor, keys, rest),
        EventKind::Mapping(Mapping { path, fields }) => {
            rest.fields = fields.clone();
            rest.set_text(Text::Path, path.clone());
            Kind::Mapping
        }
        EventKind::Extent(Extent { file: (device, inode), range, state }) => {
            rest.set(Field::Device, device.to_kernel().into());
            rest.set(Field::Inode, *inode as i64);
            rest.set(Field::Offset, range.start as i64);
            rest.set(Field::Count, range.end.wrapping_sub(range.start) as i64);
            return Some((Kind::Extent, state.name()));
        }
        EventKind::Mount(Mount { path, device, file_system }) => {
            rest.set(Field::Device, device.to_kernel().into());
            rest.set_text(Text::Path, path.clone());
            rest.set_text(Text::Name, file_system.clone());
            Kind::Mount
        }
        EventKind::Wait(Wait {
            duration,
            runnable,
            waker,
            uninterruptible,
            moved,
            object,
            slowdown,
        }) => {
            keys.set(Key::Duration, duration.0 as i64);
            keys.set(Key::Runnable, runnable.0 as i64);
            keys.set_some(Key::Other, waker.map(|tid| tid.0.into()));
            keys.set(Key::Uninterruptible, (*uninterruptible).into());
            keys.set_some(Key::Moved, moved.map(i64::from));
            keys.set_some(Key::Object, object.map(|object| object as i64));
            keys.set_some(Key::Slowdown, slowdown.map(i64::from));
            Kind::Wait
        }
        EventKind::Fault(fault) => split_fault(fault, keys, rest),
        EventKind::Lookup(Lookup { name, result, slow, duration }) => {
            rest.set_text(Text::Path, name.clone());
            keys.set(Key::Slow, (*slow).into());
            keys.set_some(Key::Duration, duration.map(|time| time.0 as i64));
            return Some((Kind::Lookup, name_of(&LOOKUPS, result)));
        }
        EventKind::Block(block) => return Some((Kind::Block, split_block(block, keys, rest))),
        EventKind::Lost(count) => {
            rest.set(Field::Count, *count as i64);
            Kind::Lost
        }
        EventKind::Blind(spot) => return Some((Kind::Blind, spot.id())),
    };
    Some((kind, ""))
}

fn split_kernel_wait(wait: &KernelWait, keys: &mut Keys, rest: &mut Call) -> Title {
    let KernelWait { duration, cause, function, holder, unfinished } = wait;
    keys.set(Key::Duration, duration.0 as i64);
    keys.set_some(Key::Unfinished, unfinished.then_some(1));
    function.iter().for_each(|function| rest.set_text(Text::Target, function.clone()));
    if let Some(Holder { tid, pid, name }) = holder {
        keys.set(Key::Other, tid.0.into());
        keys.set(Key::Owner, pid.0.into());
        rest.set_text(Text::Name, name.clone());
    }
    (Kind::KernelWait, cause.id())
}

fn split_descriptor(descriptor: &Descriptor, keys: &mut Keys, rest: &mut Call) -> Kind {
    let Descriptor { fd, ring, path, same_as, attributes } = descriptor;
    rest.fields = attributes.clone();
    rest.set(Field::Fd, fd.0.into());
    ring.iter().for_each(|&ring| rest.set(Field::Ring, ring));
    path.iter().for_each(|path| rest.set_text(Text::Path, path.clone()));
    if let Some((tid, fd)) = same_as {
        keys.set(Key::Other, tid.0.into());
        rest.set(Field::Fd2, fd.0.into());
    }
    Kind::Descriptor
}

fn split_fault(fault: &Fault, keys: &mut Keys, rest: &mut Call) -> Kind {
    let Fault { address, file, offset, bytes, around, write, major, fetched, duration } = *fault;
    address.into_iter().for_each(|address| rest.set(Field::Address, address as i64));
    if let Some((device, inode)) = file {
        rest.set(Field::Device, device.to_kernel().into());
        rest.set(Field::Inode, inode as i64);
    }
    rest.set(Field::Offset, offset as i64);
    rest.set(Field::Count, bytes as i64);
    keys.set_some(Key::AroundOffset, around.map(|(offset, _)| offset as i64));
    keys.set_some(Key::AroundBytes, around.map(|(_, bytes)| bytes as i64));
    fetched.into_iter().for_each(|bytes| rest.set(Field::Fetched, bytes as i64));
    keys.set(Key::Write, write.into());
    keys.set_some(Key::Major, major.map(i64::from));
    keys.set_some(Key::Duration, duration.map(|time| time.0 as i64));
    Kind::Fault
}

fn split_block(block: &BlockEvent, keys: &mut Keys, rest: &mut Call) -> &'static str {
    let BlockEvent {
        device,
        action,
        op,
        flags,
        sector,
        bytes,
        error,
        cpu,
        sequence,
        cgroup,
        inode,
        owner,
        payload,
    } = block;
    rest.set(Field::Device, device.to_kernel().into());
    keys.set(Key::Op, OPS.iter().position(|known| known == op).unwrap_or(0) as i64);
    rest.set(Field::Flags, (*flags).into());
    keys.set(Key::Sector, sector.0 as i64);
    rest.set(Field::Count, (*bytes).into());
    keys.set(Key::Error, (*error).into());
    keys.set(Key::Cpu, (*cpu).into());
    keys.set_some(Key::Sequence, sequence.map(i64::from));
    keys.set_some(Key::Cgroup, cgroup.map(|id| id as i64));
    inode.iter().for_each(|&inode| rest.set(Field::Inode, inode as i64));
    keys.set_some(Key::Owner, owner.map(|pid| pid.0.into()));
    payload.iter().for_each(|payload| rest.set_text(Text::Name, payload.clone()));
    let (name, value) = match *action {
        BlockAction::Unplug { requests, timer } => {
            (if timer { "timer_unplug" } else { "unplug" }, requests)
        }
        BlockAction::Split { at } => ("split", at.0),
        BlockAction::Remap { from, to, sector } => {
            keys.set(Key::From, from.to_kernel().into());
            keys.set(Key::To, to.to_kernel().into());
            ("remap", sector.0)
        }
        BlockAction::Other(code) => ("other", code.into()),
        _ => return name_of(&PLAIN_ACTIONS, action),
    };
    rest.set(Field::Value, value as i64);
    name
}

/// Puts together an event that holds no call; `None` if its name is unknown or a column is missing.
pub fn join(kind: Kind, name: &[u8], keys: &Keys, rest: &Call) -> Option<EventKind> {
    let other = keys.get(Key::Other).map(|tid| Tid(tid as u32));
    let text = |key| rest.text(key).cloned();
    let unsigned = |field| rest.get(field).map(|value| value as u64);
    Some(match kind {
        Kind::Call | Kind::Pending | Kind::Submit => return None,
        Kind::Complete => EventKind::Complete(Completion {
            ring: rest.get(Field::Ring)?,
            request: rest.get(Field::Request)?,
            outcome: outcome(keys.get(Key::Result), keys.get(Key::Error)),
        }),
        Kind::Spawn => EventKind::Spawn { child: other?, flags: rest.get(Field::Flags)? },
        Kind::Superseded => EventKind::Superseded { former: other? },
        Kind::Exit => EventKind::Exit { status: keys.get(Key::Status).map(|status| status as i32) },
        Kind::Name => EventKind::Name(text(Text::Name)?),
        Kind::Cgroup => EventKind::Cgroup(text(Text::Path)?),
        Kind::KernelWait => EventKind::KernelWait(KernelWait {
            duration: keys.duration()?,
            cause: Cause::of_id(name),
            function: text(Text::Target),
            holder: other
                .zip(keys.get(Key::Owner))
                .zip(text(Text::Name))
                .map(|((tid, pid), name)| Holder { tid, pid: Pid(pid as u32), name }),
            unfinished: keys.is(Key::Unfinished),
        }),
        Kind::Directory => EventKind::Directory(text(Text::Path)?),
        Kind::Descriptor => EventKind::Descriptor(join_descriptor(other, text(Text::Path), rest)?),
        Kind::Mapping => {
            EventKind::Mapping(Mapping { path: text(Text::Path)?, fields: rest.fields.clone() })
        }
        Kind::Extent => {
            let offset = unsigned(Field::Offset)?;
            EventKind::Extent(Extent {
                file: rest.device(Field::Device).zip(unsigned(Field::Inode))?,
                range: offset..offset.wrapping_add(unsigned(Field::Count)?),
                state: item_of(&ExtentState::ALL, name)?,
            })
        }
        Kind::Mount => EventKind::Mount(Mount {
            path: text(Text::Path)?,
            device: rest.device(Field::Device)?,
            file_system: text(Text::Name)?,
        }),
        Kind::Wait => EventKind::Wait(Wait {
            duration: keys.duration()?,
            runnable: Nanos(keys.get(Key::Runnable)? as u64),
            waker: other,
            uninterruptible: keys.is(Key::Uninterruptible),
            moved: keys.get(Key::Moved).map(|moved| moved != 0),
            object: keys.get(Key::Object).map(|object| object as u64),
            slowdown: keys.get(Key::Slowdown).and_then(|percent| percent.try_into().ok()),
        }),
        Kind::Fault => EventKind::Fault(Fault {
            address: unsigned(Field::Address),
            file: rest.device(Field::Device).zip(unsigned(Field::Inode)),
            offset: unsigned(Field::Offset)?,
            bytes: unsigned(Field::Count)?,
            around: keys
                .get(Key::AroundOffset)
                .zip(keys.get(Key::AroundBytes))
                .map(|(offset, bytes)| (offset as u64, bytes as u64)),
            write: keys.is(Key::Write),
            major: keys.get(Key::Major).map(|major| major != 0),
            fetched: rest.get(Field::Fetched).map(|bytes| bytes as u64),
            duration: keys.duration(),
        }),
        Kind::Lookup => EventKind::Lookup(Lookup {
            name: text(Text::Path)?,
            result: item_of(&LOOKUPS, name)?,
            slow: keys.is(Key::Slow),
            duration: keys.duration(),
        }),
        Kind::Block => EventKind::Block(join_block(name, keys, rest)?),
        Kind::Lost => EventKind::Lost(unsigned(Field::Count)?),
        Kind::Blind => {
            EventKind::Blind(*BlindSpot::ALL.iter().find(|spot| spot.id().as_bytes() == name)?)
        }
    })
}

fn join_descriptor(other: Option<Tid>, path: Option<Bytes>, rest: &Call) -> Option<Descriptor> {
    let mut attributes: Fields = rest.fields.clone();
    [Field::Fd, Field::Fd2, Field::Ring].into_iter().for_each(|field| attributes.remove(field));
    let same_as: Option<(Tid, Fd)> = other.zip(rest.fd(Field::Fd2));
    Some(Descriptor {
        fd: rest.fd(Field::Fd)?,
        ring: rest.get(Field::Ring),
        path,
        same_as,
        attributes,
    })
}

fn join_block(name: &[u8], keys: &Keys, rest: &Call) -> Option<BlockEvent> {
    let value = rest.get(Field::Value).map(|value| value as u64);
    let device = |key| keys.get(key).map(|number| Device::from_kernel(number as u32));
    let action = match name {
        b"unplug" | b"timer_unplug" => {
            BlockAction::Unplug { requests: value?, timer: name != b"unplug" }
        }
        b"split" => BlockAction::Split { at: Sector(value?) },
        b"remap" => BlockAction::Remap {
            from: device(Key::From)?,
            to: device(Key::To)?,
            sector: Sector(value?),
        },
        b"other" => BlockAction::Other(value? as u16),
        _ => item_of(&PLAIN_ACTIONS, name)?,
    };
    Some(BlockEvent {
        device: rest.device(Field::Device)?,
        action,
        op: *OPS.get(keys.get(Key::Op)? as usize).unwrap_or(&BlockOp::Other),
        flags: rest.get(Field::Flags)? as u16,
        sector: Sector(keys.get(Key::Sector)? as u64),
        bytes: rest.get(Field::Count)? as u32,
        error: keys.get(Key::Error)? as u16,
        cpu: keys.get(Key::Cpu)? as u32,
        sequence: keys.get(Key::Sequence).map(|number| number as u32),
        cgroup: keys.get(Key::Cgroup).map(|id| id as u64),
        inode: rest.get(Field::Inode).map(|inode| inode as u64),
        owner: keys.get(Key::Owner).map(|pid| Pid(pid as u32)),
        payload: rest.text(Text::Name).cloned(),
    })
}

//! Arguments that are structures or arrays. strace shows an address in place of one that it could
//! not read and `...` for what it left out, so every part is optional.

use super::aio::Request;
use super::arguments::Arguments;
use super::cursor::Cursor;
use super::names::Flags;
use iotape_model::constants::{F_SETFL, FICLONE, FICLONERANGE, FIONBIO};
use iotape_model::{Arg, Device, Field, Symbols, Sys, Text, handle_digest, takes_range};

impl Arguments {
    pub(super) fn structure(&mut self, sys: Sys, arg: Arg, mut value: Cursor) {
        match arg {
            Arg::LongPointer(field) | Arg::WidePointer(field) => self.pointed_to(field, value),
            Arg::PositionOut => self.pointed_to(Field::Value, value),
            Arg::RingOut => self.pointed_to(Field::Ring, value),
            Arg::Iovec => self.maybe(Field::Count, vector_bytes(value)),
            Arg::StatOut | Arg::StatxOut => self.status(value),
            Arg::Listing => self.maybe(Field::Value, entries(value)),
            Arg::FdPairOut => {
                let fds = value.items().into_iter().flatten();
                for (field, mut fd) in [Field::NewFd, Field::NewFd2].into_iter().zip(fds) {
                    self.maybe(field, fd.number());
                }
            }
            Arg::FcntlArgument if value.peek() != b'{' => {
                let sets_flags = self.fields.last() == Some(&(Field::Command, F_SETFL));
                let set = if sets_flags { Symbols::Open } else { Symbols::DescriptorFlags };
                self.named(Field::Value, set, &mut value);
            }
            Arg::RangePointer => self.numbers(&[Field::Offset, Field::Count], value),
            Arg::XattrArguments => self.xattr_arguments(value),
            Arg::FileHandle | Arg::FileHandleOut => {
                let handle = value.members().find(|(name, _)| *name == b"f_handle");
                self.maybe(Field::Value, handle.map(|(_, bytes)| handle_digest(bytes.0)));
            }
            Arg::SocketAddress => self.socket_path(value),
            Arg::Iocbs | Arg::IoEventsOut => {
                let parse = if sys == Sys::IoSubmit { Request::submitted } else { Request::reaped };
                self.requests.extend(value.items().into_iter().flatten().map_while(parse));
            }
            _ => self.plain_members(arg, value),
        }
    }

    fn maybe(&mut self, field: Field, value: Option<i64>) {
        self.fields.extend(value.map(|value| (field, value)));
    }

    fn pointed_to(&mut self, field: Field, mut value: Cursor) {
        if value.eat(b"[") || value.eat(b"{") {
            self.maybe(field, value.number());
        }
    }

    /// Keeps the source of a clone, and the range of a request that has one.
    pub(super) fn ioctl_argument(&mut self, mut rest: Cursor) {
        let Some(&(Field::Command, request)) = self.fields.last() else { return };
        if !rest.eat(b", ") {
            return;
        }
        match request {
            FICLONE => self.maybe(Field::Fd2, rest.number()),
            FICLONERANGE => {
                self.numbers(&[Field::Fd2, Field::Offset2, Field::Count, Field::Offset], rest)
            }
            FIONBIO => self.numbers(&[Field::Value], rest),
            _ if takes_range(request) => self.numbers(&[Field::Offset, Field::Count], rest),
            _ => {}
        }
    }

    /// An array of numbers, or a struct of them.
    fn numbers(&mut self, fields: &[Field], value: Cursor) {
        for (&field, mut number) in fields.iter().zip(value.items().into_iter().flatten()) {
            number.label();
            self.maybe(field, number.number());
        }
    }

    fn xattr_arguments(&mut self, value: Cursor) {
        for (name, mut member) in value.members() {
            if name == b"size" {
                self.maybe(Field::Count, member.number());
            } else if name == b"flags"
                && let Some(flags) = Flags::parse(&mut member)
                && let Some((_, earlier)) =
                    self.fields.iter_mut().rfind(|(field, _)| *field == Field::Flags)
            {
                *earlier |= flags.bits();
            }
        }
    }

    fn plain_members(&mut self, arg: Arg, value: Cursor) {
        for (name, mut member) in value.members() {
            let (field, set) = match (arg, name.strip_prefix(b"l_").unwrap_or(name)) {
                (Arg::OpenHow, b"flags") => (Field::Flags, Symbols::Open),
                (Arg::OpenHow, b"mode") => (Field::Mode, Symbols::FileMode),
                (Arg::OpenHow, b"resolve") => (Field::Value, Symbols::Resolve),
                (Arg::CloneArguments, b"flags") => (Field::Flags, Symbols::Clone),
                (Arg::RingParameters, b"flags") => (Field::Flags, Symbols::RingSetup),
                (Arg::FcntlArgument, b"type") => (Field::Value, Symbols::LockType),
                (Arg::FcntlArgument, b"whence") => (Field::Mode, Symbols::Whence),
                (Arg::FcntlArgument, b"start") => (Field::Offset, Symbols::Whence),
                (Arg::FcntlArgument, b"len") => (Field::Count, Symbols::Whence),
                _ => continue,
            };
            self.named(field, set, &mut member);
        }
    }

    fn status(&mut self, value: Cursor) {
        for (name, mut member) in value.members() {
            match name.strip_prefix(b"st_").or(name.strip_prefix(b"stx_")).unwrap_or_default() {
                b"mode" => _ = self.named(Field::FileMode, Symbols::FileMode, &mut member),
                b"size" => self.maybe(Field::Size, member.number()),
                b"ino" => self.maybe(Field::Inode, member.number()),
                b"nlink" => self.maybe(Field::Links, member.number()),
                b"blocks" => self.maybe(Field::Blocks, member.number()),
                b"dev" => self.maybe(Field::Device, device(member)),
                b"rdev" => self.maybe(Field::Special, device(member)),
                b"dev_major" => {
                    let minor = value.members().find(|(name, _)| *name == b"stx_dev_minor");
                    let minor = minor.and_then(|(_, mut minor)| minor.number());
                    self.maybe(Field::Device, kernel_device(member.number(), minor));
                    return;
                }
                _ => {}
            }
        }
    }

    fn socket_path(&mut self, value: Cursor) {
        let path = value.members().find(|(name, _)| matches!(*name, b"sun_path" | b"path"));
        if let Some(path) = path.and_then(|(_, mut path)| path.string()) {
            self.text(Text::Path, path);
        }
    }

    /// The place of `clone`'s flags among its arguments depends on the architecture.
    pub(super) fn clone_flags(&mut self, mut list: Cursor) {
        while let Some(mut item) = list.item() {
            if item.label() == b"flags" {
                self.named(Field::Flags, Symbols::Clone, &mut item);
            }
        }
    }
}

/// The summed length of an array of buffers, if all of them are shown.
pub(super) fn vector_bytes(array: Cursor) -> Option<i64> {
    array
        .items()?
        .try_fold(0i64, |sum, buffer| sum.checked_add(buffer.members().nth(1)?.1.number()?))
}

fn entries(mut listing: Cursor) -> Option<i64> {
    if let Some(mut entries) = listing.items() {
        return entries.try_fold(0, |count, entry| (entry.peek() == b'{').then_some(count + 1));
    }
    listing.through(b'*')?;
    listing.spaces();
    listing.number()
}

fn device(mut value: Cursor) -> Option<i64> {
    if !value.eat(b"makedev(") {
        return Some(Device::from_stat(value.number()? as u64).to_kernel().into());
    }
    kernel_device(value.item()?.number(), value.item()?.number())
}

fn kernel_device(major: Option<i64>, minor: Option<i64>) -> Option<i64> {
    Some(Device { major: major? as u32, minor: minor? as u32 }.to_kernel().into())
}

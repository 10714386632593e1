//! A call's arguments, read as the system call table directs.

use super::aio::Request;
use super::cursor::{Cursor, unescape};
use super::line::Ending;
use super::names::{Flags, note_flags};
use iotape_model::constants::AT_FDCWD;
use iotape_model::{Action, Arch, Arg, Bytes, Field, Outcome, Symbols, Sys, Text};
use std::collections::BTreeSet;
use std::ops::Range;

/// The arguments of many calls, one call after another.
pub(super) struct Arguments {
    /// Whose values numeric flags have.
    pub arch: Arch,
    pub fields: Vec<(Field, i64)>,
    /// Ranges of `bytes`.
    pub texts: Vec<(Text, Range<usize>)>,
    pub bytes: Vec<u8>,
    pub requests: Vec<Request>,
    /// The names of flags of file I/O that meant nothing to us.
    pub unknown_flags: BTreeSet<Bytes>,
}

/// A place in [`Arguments`]: one call's lie between two marks.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    pub fields: u32,
    pub texts: u32,
    pub requests: u32,
}

impl Arguments {
    pub fn new(arch: Arch) -> Arguments {
        let (fields, texts, bytes, requests, unknown_flags) = Default::default();
        Arguments { arch, fields, texts, bytes, requests, unknown_flags }
    }

    #[inline(always)]
    pub fn mark(&self) -> Mark {
        Mark {
            fields: self.fields.len() as u32,
            texts: self.texts.len() as u32,
            requests: self.requests.len() as u32,
        }
    }

    pub fn rewind(&mut self, mark: Mark) {
        self.fields.truncate(mark.fields as usize);
        self.texts.truncate(mark.texts as usize);
        self.bytes.truncate(self.texts.last().map_or(0, |(_, range)| range.end));
        self.requests.truncate(mark.requests as usize);
    }

    /// Reads all that follows a call's opening parenthesis; on failure, keeps nothing of it.
    #[inline(always)]
    pub fn read<'a>(&mut self, sys: Sys, name: &[u8], text: &'a [u8]) -> Option<Ending<'a>> {
        let mark = self.mark();
        let ending = if sys.args().is_empty() {
            Ending::find(text).map(|(_, ending)| ending)
        } else {
            self.read_listed(sys, Cursor(text))
        };
        match ending {
            None => self.rewind(mark),
            Some(_) if sys == Sys::Other => self.text(Text::Name, name),
            Some(Ending { decoration: Some(path), .. }) if sys.action() == Action::Open => {
                self.descriptor_path(Text::OpenedPath, path);
            }
            Some(Ending { outcome: Outcome::Returned(result), .. })
                if sys.action() == Action::Wait =>
            {
                let child = super::children::reaped(text, result);
                child.into_iter().for_each(|child| self.set(Field::EndedChild, child.into()));
            }
            Some(_) => {}
        }
        if ending.is_some_and(|ending| ending.injected) {
            self.set(Field::Injected, 1);
        }
        ending
    }

    #[inline(always)]
    fn read_listed<'a>(&mut self, sys: Sys, mut text: Cursor<'a>) -> Option<Ending<'a>> {
        if sys == Sys::Clone {
            self.clone_flags(text);
        } else {
            for (index, &arg) in sys.args().iter().enumerate() {
                if arg == Arg::IoctlArgument {
                    // It can have any form, so it is passed over below with whatever follows it.
                    self.ioctl_argument(text);
                    break;
                }
                if index > 0 && !text.eat(b", ") {
                    return Self::end_early(sys, arg, text);
                }
                if !matches!(text.peek(), b'0'..=b'9' | b'"') {
                    text.spaces();
                    if matches!(text.peek(), b')' | b'<') {
                        return Self::end_early(sys, arg, text);
                    }
                    text.label();
                }
                self.argument(sys, arg, &mut text)?;
                if text.peek() == b' ' {
                    pass_remarks(&mut text);
                }
            }
        }
        if text.peek() != b')' {
            text.eat(b" <unfinished ...>");
            if sys != Sys::Clone && !matches!(text.peek(), b',' | b')') {
                return None;
            }
            while text.item().is_some() {}
        }
        Ending::parse(text)
    }

    /// The list may stop before `missing` if that is optional, or if the call did not succeed.
    fn end_early<'a>(sys: Sys, missing: Arg, mut text: Cursor<'a>) -> Option<Ending<'a>> {
        text.spaces();
        text.eat(b"<unfinished ...>");
        let ending = Ending::parse(text)?;
        let optional = match missing {
            Arg::Octal => sys.action() == Action::Open,
            Arg::FcntlArgument => true,
            _ => sys == Sys::Fchmodat2 || sys == Sys::IoUringRegister,
        };
        (optional || ending.outcome == Outcome::Unknown).then_some(ending)
    }

    #[inline(always)]
    fn argument(&mut self, sys: Sys, arg: Arg, text: &mut Cursor) -> Option<()> {
        match arg {
            Arg::Descriptor(field) => self.descriptor(field, text)?,
            Arg::Skip if text.peek() == b'"' => {
                text.string()?;
                text.eat(b"...");
            }
            Arg::Size(field)
            | Arg::Long(field)
            | Arg::Wide(field)
            | Arg::LowHigh(field)
            | Arg::HighLow(field) => self.set(field, text.number()?),
            _ => self.rarer_argument(sys, arg, text)?,
        }
        Some(())
    }

    fn rarer_argument(&mut self, sys: Sys, arg: Arg, text: &mut Cursor) -> Option<()> {
        match arg {
            Arg::Skip => _ = text.skip_value()?,
            Arg::Address(field) => self.set(field, text.address()?),
            Arg::Int(field) | Arg::Unsigned(field) => {
                // Some of these are shown by name, and process ids can be decorated.
                if let Some(value) = Cursor(text.skip_value()?).number() {
                    let signed = matches!(arg, Arg::Int(_));
                    self.set(
                        field,
                        if signed { (value as i32).into() } else { (value as u32).into() },
                    );
                }
            }
            Arg::Pages(field) => {
                // Old versions show the count of pages.
                let value = text.number()?;
                self.set(field, if value % 4096 == 0 { value } else { value.checked_mul(4096)? });
            }
            Arg::Octal => self.set(Field::Mode, Flags::parse(text)?.bits()),
            Arg::Named(field, Symbols::Ioctl) => {
                let flags = Flags::parse(&mut Cursor(text.skip_value()?));
                if let Some(flags) = flags.filter(|flags| flags.unknown.is_empty()) {
                    self.set(field, flags.bits());
                }
            }
            Arg::Named(field, set) => self.named(field, set, text)?,
            Arg::TextIn(key) | Arg::TextOut(key) if text.peek() == b'"' => {
                let string = text.string()?;
                // A name that is cut short would be another name.
                if !text.eat(b"...") || key == Text::Path || key == Text::Path2 {
                    self.text(key, string);
                }
            }
            Arg::TextIn(_) | Arg::TextOut(_) => _ = text.address()?,
            _ => self.structure(sys, arg, Cursor(text.skip_value()?)),
        }
        Some(())
    }

    #[inline(always)]
    pub fn set(&mut self, field: Field, value: i64) {
        self.fields.push((field, value));
    }

    pub fn text(&mut self, key: Text, escaped: &[u8]) {
        let start = self.bytes.len();
        unescape(escaped, &mut self.bytes);
        self.texts.push((key, start..self.bytes.len()));
    }

    pub fn named(&mut self, field: Field, set: Symbols, text: &mut Cursor) -> Option<()> {
        let flags = Flags::parse(text)?;
        if set == Symbols::Open {
            self.set(field, flags.named | self.arch.canonical_open_flags(flags.numeric));
        } else if flags.unknown.is_empty() || field != Field::Command {
            self.set(field, flags.bits());
        }
        // Of the other sets, only the names that matter to files are known.
        use Symbols::*;
        if matches!(
            set,
            Open | Resolve
                | At
                | UnlinkAt
                | Whence
                | ReadWrite
                | Splice
                | SyncRange
                | Msync
                | Fallocate
                | Advice
                | Rename
                | Flock
        ) {
            note_flags(&mut self.unknown_flags, flags.unknown);
        }
        Some(())
    }

    #[inline(always)]
    fn descriptor(&mut self, field: Field, text: &mut Cursor) -> Option<()> {
        let fd = if text.eat(b"AT_FDCWD") { AT_FDCWD } else { text.number()? };
        self.set(field, (fd as i32).into());
        if text.peek() != b',' {
            text.comment();
            if text.peek() == b'<' {
                let key = if field == Field::Fd { Text::FdPath } else { Text::Fd2Path };
                self.descriptor_path(key, text.decoration()?);
                if text.eat(b"(deleted)") {
                    self.bytes.extend_from_slice(b" (deleted)");
                    self.texts.last_mut()?.1.end = self.bytes.len();
                }
            }
        }
        Some(())
    }

    /// Keeps what `-y` or `-yy` shows, in the words of `/proc/PID/fd`.
    fn descriptor_path(&mut self, key: Text, shown: &[u8]) {
        let path: &[u8] = match shown {
            [b'/' | b'\\', .., b'>'] => {
                &shown[..memchr::memrchr(b'<', shown).unwrap_or(shown.len())]
            }
            [b'A'..=b'Z', ..] => b"socket:[0]",
            [b'{', ..] => b"anon_inode:[eventfd]",
            _ if shown.starts_with(b"pid:") => b"anon_inode:[pidfd]",
            _ if shown.starts_with(b"signalfd:") => b"anon_inode:[signalfd]",
            _ => shown,
        };
        self.text(key, path);
    }
}

/// Passes over what can follow a value: a comment, a security context, a space before the end.
fn pass_remarks(text: &mut Cursor) {
    text.comment();
    if text.eat(b" [") {
        text.through(b']');
    }
    if matches!(text.0, [b' ', b')' | b',', ..]) {
        text.take(1);
    }
}

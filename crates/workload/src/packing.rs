//! The form of a node on disk: its fields in order, each number in as few bytes as it needs.
//!
//! Only this process reads what it wrote, so the form may change freely and is not checked.

use crate::{Dependency, Edge, Edges, Slot};
use iotape_model::{Errno, FileId, Nanos, Outcome, ProcessId, Sys, ThreadId};
use std::ffi::CStr;

/// A smaller number is one byte. A larger one is this plus its length less one, then its bytes.
const LONG: u8 = 248;

pub trait Pack<'a>: Sized {
    fn pack(&self, out: &mut Vec<u8>);
    /// Takes a value from the front of `bytes`.
    fn unpack(bytes: &mut &'a [u8]) -> Self;
}

/// Declares structs and enums whose fields can be packed, and makes them so too.
macro_rules! packed {
    () => {};
    ($(#[$meta:meta])* pub struct $name:ident $(<$life:lifetime>)? {
        $($(#[$doc:meta])* $field:ident: $type:ty,)*
    } $($rest:tt)*) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct $name $(<$life>)? { $($(#[$doc])* pub $field: $type,)* }

        impl<'a> crate::packing::Pack<'a> for $name $(<$life>)? {
            #[inline]
            fn pack(&self, out: &mut Vec<u8>) { $(self.$field.pack(out);)* }
            #[inline]
            fn unpack(bytes: &mut &'a [u8]) -> Self { $name { $($field: <$type>::unpack(bytes),)* } }
        }
        packed!($($rest)*);
    };
    ($(#[$meta:meta])* pub enum $name:ident $(<$life:lifetime>)? {
        $($(#[$doc:meta])* $variant:ident $({ $($field:ident: $type:ty),* })?,)*
    } $($rest:tt)*) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[allow(missing_docs, reason = "each variant's comment explains its fields")]
        pub enum $name $(<$life>)? { $($(#[$doc])* $variant $({ $($field: $type),* })?,)* }

        const _: () = {
            enum Tag { $($variant),* }
            impl<'a> crate::packing::Pack<'a> for $name $(<$life>)? {
                #[inline]
                fn pack(&self, out: &mut Vec<u8>) {
                    match self { $($name::$variant $({ $($field),* })? => {
                        out.push(Tag::$variant as u8);
                        $($($field.pack(out);)*)?
                    })* }
                }
                #[inline]
                fn unpack(bytes: &mut &'a [u8]) -> Self {
                    match [$(Tag::$variant),*][usize::unpack(bytes)] {
                        $(Tag::$variant => $name::$variant $({ $($field: <$type>::unpack(bytes)),* })?,)*
                    }
                }
            }
        };
        packed!($($rest)*);
    };
}
pub(crate) use packed;

impl Pack<'_> for u64 {
    #[inline(always)]
    fn pack(&self, out: &mut Vec<u8>) {
        if *self < LONG.into() {
            return out.push(*self as u8);
        }
        let (unused, mut bytes) = (self.leading_zeros() as usize / 8, [0; 9]);
        bytes[0] = u8::MAX - unused as u8;
        bytes[1..].copy_from_slice(&self.to_le_bytes());
        out.extend_from_slice(&bytes);
        out.truncate(out.len() - unused);
    }

    #[inline(always)]
    fn unpack(bytes: &mut &[u8]) -> u64 {
        let (first, rest) = (bytes[0], &bytes[1..]);
        if first < LONG {
            *bytes = rest;
            return first.into();
        }
        let length = usize::from(first - LONG) + 1;
        *bytes = &rest[length..];
        match rest.first_chunk() {
            Some(&word) => u64::from_le_bytes(word) & u64::MAX >> (64 - 8 * length),
            None => rest[..length].iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)),
        }
    }
}

/// Packs each type as another, given the conversions to that and back.
macro_rules! pack_as {
    ($($type:ty as $form:ty: $to:expr, $from:expr;)*) => {$(
        impl<'a> Pack<'a> for $type {
            #[inline(always)]
            fn pack(&self, out: &mut Vec<u8>) {
                let to: fn($type) -> $form = $to;
                to(*self).pack(out)
            }
            #[inline(always)]
            fn unpack(bytes: &mut &'a [u8]) -> Self {
                let from: fn($form) -> $type = $from;
                from(<$form>::unpack(bytes))
            }
        }
    )*};
}

pack_as! {
    i64 as u64: |value| value as u64, |value| value as i64;
    usize as u64: |value| value as u64, |value| value as usize;
    bool as u64: u64::from, |value| value != 0;
    Nanos as u64: |time| time.0, Nanos;
    FileId as u64: |id| id.0, FileId;
    ProcessId as u64: |id| id.0, ProcessId;
    ThreadId as u64: |id| id.0, ThreadId;
    Dependency as u64: |dependency| dependency.0, Dependency;
    Slot as u64: |slot| slot.0.into(), |value| Slot(value as u32);
    Sys as usize: |sys| sys as usize, |row| Sys::ALL[row];
    Edges<'a> as &'a [u8]: |edges| edges.0, Edges;
    &'a CStr as &'a [u8]: CStr::to_bytes_with_nul, |text| CStr::from_bytes_until_nul(text).unwrap_or_default();
    Outcome as i64: |outcome| match outcome {
        Outcome::Returned(value) => value.max(0),
        Outcome::Failed(Some(Errno(number))) => -1 - i64::from(number),
        Outcome::Failed(None) | Outcome::Unknown => i64::MIN,
    }, |value| match value {
        0.. => Outcome::Returned(value),
        _ => Outcome::Failed(u16::try_from(-1 - value).ok().map(Errno)),
    };
}

impl<'a> Pack<'a> for &'a [u8] {
    #[inline(always)]
    fn pack(&self, out: &mut Vec<u8>) {
        self.len().pack(out);
        if !self.is_empty() {
            out.extend_from_slice(self);
        }
    }

    #[inline(always)]
    fn unpack(bytes: &mut &'a [u8]) -> Self {
        let length = usize::unpack(bytes);
        bytes.split_off(..length).unwrap_or_default()
    }
}

impl<'a, T: Pack<'a>> Pack<'a> for Option<T> {
    #[inline(always)]
    fn pack(&self, out: &mut Vec<u8>) {
        self.is_some().pack(out);
        self.iter().for_each(|value| value.pack(out));
    }

    #[inline(always)]
    fn unpack(bytes: &mut &'a [u8]) -> Self {
        if bool::unpack(bytes) { Some(T::unpack(bytes)) } else { None }
    }
}

impl<'a, T: Pack<'a>, const N: usize> Pack<'a> for [T; N] {
    fn pack(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|value| value.pack(out));
    }

    fn unpack(bytes: &mut &'a [u8]) -> Self {
        std::array::from_fn(|_| T::unpack(bytes))
    }
}

impl Iterator for Edges<'_> {
    type Item = Edge;

    #[inline]
    fn next(&mut self) -> Option<Edge> {
        (!self.0.is_empty()).then(|| Edge::unpack(&mut self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Call, Op, PathArgument, PathOp};

    #[test]
    fn calls_read_back_as_they_were_written() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let [size, flags, value] = [(); 3].map(|()| random.i64(..) >> random.u32(..64));
            let text = [c"", c"/a", c"/a/name"][random.usize(..3)];
            let path =
                PathArgument { text, relative: random.usize(..300), base: Slot(random.u32(..)) };
            let op = Op::Path { path, flags, op: PathOp::Xattr { name: text, size } };
            let errno = random.bool().then(|| Errno(random.u16(..)));
            let recorded =
                if value < 0 { Outcome::Failed(errno) } else { Outcome::Returned(value) };
            let call = Call { recorded, ..Call::own(Sys::ALL[random.usize(..Sys::ALL.len())], op) };
            let mut bytes = Vec::new();
            call.pack(&mut bytes);
            let rest = &mut &bytes[..];
            assert_eq!((Call::unpack(rest), rest.len()), (call, 0));
        }
    }
}

//! A reader of BTF that works in place.
//!
//! aya's own builds every type, which takes 25 MiB for a kernel, and does not show their parts.

use foldhash::HashSet;

/// The kinds of type, by their numbers in the format.
pub(super) mod kind {
    pub const INTEGER: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const RESTRICT: u32 = 11;
    pub const FUNCTION: u32 = 12;
    pub const PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const SECTION: u32 = 15;
    pub const DECLARATION_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}
use kind::*;

/// Every type starts with three words: its name, its kind and count, and its size or another type.
const HEAD_BYTES: usize = 12;
const COUNT_BITS: u32 = 0xff_ffff;
/// The header of the format's first version, which has all that is read here.
const HEADER_BYTES: usize = 24;

/// The types of a kernel or of a BPF object.
pub(super) struct Types {
    bytes: Vec<u8>,
    /// Where each type starts, from the one with id 1 on.
    starts: Vec<u32>,
    strings: std::ops::Range<usize>,
}

/// The bytes of one type.
#[derive(Clone, Copy)]
pub(super) struct Type<'a>(&'a [u8]);

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(4 * index..)?.first_chunk()?))
}

impl<'a> Type<'a> {
    fn at(bytes: &'a [u8]) -> Option<Type<'a>> {
        let head = Type(bytes.get(..HEAD_BYTES)?);
        let rest = match head.kind() {
            INTEGER | VARIABLE | DECLARATION_TAG => 4,
            ARRAY => 12,
            STRUCT | UNION | SECTION | ENUM64 => 12 * head.count(),
            ENUM | PROTOTYPE => 8 * head.count(),
            _ => 0,
        };
        bytes.get(..HEAD_BYTES + rest).map(Type)
    }

    fn word(self, index: usize) -> u32 {
        word(self.0, index).unwrap_or(0)
    }

    fn kind(self) -> u32 {
        self.word(1) >> 24 & 0x1f
    }

    /// The number of its members or arguments.
    pub fn count(self) -> usize {
        (self.word(1) & COUNT_BITS) as usize
    }

    /// The id of the type that a pointer, a typedef or a function refers to.
    pub fn target(self) -> u32 {
        self.word(2)
    }

    /// The ids of the types that it holds by value.
    fn parts(self) -> impl Iterator<Item = u32> {
        let (first, count) = match self.kind() {
            STRUCT | UNION => (4, self.count()),
            ARRAY => (3, 1),
            TYPEDEF | VOLATILE | CONST | RESTRICT | TYPE_TAG => (2, 1),
            _ => (0, 0),
        };
        (0..count).map(move |part| self.word(first + 3 * part))
    }
}

impl Types {
    /// `None` if the bytes are not BTF.
    pub fn parse(bytes: Vec<u8>) -> Option<Types> {
        let section = |index| {
            let start = word(&bytes, 1)? as usize + word(&bytes, index)? as usize;
            let range = start..start + word(&bytes, index + 1)? as usize;
            (range.end <= bytes.len()).then_some(range)
        };
        let (mut left, strings) = (section(2)?, section(4)?);
        let mut starts = Vec::new();
        while !left.is_empty() {
            starts.push(left.start as u32);
            left.start += Type::at(&bytes[left.clone()])?.0.len();
        }
        Some(Types { bytes, starts, strings })
    }

    /// The type with this id.
    pub fn get(&self, id: u32) -> Option<Type<'_>> {
        Type::at(&self.bytes[*self.starts.get(id.checked_sub(1)? as usize)? as usize..])
    }

    /// Each type's id, and its first three words.
    fn heads(&self) -> impl Iterator<Item = (u32, Type<'_>)> {
        let head = |&start: &u32| Type(&self.bytes[start as usize..][..HEAD_BYTES]);
        (1..).zip(self.starts.iter().map(head))
    }

    /// The strings, from the type's name on.
    fn name_onwards(&self, of: Type) -> &[u8] {
        self.bytes[self.strings.clone()].get(of.word(0) as usize..).unwrap_or_default()
    }

    /// The id of the type with this kind and name.
    pub fn find(&self, kind: u32, name: &str) -> Option<u32> {
        let name = [name.as_bytes(), b"\0"].concat();
        let mut alike = self.heads().filter(|(_, head)| head.kind() == kind);
        alike.find(|&(_, head)| self.name_onwards(head).starts_with(&name)).map(|(id, _)| id)
    }

    /// The types that a relocation can start from, with their names.
    fn roots(&self) -> impl Iterator<Item = (u32, &[u8])> {
        let is_root = |head: Type| matches!(head.kind(), STRUCT | UNION | ENUM | ENUM64 | TYPEDEF);
        let roots = self.heads().filter(move |&(_, head)| is_root(head) && head.word(0) != 0);
        roots.map(|(id, head)| (id, crate::convention::until_zero(self.name_onwards(head))))
    }

    /// BTF with the same ids, in which the structs and enums that `object` has no use for are
    /// pointers to nothing. aya compares each of an object's types with every one of its kind.
    pub fn reduced_for(&self, object: &Types) -> Vec<u8> {
        let wanted: HashSet<&[u8]> = object.roots().map(|(_, name)| without_suffix(name)).collect();
        let named = self.roots().filter(|(_, name)| wanted.contains(name));
        let mut to_keep: Vec<u32> = named.map(|(id, _)| id).collect();
        let mut is_kept = vec![false; self.starts.len() + 1];
        while let Some(id) = to_keep.pop() {
            if let Some(kept) = self.get(id)
                && !std::mem::replace(&mut is_kept[id as usize], true)
            {
                to_keep.extend(kept.parts());
            }
        }

        let mut reduced = self.bytes[..HEADER_BYTES].to_vec();
        for (id, head) in self.heads() {
            let has_members =
                matches!(head.kind(), STRUCT | UNION | ENUM | ENUM64 | PROTOTYPE | SECTION);
            if has_members && !is_kept[id as usize] {
                let stand_in = [0, POINTER << 24, 0];
                reduced.extend_from_slice(bytemuck::bytes_of(&stand_in));
            } else {
                reduced.extend_from_slice(self.get(id).unwrap_or(head).0);
            }
        }
        let type_bytes = reduced.len() - HEADER_BYTES;
        let layout = [HEADER_BYTES, 0, type_bytes, type_bytes, self.strings.len()];
        let layout = layout.map(|number| number as u32);
        reduced[4..HEADER_BYTES].copy_from_slice(bytemuck::bytes_of(&layout));
        reduced.extend_from_slice(&self.bytes[self.strings.clone()]);
        reduced
    }
}

/// A name such as `bio___disk` stands for the kernel's `bio`.
fn without_suffix(name: &[u8]) -> &[u8] {
    &name[..name.windows(3).position(|three| three == b"___").unwrap_or(name.len())]
}

#[cfg(test)]
mod tests {
    use super::super::kernel::{section, types_of};
    use super::*;
    use aya_obj::btf::Btf;

    const CALLS: &[u8] = aya::include_bytes_aligned!("../../bpf/calls.bpf.o");
    const BLOCK: &[u8] = aya::include_bytes_aligned!("../../bpf/block.bpf.o");

    #[test]
    fn an_object_is_relocated_with_the_reduced_types_as_with_all() {
        // Another object's types stand in for a kernel's where those are not there to read.
        let kernel = std::fs::read("/sys/kernel/btf/vmlinux")
            .unwrap_or_else(|_| section(BLOCK, ".BTF").unwrap().into());
        for object in [CALLS, BLOCK] {
            let reduced = Types::parse(kernel.clone()).unwrap().reduced_for(&types_of(object));
            let [all, reduced] = [&kernel, &reduced].map(|types| {
                let mut object = aya_obj::Object::parse(object).unwrap();
                object.relocate_btf(&Btf::parse(types, Default::default()).unwrap()).unwrap();
                let code = object.functions.values().flat_map(|function| &function.instructions);
                code.map(|step| (step.code, step.off, step.imm)).collect::<Vec<_>>()
            });
            assert!(all == reduced);
        }
    }

    #[test]
    fn damaged_types_are_refused_or_read_without_a_panic() {
        let whole = section(BLOCK, ".BTF").unwrap().to_vec();
        let object = Types::parse(whole.clone()).unwrap();
        assert!(object.find(STRUCT, "bio").is_some() && object.find(STRUCT, "bi").is_none());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut damaged = whole.clone();
            damaged[random.usize(..2000)] = random.u8(..);
            Types::parse(damaged).map(|types| types.reduced_for(&object));
        }
        assert!(Types::parse(whole[..whole.len() - 1].to_vec()).is_none());
    }
}

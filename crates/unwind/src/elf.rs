//! Reading the parts of an ELF file that unwinding needs.

use crate::symbols::{Symbol, SymbolTable};
use crate::{go, locate};
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as Little, ReadCache, ReadRef, SectionIndex};
use std::cell::Cell;
use std::fs::File;
use std::io::Read;
use std::ops::Range;

/// The most that is read of one file. A part that would exceed it is left out.
const MOST_BYTES: u64 = 256 << 20;
const MOST_SEGMENTS: usize = 64;
const MOST_SECTIONS: usize = 4096;

type Header = FileHeader64<Little>;
type Sections<'a, R> = SectionTable<'a, Header, R>;

/// A stretch of the file, and the address that the linker gave it.
#[derive(Default)]
pub struct Section {
    pub address: u64,
    pub bytes: Vec<u8>,
}

/// What is kept of a file.
#[derive(Default)]
pub struct Elf {
    /// The offsets of each executable segment, and its address.
    pub segments: Vec<(Range<u64>, u64)>,
    pub eh_frame: Section,
    /// The table with the public names comes first.
    pub symbols: Vec<SymbolTable>,
}

/// A file that refuses to give more than a number of bytes. It is read and not mapped, since its
/// owner could truncate it.
#[derive(Clone, Copy)]
struct Rationed<'a> {
    file: &'a ReadCache<File>,
    left: &'a Cell<u64>,
}

impl<'a> ReadRef<'a> for Rationed<'a> {
    fn len(self) -> Result<u64, ()> {
        self.file.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.left.set(self.left.get().checked_sub(size).ok_or(())?);
        self.file.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        self.file.read_bytes_at_until(range, delimiter)
    }
}

impl Elf {
    /// `None` unless it is a 64-bit ELF file.
    pub fn read(file: File) -> Option<Elf> {
        Elf::parse(Rationed { file: &ReadCache::new(file), left: &Cell::new(MOST_BYTES) })
    }

    pub fn parse<'a>(data: impl ReadRef<'a>) -> Option<Elf> {
        let segments = Header::parse(data).ok()?.program_headers(Little, data).ok()?;
        let segments = &segments[..segments.len().min(MOST_SEGMENTS)];
        let sections = sections(data).unwrap_or_default();
        let section = |name: &str| {
            let (_, section) = sections.section_by_name(Little, name.as_bytes())?;
            Some((section.sh_addr(Little), section.data(Little, data).ok()?))
        };
        let eh_frame = section(".eh_frame").or_else(|| eh_frame_by_segments(segments, data));

        let table = |kind| symbol_table(&sections, data, kind);
        let full = table(elf::SHT_SYMTAB)
            .or_else(|| separate_symbols(build_id(segments, data)?))
            .or_else(|| compressed_symbols(section(".gnu_debugdata")?.1))
            .or_else(|| {
                let names = section(".gopclntab").or_else(|| section(".data.rel.ro.gopclntab"));
                go::symbols(names?.1, section(".text").map(|(address, _)| address))
            });
        let is_code = |segment: &&elf::ProgramHeader64<Little>| {
            segment.p_type(Little) == elf::PT_LOAD && segment.p_flags(Little) & elf::PF_X != 0
        };
        let place = |segment: &elf::ProgramHeader64<Little>| {
            let (offset, size) = segment.file_range(Little);
            (offset..offset.saturating_add(size), segment.p_vaddr(Little))
        };
        let (address, bytes) = eh_frame.unwrap_or_default();
        Some(Elf {
            segments: segments.iter().filter(is_code).map(place).collect(),
            eh_frame: Section { address, bytes: bytes.to_vec() },
            symbols: [table(elf::SHT_DYNSYM), full].into_iter().flatten().collect(),
        })
    }
}

fn sections<'a, R: ReadRef<'a>>(data: R) -> Option<Sections<'a, R>> {
    let sections = Header::parse(data).ok()?.sections(Little, data).ok()?;
    (sections.len() <= MOST_SECTIONS).then_some(sections)
}

/// Where the section headers have been stripped too, `.eh_frame_hdr` still points to `.eh_frame`.
fn eh_frame_by_segments<'a>(
    segments: &[elf::ProgramHeader64<Little>],
    data: impl ReadRef<'a>,
) -> Option<(u64, &'a [u8])> {
    let header = segments.iter().find(|segment| segment.p_type(Little) == elf::PT_GNU_EH_FRAME)?;
    let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(header.p_vaddr(Little));
    let header = gimli::EhFrameHdr::new(header.data(Little, data).ok()?, gimli::LittleEndian);
    let address = header.parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()?;
    segments.iter().filter(|segment| segment.p_type(Little) == elf::PT_LOAD).find_map(|segment| {
        let (offset, size) = segment.file_range(Little);
        let skipped = address.checked_sub(segment.p_vaddr(Little)).filter(|&at| at < size)?;
        Some((address, data.read_bytes_at(offset.checked_add(skipped)?, size - skipped).ok()?))
    })
}

fn symbol_table<'a, R: ReadRef<'a>>(
    sections: &Sections<'a, R>,
    data: R,
    kind: u32,
) -> Option<SymbolTable> {
    let section = sections.iter().find(|section| section.sh_type(Little) == kind)?;
    let entries: &[elf::Sym64<Little>] = section.data_as_array(Little, data).ok()?;
    let names = sections.section(SectionIndex(section.sh_link(Little) as usize)).ok()?;
    let is_function = |entry: &&elf::Sym64<Little>| {
        entry.st_type() == elf::STT_FUNC && !entry.is_undefined(Little)
    };
    let symbols = entries.iter().filter(is_function).map(|entry| Symbol {
        start: entry.st_value(Little),
        size: entry.st_size(Little).try_into().unwrap_or(0),
        name: entry.st_name(Little),
    });
    Some(SymbolTable::new(symbols.collect(), names.data(Little, data).ok()?.to_vec()))
}

fn build_id<'a>(
    segments: &[elf::ProgramHeader64<Little>],
    data: impl ReadRef<'a>,
) -> Option<&'a [u8]> {
    let notes = segments.iter().filter_map(|segment| segment.notes(Little, data).ok()?);
    let mut notes = notes.flat_map(|notes| notes.map_while(Result::ok));
    let id = notes.find(|note| {
        note.name() == elf::ELF_NOTE_GNU && note.n_type(Little) == elf::NT_GNU_BUILD_ID
    });
    id.map(|note| note.desc())
}

fn separate_symbols(build_id: &[u8]) -> Option<SymbolTable> {
    let file = ReadCache::new(locate::debug_file(build_id)?);
    let data = Rationed { file: &file, left: &Cell::new(MOST_BYTES) };
    symbol_table(&sections(data)?, data, elf::SHT_SYMTAB)
}

/// Fedora and its relatives leave a compressed symbol table in each stripped file.
fn compressed_symbols(packed: &[u8]) -> Option<SymbolTable> {
    let limited = liblzma::stream::Stream::new_stream_decoder(MOST_BYTES, 0).ok()?;
    let mut data = Vec::new();
    let decoder = liblzma::bufread::XzDecoder::new_stream(packed, limited);
    decoder.take(MOST_BYTES / 4).read_to_end(&mut data).ok()?;
    symbol_table(&sections(&data[..])?, &data[..], elf::SHT_SYMTAB)
}

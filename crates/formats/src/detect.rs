//! Tells a trace's format from its content.

use crate::{
    Error, Input, Place, Progress, Reader, blktrace, block_text, fio, ioapps, strace, tape,
};
use iotape_model::{Bytes, Damage, Event, Header, Origin, Source, SourceError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// How much of a file's start the formats' `detect` functions see.
const HEAD: usize = 256 << 10;
/// Block events among so many first lines make a block trace, even if strace's lines follow.
const FIRST_LINES: usize = 20;

/// An open trace.
pub struct Trace {
    /// Its events.
    pub source: Reader,
    /// How much of it has been read.
    pub progress: Arc<Progress>,
}

/// Opens the trace at `path`: a file, the prefix or a member of a set, or `-` for standard input.
pub fn open(path: &Path) -> Result<Trace, Error> {
    let member = if path.is_file() || path == Path::new("-") {
        None
    } else {
        blktrace::first_member(path).or_else(|| strace::first_member(path))
    };
    let mut input = Input::open(member.as_deref().unwrap_or(path), &Arc::default())?;
    input.stands_for_set = member.is_some();
    let mut trace = from_input(input)?;
    if let Some(warning) = unlisted_set(path, trace.source.header().origin) {
        trace.source = Box::new(Warned(trace.source, warning));
    }
    Ok(trace)
}

/// A warning, if `path` is named like a member of a set whose others cannot be looked for.
fn unlisted_set(path: &Path, origin: Origin) -> Option<String> {
    let is_member = match origin {
        Origin::Strace => strace::split_name(path).is_some(),
        Origin::Blktrace => blktrace::member_name(path).is_some(),
        _ => false,
    };
    let directory = path.parent().filter(|directory| !directory.as_os_str().is_empty());
    let error = is_member.then(|| directory.unwrap_or(Path::new(".")).read_dir())?.err()?;
    let path = Bytes::from(path);
    Some(format!(
        "{path}: read alone, since its directory cannot be listed for the rest of its set: {error}"
    ))
}

/// A reader with one more warning.
struct Warned(Reader, String);

impl Source for Warned {
    fn header(&self) -> &Header {
        self.0.header()
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        self.0.next_event()
    }

    fn damage(&self) -> Damage {
        let mut damage = self.0.damage();
        damage.warnings.push(self.1.clone());
        damage
    }
}

/// `path`, and the files of any set that it is the prefix or a member of.
pub fn files_of(path: &Path) -> Vec<PathBuf> {
    let per_cpu = blktrace::Set::find(path).map(|set| set.members.into_values().collect());
    let sets: [Vec<PathBuf>; 2] = [per_cpu.unwrap_or_default(), strace::members(path)];
    let is_read = |set: &Vec<PathBuf>| {
        !path.is_file() || set.iter().any(|member| member.file_name() == path.file_name())
    };
    sets.into_iter().filter(is_read).flatten().chain([path.into()]).collect()
}

/// Opens a trace of any format. A member of a set brings in the others.
pub fn from_input(mut input: Input) -> Result<Trace, Error> {
    let progress = input.progress.clone();
    let magic = input.head(8)?;
    // These are told without waiting for more, since they may come from a live pipe.
    if tape::detect(&magic) {
        return Ok(Trace { source: tape::open(input)?, progress });
    }
    if blktrace::detect(&magic, input.path.as_deref()) {
        return Ok(Trace { source: blktrace::open(input)?, progress });
    }
    let head = input.head(HEAD)?;
    let source = if ioapps::detect(&head) {
        ioapps::open(input)?
    } else if fio::detect(&head) {
        fio::open(input)?
    } else if blktrace::detect_text(&head, FIRST_LINES) {
        blktrace::open_text(input)?
    } else if strace::detect(&head, input.path.as_deref()) {
        strace::open(input)?
    } else if blktrace::detect_text(&head, usize::MAX) {
        blktrace::open_text(input)?
    } else {
        let problem = if head.is_empty() {
            "it is empty; record a trace with `iotape record -- CMD`"
        } else {
            "it is not a trace; iotape reads its own tapes, strace text, ioapps and blktrace files, fio logs, the text of blkparse, ftrace, perf script and biosnoop, and the MSR, Alibaba, Tencent, FIU and SPC sets"
        };
        let unknown = Error::invalid(&input.name, Place::Whole, problem);
        block_text::open_any(input, &head).ok_or(unknown)??
    };
    Ok(Trace { source, progress })
}

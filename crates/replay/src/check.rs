//! A dry run: what would make a replay differ, and what it would destroy.

use crate::prepare::layout::{self, Layout};
use crate::prepare::root::{self, Root};
use crate::prepare::space::Free;
use crate::prepare::{self, PrepareError};
use crate::{DirectUse, Options, Place, protected, sites};
use foldhash::HashSet;
use iotape_model::units::{Size, counted};
use iotape_model::{Bytes, PathMap, Placed, RuleEffect, path};
use iotape_resolve::{Alteration, Content, Item, STAND_IN_DIRECTORY, StartingTree};
use rustix::fs::{Access, AtFlags, CWD};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::os::fd::AsFd;

use std::path::Path;
use std::{fmt, io};

/// One cause of a replay that differs from its recording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The real path.
    pub path: Bytes,
    /// The kind of cause.
    pub cause: Cause,
    /// The particulars; safe to print.
    pub detail: String,
    /// For a file that is missing or too short, the size that it should have.
    pub bytes: Option<u64>,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.cause.name(), self.path, self.detail)
    }
}

/// The kinds of [`Problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A file or directory is not there.
    Missing,
    /// A file ends before the trace's reads do.
    TooShort,
    /// A file goes on where a read found its end.
    TooLong,
    /// Something is there that the trace found absent.
    MustNotExist,
    /// A file is where a directory should be, or the like.
    WrongKind,
    /// This user may not do what the trace does.
    NoPermission,
    /// The file system is too small.
    NoSpace,
    /// The storage would refuse the trace's direct I/O.
    Misaligned,
    /// The root is not one that iotape may reset, or the trace is beyond a limit.
    Refused,
}

impl Cause {
    /// Its name in output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::TooShort => "too short",
            Self::TooLong => "too long",
            Self::MustNotExist => "must not exist",
            Self::WrongKind => "wrong kind",
            Self::NoPermission => "no permission",
            Self::NoSpace => "no space",
            Self::Misaligned => "direct I/O",
            Self::Refused => "refused",
        }
    }

    fn at(self, path: impl Into<Bytes>, detail: impl ToString) -> Problem {
        Problem { path: path.into(), cause: self, detail: detail.to_string(), bytes: None }
    }
}

/// What stands in the way of a replay under `root`, or in place without one. Changes nothing.
pub fn check(tree: &StartingTree, root: Option<&Path>, map: &PathMap) -> Vec<Problem> {
    match root {
        Some(root) => under_root(tree, root, map).into_iter().collect(),
        None => in_place(tree, map),
    }
}

/// As [`check`], for a replay in `place` whose options may put directories under other roots, and
/// which makes this `direct` I/O.
pub fn check_replay(
    tree: &StartingTree,
    direct: &DirectUse,
    place: &Place,
    options: &Options,
) -> Vec<Problem> {
    let mut problems = match place {
        Place::Root(root) => match sites::require_apart(&options.roots(root)) {
            Err(nested) => vec![Cause::Refused.at(root.as_path(), nested)],
            Ok(()) => {
                let shares = sites::shares(root, options);
                shares.iter().filter_map(|(root, map)| under_root(tree, root, map)).collect()
            }
        },
        Place::InPlace { .. } => in_place(tree, &options.map),
    };
    problems
        .extend(direct.misfit(place, options).map(|it| Cause::Misaligned.at(it.path, it.detail)));
    problems
}

/// Whether this many copies of `tree` could be built in `root`.
pub(crate) fn admit(
    tree: &StartingTree,
    root: &Path,
    map: &PathMap,
    copies: u64,
) -> Result<(), PrepareError> {
    prepare::admit(tree, &Layout::new(tree, map), &Root::examine(root)?, copies)
}

/// A replay builds the root's files itself, so all that can stop it is what stops that.
fn under_root(tree: &StartingTree, root: &Path, map: &PathMap) -> Option<Problem> {
    Some(match admit(tree, root, map, 1).err()? {
        PrepareError::NoSpace { shortage, .. } => Cause::NoSpace.at(root, shortage),
        PrepareError::Io { error, .. } => cause_of(&error).at(root, error),
        error => {
            let (text, name) = (error.to_string(), format!("{} ", Bytes::from(root)));
            Cause::Refused.at(
                root,
                text.strip_prefix(&name).map_or(text.clone(), |rest| format!("it {rest}")),
            )
        }
    })
}

fn cause_of(error: &io::Error) -> Cause {
    match error.kind() {
        io::ErrorKind::NotFound => Cause::Missing,
        io::ErrorKind::NotADirectory => Cause::WrongKind,
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => Cause::NoPermission,
        _ => Cause::Refused,
    }
}

/// The problems so far, and the paths whose problem explains all that is under them.
#[derive(Default)]
struct Findings {
    problems: Vec<Problem>,
    causes: HashSet<Bytes>,
}

impl Findings {
    fn explains(&self, path: &[u8]) -> bool {
        let mut ends = (1..=path.len()).filter(|&at| path.get(at).is_none_or(|&byte| byte == b'/'));
        !self.causes.is_empty() && ends.any(|end| self.causes.contains(&path[..end]))
    }

    fn add_cause(&mut self, problem: Problem) {
        if self.causes.insert(problem.path.clone()) {
            self.problems.push(problem);
        }
    }
}

fn in_place(tree: &StartingTree, map: &PathMap) -> Vec<Problem> {
    let mut findings = Findings::default();
    findings.problems.extend(tree.beyond_limit.iter().map(|limit| Cause::Refused.at("/", limit)));
    let real = |traced: &[u8]| map.apply(traced).map(|path| Bytes::from(&path[..]));
    for item in tree.items.iter().filter(|item| !is_idle_stand_in(item, tree)) {
        let Some(path) = real(&item.path).filter(|path| !findings.explains(path)) else { continue };
        let found = match item.content {
            Content::Link(_) => fs::symlink_metadata(path.as_path()),
            _ => fs::metadata(path.as_path()),
        };
        match found {
            Ok(found) => compare(item, &path, &found, &mut findings),
            Err(error) => findings.add_cause(unreachable_item(item, &path, &error)),
        }
    }
    for path in tree.absent.iter().filter_map(|traced| real(traced)) {
        // A dangling link is as good as nothing to most calls.
        if !findings.explains(&path) && fs::metadata(path.as_path()).is_ok() {
            findings
                .add_cause(Cause::MustNotExist.at(path, "the trace finds nothing there at first"));
        }
    }
    // No trace shows the directory that the map sends a new file to.
    let mut receiving = BTreeSet::new();
    for (traced, _) in &tree.altered {
        map.each_covering(traced, |index, _| {
            if let RuleEffect::Move(new) = &map.rules()[index].effect {
                receiving.insert(path::split(new).0);
            }
        });
    }
    for directory in receiving.into_iter().map(Bytes::from) {
        if !findings.explains(&directory) && !directory.as_path().exists() {
            findings.add_cause(Cause::Missing.at(directory, "a directory that the map leads to"));
        }
    }
    findings.problems.extend(lack_of_space(tree, map));
    findings.problems
}

/// Whether this stands in for a starting directory that the trace neither shows nor uses.
fn is_idle_stand_in(item: &Item, tree: &StartingTree) -> bool {
    let is_inside =
        |path: &Bytes| path::under(path, &item.path).is_some_and(|rest| !rest.is_empty());
    let (there, altered) = (tree.items.iter(), tree.altered.iter());
    let paths = there.map(|item| &item.path).chain(altered.map(|(path, _)| path));
    *item.path == *STAND_IN_DIRECTORY.as_bytes()
        && item.needs == 0
        && !paths.chain(&tree.absent).any(is_inside)
}

/// Blames the highest directory on the way that is at fault, or else the item.
fn unreachable_item(item: &Item, path: &Bytes, error: &io::Error) -> Problem {
    let cause = cause_of(error);
    let failing = path.as_path().ancestors().take_while(|above| fs::metadata(above).is_err());
    let highest = failing.last().unwrap_or(path.as_path());
    match (cause, &item.content) {
        (Cause::Missing, _) if highest != path.as_path() => cause.at(highest, "a directory"),
        (Cause::Missing, Content::File(data)) => {
            let detail = format!("a file of {}", counted(data.size, "byte"));
            Problem { bytes: Some(data.size), ..cause.at(highest, detail) }
        }
        (Cause::Missing, content) => cause.at(highest, noun(content)),
        (Cause::Refused, _) => cause.at(highest, error),
        _ => cause.at(highest.parent().unwrap_or(highest), error),
    }
}

fn noun(content: &Content) -> &'static str {
    match content {
        Content::File(_) => "a file",
        Content::Directory(_) => "a directory",
        Content::Link(_) => "a link",
        Content::Pipe => "a named pipe",
        Content::Special => "a socket",
    }
}

fn compare(item: &Item, path: &Bytes, found: &Metadata, findings: &mut Findings) {
    let fits = match &item.content {
        // Of an empty file, the trace may only have shown that something is there.
        Content::File(data) => !found.is_dir() || data.size == 0 && item.needs & 2 == 0,
        Content::Directory(_) => found.is_dir(),
        Content::Link(_) => found.is_symlink(),
        Content::Pipe | Content::Special => !found.is_dir(),
    };
    if !fits {
        let detail = format!("the trace has {} there", noun(&item.content));
        return findings.add_cause(Cause::WrongKind.at(path.clone(), detail));
    }
    if let (Content::File(data), true) = (&item.content, found.is_file()) {
        let has = counted(found.len(), "byte");
        if found.len() < data.needed {
            let detail =
                format!("it has {has}, and the trace reads {}", counted(data.needed, "byte"));
            let problem = Cause::TooShort.at(path.clone(), detail);
            findings.problems.push(Problem { bytes: Some(data.size), ..problem });
        } else if data.read_to_end && found.len() > data.size {
            let detail = format!(
                "it has {has}, and the trace finds its end after {}",
                counted(data.size, "byte")
            );
            findings.problems.push(Cause::TooLong.at(path.clone(), detail));
        }
    }
    let verbs = [(Access::READ_OK, "read"), (Access::WRITE_OK, "write"), (Access::EXEC_OK, "run")];
    let refused = verbs.into_iter().find_map(|(access, verb)| {
        let needed = u32::from(item.needs) & access.bits() != 0 && !found.is_symlink();
        let tried =
            needed.then(|| rustix::fs::accessat(CWD, path.as_path(), access, AtFlags::EACCESS));
        Some(format!("cannot {verb} it: {}", io::Error::from(tried?.err()?)))
    });
    findings.problems.extend(refused.map(|detail| Cause::NoPermission.at(path.clone(), detail)));
}

fn lack_of_space(tree: &StartingTree, map: &PathMap) -> Vec<Problem> {
    let mut by_device: BTreeMap<u64, (Bytes, Free, u64)> = BTreeMap::new();
    for (directory, bytes) in layout::growth(tree, map) {
        let Ok(open) = root::nearest(directory.as_path()) else { continue };
        if let (Ok(found), Ok(free)) = (rustix::fs::fstat(&open), Free::at(open.as_fd())) {
            let needed = &mut by_device.entry(found.st_dev).or_insert((directory, free, 0)).2;
            *needed = needed.saturating_add(bytes);
        }
    }
    let short = by_device.into_values().filter(|(_, free, needed)| *needed > free.bytes);
    let problem = |(directory, free, needed): (Bytes, Free, u64)| {
        let detail = format!("the replay's writes need {}, but {}", Size(needed), free.describe());
        Cause::NoSpace.at(directory, detail)
    };
    short.map(problem).collect()
}

/// The real, unmapped files that exist and that a replay in place could alter, and those that it
/// would create where a new file can do harm.
pub fn endangered(tree: &StartingTree, map: &PathMap) -> Vec<(Bytes, Alteration)> {
    let at_risk = |traced: &Bytes| {
        let exists = match fs::symlink_metadata(traced.as_path()) {
            Ok(_) => true,
            // What cannot be looked up by its whole path may still be reached step by step.
            Err(error) => error.kind() == io::ErrorKind::InvalidFilename && traced.len() >= 4096,
        };
        map.place(traced) == Placed::Same && exists
    };
    let altered = tree.altered.iter().filter(|(path, _)| at_risk(path)).cloned();
    let created = protected::among(tree.created.iter(), map);
    altered.chain(created.into_iter().map(|path| (path, Alteration::Create))).collect()
}

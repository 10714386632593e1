//! Keeps a view's memory flat while temporary files come and go.
//!
//! A view has a row for each path. Once very many of those paths lead nowhere, the rows of those
//! that did little are folded into a row for their directory. Every total stays exact.

use crate::Access;
use foldhash::HashSet;
use iotape_model::{Bytes, Nanos, path};

/// Nothing is folded while no more paths than this were removed; likewise for missing paths.
const KEPT: usize = 10_000;
/// With this many directories that hold folded rows, a further one's go to a directory above it.
const DIRECTORIES: usize = 4096;

/// Whether a row's figures are small enough that nobody would look for it.
pub(crate) fn did_little(time: Nanos, bytes: u64) -> bool {
    time < Nanos(100_000_000) && bytes < 16 << 20
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    /// No call has found it.
    #[default]
    Missing,
    Present,
    Removed,
    /// The row is the sum of others.
    Folded,
}

/// What the trace has shown of whether a row's path leads anywhere.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Presence {
    state: State,
    /// Whether it was used since the last sweep. A name that is used over and over keeps its row.
    recent: bool,
}

impl Presence {
    pub(crate) const FOLDED: Presence = Presence { state: State::Folded, recent: false };

    #[inline]
    pub(crate) fn note(&mut self, access: &Access) {
        self.recent = true;
        self.state = match self.state {
            State::Folded => State::Folded,
            _ if access.hints.removes => State::Removed,
            state if access.missing => state,
            // A removed file can still be used through a descriptor.
            State::Removed if !access.hints.by_name => State::Removed,
            _ => State::Present,
        };
    }

    pub(crate) fn is_folded(self) -> bool {
        self.state == State::Folded
    }
}

/// A row as a [`Sweeper`] sees it.
pub(crate) struct Row<'a> {
    pub path: &'a Bytes,
    pub presence: &'a mut Presence,
    pub is_little: bool,
}

/// Chooses the rows to fold.
pub(crate) struct Sweeper {
    due_at: usize,
    folds_missing: bool,
    folds_removed: bool,
    directories: HashSet<Bytes>,
}

impl Default for Sweeper {
    fn default() -> Sweeper {
        let directories = HashSet::default();
        Sweeper { due_at: KEPT, folds_missing: false, folds_removed: false, directories }
    }
}

impl Sweeper {
    /// Whether a view with this many rows should sweep.
    #[inline]
    pub(crate) fn is_due(&self, rows: usize) -> bool {
        rows > self.due_at
    }

    /// Gives the place of each row to fold, and the directory that it goes to. A row that is folded
    /// already can move up, since its directory can be removed too. The `last` sweep spares no row
    /// for being recent.
    pub(crate) fn sweep<'a>(
        &mut self,
        rows: impl Iterator<Item = Row<'a>>,
        last: bool,
    ) -> Vec<(usize, Bytes)> {
        let (mut all, mut missing, mut removed, mut idle) = (0, 0, 0, Vec::new());
        for (at, Row { path, presence, is_little }) in rows.enumerate() {
            let state = presence.state;
            all += 1;
            missing += usize::from(state == State::Missing);
            removed += usize::from(state == State::Removed);
            let is_idle = !std::mem::take(&mut presence.recent) || last;
            let may_go = state == State::Folded || state != State::Present && is_idle && is_little;
            if may_go && path.starts_with(b"/") {
                idle.push((at, path, state));
            }
        }
        self.folds_missing |= missing > KEPT;
        self.folds_removed |= removed > KEPT;
        idle.retain(|(_, _, state)| match state {
            State::Missing => self.folds_missing,
            State::Removed => self.folds_removed,
            _ => true,
        });
        let gone: HashSet<&[u8]> = idle.iter().map(|(_, path, _)| &path[..]).collect();
        self.directories.retain(|directory| !gone.contains(&directory[..]));
        let left = all - idle.len();
        self.due_at = left + (KEPT / 2).max(left / 4);
        idle.into_iter().map(|(at, path, _)| (at, self.directory_for(path, &gone))).collect()
    }

    fn directory_for(&mut self, path: &[u8], gone: &HashSet<&[u8]>) -> Bytes {
        let mut directory = path::split(path).0;
        loop {
            if let Some(known) = self.directories.get(directory) {
                return known.clone();
            }
            let has_room = self.directories.len() < DIRECTORIES && !gone.contains(directory);
            if has_room || directory.len() <= 1 {
                self.directories.insert(directory.into());
            } else {
                directory = path::split(directory).0;
            }
        }
    }
}

/// Folds some rows into those of other paths, which `new` makes where there are none, and closes the
/// gaps. It gives each row's new place, by its old one.
pub(crate) fn fold<T>(
    rows: &mut Vec<T>,
    moves: &[(usize, Bytes)],
    path_of: impl Fn(&T) -> &Bytes,
    new: impl Fn(&T, &Bytes) -> T,
    merge: impl Fn(&mut T, &T),
) -> Vec<u32> {
    let (mut places, mut moves) = (Vec::with_capacity(rows.len()), moves.iter().peekable());
    let (mut sums, mut sum_places) = (Vec::new(), foldhash::HashMap::default());
    let targets: HashSet<&Bytes> = moves.clone().map(|(_, into)| into).collect();
    let (mut kept, mut summed) = (0, Vec::new());
    rows.retain(|row| {
        let moved = moves.next_if(|(at, _)| *at == places.len()).map(|(_, into)| into);
        let Some(into) = moved.or_else(|| targets.get(path_of(row)).copied()) else {
            places.push(kept);
            kept += 1;
            return true;
        };
        let sum = *sum_places.entry(into).or_insert_with(|| {
            sums.push(new(row, into));
            sums.len() - 1
        });
        merge(&mut sums[sum], row);
        summed.push(places.len());
        places.push(sum as u32);
        false
    });
    summed.into_iter().for_each(|at| places[at] += kept);
    rows.append(&mut sums);
    places
}

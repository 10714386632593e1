//! What a prediction is asked about.

use crate::disk::{Disk, FileSystem};
use crate::kernel::cache::CacheStart;
use crate::program::{Program, Work};
use iotape_analyze::Rule;
use iotape_model::path::under;
use iotape_model::{Bytes, Glob};

/// The storage that a program is to run on, and the changes to the program.
#[derive(Clone, Debug, Default)]
pub struct Scenario {
    /// The disk for the files that move; without one they keep their recorded times.
    pub disk: Option<Disk>,
    /// The directories that move to it; if there is none, all do. In a block trace, devices.
    pub only: Vec<Bytes>,
    /// The directories that have a disk of their own. A file goes to the deepest that it lies under.
    pub places: Vec<(Bytes, Disk)>,
    /// The bytes of the page cache; without a number, as many as in the recording.
    pub memory: Option<u64>,
    /// What the page cache holds at the start.
    pub cache: CacheStart,
    /// The files whose syncs are left out.
    pub without_syncs: Vec<Glob>,
    /// The calls whose times are to be measured.
    pub goal: Option<Rule>,
}

/// What a scenario means for one path.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fate {
    /// Its place among the plan's disks, if it moves.
    pub disk: Option<u16>,
    pub is_unsynced: bool,
    pub is_watched: bool,
}

/// A scenario, worked out for one program.
pub(crate) struct Plan {
    pub disks: Vec<(Disk, FileSystem)>,
    /// By name.
    pub fates: Vec<Fate>,
}

impl Scenario {
    /// The same on another disk.
    pub fn on(&self, disk: &Disk) -> Scenario {
        Scenario { disk: Some(disk.clone()), ..self.clone() }
    }

    /// Whether the syncs of the file at `path` are left out.
    pub fn leaves_out_syncs(&self, path: &[u8]) -> bool {
        self.without_syncs.iter().any(|glob| glob.matches_tail(path))
    }

    /// Whether `path` is among those that `only` chooses.
    pub(crate) fn moves(&self, path: &[u8]) -> bool {
        self.only.is_empty()
            || path.is_empty()
            || self.only.iter().any(|top| under(path, top).is_some())
    }

    pub(crate) fn plan(&self, program: &Program) -> Plan {
        let disks =
            Vec::from_iter(self.disk.iter().chain(self.places.iter().map(|place| &place.1)));
        let first_place = usize::from(self.disk.is_some());
        let fate = |path: &Bytes| {
            let places = self.places.iter().map(|(directory, _)| directory).enumerate();
            let above = places.filter(|(_, top)| !path.is_empty() && under(path, top).is_some());
            let place = above.max_by_key(|(_, top)| top.len()).map(|(at, _)| at + first_place);
            let main = (self.disk.is_some() && self.moves(path)).then_some(0);
            Fate {
                disk: place.or(main).map(|at| at as u16),
                is_unsynced: self.leaves_out_syncs(path),
                is_watched: self.goal.as_ref().is_some_and(|goal| goal.matches_path(path)),
            }
        };
        let fates = Vec::from_iter(program.names.iter().map(fate));
        let with_file_system = |(at, disk): (usize, &Disk)| {
            let recorded = || recorded_file_system(program, &fates, at as u16);
            (disk.clone(), disk.file_system.unwrap_or_else(recorded))
        };
        Plan { disks: disks.into_iter().enumerate().map(with_file_system).collect(), fates }
    }
}

/// The file system that most of the paths written on a disk were on in the recording.
fn recorded_file_system(program: &Program, fates: &[Fate], disk: u16) -> FileSystem {
    let Work::Calls(calls) = &program.work else { return FileSystem::default() };
    let moved = calls.file_systems.iter().zip(fates).filter(|(_, fate)| fate.disk == Some(disk));
    let votes = |kind: &FileSystem| moved.clone().filter(|(was, _)| **was == Some(*kind)).count();
    let kinds = [FileSystem::Btrfs, FileSystem::Xfs, FileSystem::Ext4];
    kinds.into_iter().max_by_key(votes).unwrap_or_default()
}

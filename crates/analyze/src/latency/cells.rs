//! One interval's totals. They are kept by file whatever the rows stand for, since rules are.

use super::{By, Row, Settings, container_label, process_label};
use crate::{Measure, Op, Rule, Sample};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use iotape_model::{Bytes, FileKind, Mount, Pid, path};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::BuildHasher;

/// At this many cells, the half with the least time lose their paths and are summed.
const MOST_CELLS: usize = 50_000;

pub(super) struct Cell {
    /// Absent in a sum of lesser cells.
    pub path: Option<Bytes>,
    pid: Pid,
    /// A bit for each rule that covers it.
    pub rules: u128,
    pub row: Row,
}

#[derive(Default)]
pub(super) struct Cells {
    table: HashTable<Cell>,
    hasher: RandomState,
    summed: HashMap<(Op, Option<Bytes>, bool, u128), Cell>,
    mounts: BTreeSet<Bytes>,
}

/// The rules that cover a sample. Waiting on a pipe, a socket or a person is no fault, so only a
/// rule with a glob covers those.
pub(super) fn rules_for(rules: &[Rule], op: Op, path: &Bytes, sample: &Sample) -> u128 {
    let plain = sample.is_storage() || path.starts_with(b"/") && sample.kind != FileKind::Terminal;
    let covering = rules
        .iter()
        .zip(0..u128::BITS)
        .filter(|(rule, _)| (plain || rule.has_glob()) && rule.covers(op, path));
    covering.fold(0, |rules, (_, bit)| rules | 1 << bit)
}

/// Adds up the rows that have the same op and name, and puts the longest time first.
pub(super) fn merged(rows: impl Iterator<Item = Row>) -> Vec<Row> {
    let mut rows: Vec<Row> = rows.collect();
    rows.sort_unstable_by(|a, b| (a.op, &a.name, a.storage).cmp(&(b.op, &b.name, b.storage)));
    rows.dedup_by(|row, kept| {
        let same = (row.op, &row.name, row.storage) == (kept.op, &kept.name, kept.storage);
        if same {
            kept.merge(row);
        }
        same
    });
    rows.sort_by_key(|row| Reverse((row.name.is_some(), row.measure.time())));
    rows
}

impl Cells {
    pub(super) fn mount(&mut self, mount: &Mount) {
        self.mounts.insert(mount.path.clone());
    }

    #[inline]
    pub(super) fn add(&mut self, settings: &Settings, op: Op, path: &Bytes, sample: &Sample) {
        let units = sample.duration.map(|duration| duration.0 / settings.unit.0.max(1));
        let pid = if settings.by == By::Process { sample.pid() } else { Pid(0) };
        let cgroup = sample.cgroup().filter(|_| matches!(settings.by, By::Process | By::Container));
        // A name can be a file's at one time and a socket's at another.
        let key = (Some(path), op, pid, cgroup, sample.is_storage());
        let hash = self.hasher.hash_one(key);
        match self.table.find_mut(hash, |cell| cell.key() == key) {
            Some(cell) => cell.row.add(sample, units),
            None => self.insert(settings, (op, path, pid, cgroup), sample).row.add(sample, units),
        }
    }

    fn insert(
        &mut self,
        settings: &Settings,
        (op, path, pid, cgroup): (Op, &Bytes, Pid, Option<&Bytes>),
        sample: &Sample,
    ) -> &mut Cell {
        if self.table.len() >= MOST_CELLS {
            self.sum_lesser_half(settings.by);
        }
        let row = Row {
            op,
            name: Some(self.name(settings.by, path, sample)),
            storage: sample.is_storage(),
            cgroup: cgroup.cloned(),
            measure: Measure::default(),
            powers: Vec::new(),
        };
        let rules = rules_for(&settings.rules, op, path, sample);
        let cell = Cell { path: Some(path.clone()), pid, rules, row };
        let hash = |cell: &Cell| self.hasher.hash_one(cell.key());
        self.table.insert_unique(hash(&cell), cell, hash).into_mut()
    }

    fn name(&self, by: By, path: &Bytes, sample: &Sample) -> Bytes {
        match by {
            By::File => path.clone(),
            By::Process => process_label(sample.process(), sample.pid()),
            By::Container if sample.is_request => "(block requests)".into(),
            By::Container => container_label(sample.cgroup()),
            _ if !sample.is_storage() => format!("({})", sample.kind.name()).into_bytes().into(),
            _ if sample.kind == FileKind::BlockDevice && by == By::Mount => path.clone(),
            By::Mount => self.mount_of(path).unwrap_or_else(|| "(unknown mount)".into()),
            // Requests are the effect of calls, and adding the two would count I/O twice.
            By::Op if sample.kind == FileKind::BlockDevice && !path.starts_with(b"/") => {
                "(block requests)".into()
            }
            By::Op => "(storage)".into(),
        }
    }

    fn mount_of(&self, path: &[u8]) -> Option<Bytes> {
        path::ancestors(path).find_map(|above| self.mounts.get(above)).cloned()
    }

    fn sum_lesser_half(&mut self, by: By) {
        let mut times: Vec<_> = self.table.iter().map(|cell| cell.row.measure.time()).collect();
        let median = *times.select_nth_unstable(MOST_CELLS / 2).1;
        for mut cell in self.table.extract_if(|cell| cell.row.measure.time() <= median) {
            cell.path = None;
            cell.row.name.take_if(|_| by == By::File);
            let key = (cell.row.op, cell.row.name.clone(), cell.row.storage, cell.rules);
            self.summed.entry(key).and_modify(|sum| sum.row.merge(&cell.row)).or_insert(cell);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// Empties the interval.
    pub(super) fn take(&mut self) -> Vec<Cell> {
        self.table.drain().chain(self.summed.drain().map(|(_, cell)| cell)).collect()
    }
}

impl Cell {
    #[inline]
    fn key(&self) -> (Option<&Bytes>, Op, Pid, Option<&Bytes>, bool) {
        (self.path.as_ref(), self.row.op, self.pid, self.row.cgroup.as_ref(), self.row.storage)
    }
}

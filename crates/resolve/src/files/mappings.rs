//! The files that are mapped into an address space.

use super::opens::{OpenKey, Opens};
use super::{Acted, Files, TaskKey};
use crate::Alteration;
use iotape_model::constants::*;
use iotape_model::{Action, Call, Fault, Field, Fields, Mapping, PAGE};
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Copy)]
struct Region {
    end: u64,
    open: OpenKey,
    /// What makes an offset in the file of an address, when added with wrapping.
    shift: u64,
}

/// Regions by their first address. Each holds its open file.
#[derive(Default)]
pub struct Space(BTreeMap<u64, Region>);

impl Space {
    fn at(&self, address: u64) -> Option<OpenKey> {
        self.region_at(address).map(|region| region.open)
    }

    fn region_at(&self, address: u64) -> Option<&Region> {
        self.0.range(..=address).next_back().map(|(_, at)| at).filter(|at| address < at.end)
    }

    /// Puts a file from an offset on, or memory of another kind, in place of whatever was in the range.
    fn map(&mut self, start: u64, length: u64, file: Option<(OpenKey, u64)>, opens: &mut Opens) {
        let end = start.saturating_add(length.div_ceil(PAGE).saturating_mul(PAGE));
        if start == end {
            return;
        }
        let region = file.map(|(open, offset)| Region {
            end,
            open: opens.hold(open),
            shift: offset.wrapping_sub(start),
        });
        while let Some((&from, &old)) = self.0.range(..end).next_back()
            && old.end > start
        {
            self.0.remove(&from);
            if from < start {
                self.0.insert(from, Region { end: start, open: opens.hold(old.open), ..old });
            }
            if old.end > end {
                self.0.insert(end, Region { open: opens.hold(old.open), ..old });
            }
            opens.let_go(old.open);
        }
        self.0.extend(region.map(|region| (start, region)));
    }

    pub fn copy(&self, opens: &mut Opens) -> Space {
        self.held().for_each(|open| _ = opens.hold(open));
        Space(self.0.clone())
    }

    /// The addresses of each region, its open file, and its offset in that.
    pub fn regions(&self) -> impl Iterator<Item = (Range<u64>, OpenKey, u64)> {
        self.0.iter().map(|(&start, it)| (start..it.end, it.open, start.wrapping_add(it.shift)))
    }

    pub fn held(&self) -> impl Iterator<Item = OpenKey> {
        self.0.values().map(|region| region.open)
    }
}

impl Files {
    /// The open file that is mapped at the call's address.
    pub(super) fn mapped(&self, task: TaskKey, call: &Call) -> Option<OpenKey> {
        let space = &self.tasks.spaces[self.tasks[task].space].value;
        space.at(call.get(Field::Address)? as u64)
    }

    /// The offset in that file of the call's address.
    pub(super) fn mapped_offset(&self, task: TaskKey, call: &Call) -> Option<u64> {
        let space = &self.tasks.spaces[self.tasks[task].space].value;
        let address = call.get(Field::Address)? as u64;
        Some(address.wrapping_add(space.region_at(address)?.shift))
    }

    pub(super) fn change_mapping(&mut self, task: TaskKey, call: &Call, acted: &Acted) {
        let Some(result) = call.outcome.value() else { return };
        let number = |field| call.get(field).unwrap_or(0) as u64;
        let (address, length) = (number(Field::Address), number(Field::Count));
        let remapped = self.mapped_offset(task, call).unwrap_or(0);
        let space = self.tasks[task].space;
        let (space, opens) = (&mut self.tasks.spaces[space].value, &mut self.opens);
        match call.action() {
            Action::Unmap => space.map(address, length, None, opens),
            Action::Remap => {
                if !call.has_flag(MREMAP_DONTUNMAP) {
                    space.map(address, number(Field::Value), None, opens);
                }
                space.map(result as u64, length, acted.first.zip(Some(remapped)), opens);
            }
            _ => {
                space.map(
                    result as u64,
                    length,
                    acted.first.zip(Some(number(Field::Offset))),
                    opens,
                );
                acted.first.into_iter().for_each(|open| self.note_mapping(open, &call.fields));
            }
        }
    }

    fn note_mapping(&mut self, open: OpenKey, fields: &Fields) {
        let has = |field, bits| fields.get(field).is_some_and(|value: i64| value & bits != 0);
        let writes = has(Field::Flags, MAP_SHARED) && has(Field::Mode, PROT_WRITE);
        if writes {
            self.list_as_altered(open, Alteration::Overwrite);
        }
        let loader = has(Field::Flags, MAP_DENYWRITE) || has(Field::Mode, PROT_EXEC);
        if has(Field::Mode, PROT_EXEC) {
            let [offset, length] =
                [Field::Offset, Field::Count].map(|field| fields.get(field).unwrap_or(0) as u64);
            self.opens[open].file.code = offset..offset.saturating_add(length);
        }
        self.opens[open].moved_data = true;
        self.opens[open].mapped_writable |= writes;
        self.opens[open].mapped_by_loader |= loader;
        self.blind.mapped(&self.opens[open].file, writes, loader);
    }

    /// Takes a mapping that no call in the trace made.
    pub(super) fn describe_mapping(&mut self, task: TaskKey, mapping: &Mapping) {
        let fields = &mapping.fields;
        let (Some(address), Some(length)) = (fields.get(Field::Address), fields.get(Field::Count))
        else {
            return;
        };
        let shared = fields.get(Field::Flags).is_some_and(|flags| flags & MAP_SHARED != 0);
        let writes = shared && fields.get(Field::Mode).is_some_and(|mode| mode & PROT_WRITE != 0);
        let flags = if writes { O_RDWR } else { O_RDONLY };
        let attributes = &mut fields.clone();
        attributes.set(Field::OpenFlags, flags);
        let open = self.inherit(None, Some(&mapping.path), attributes);
        let space = self.tasks[task].space;
        self.tasks.spaces[space].value.map(
            address as u64,
            length as u64,
            Some((open, fields.get(Field::Offset).unwrap_or(0) as u64)),
            &mut self.opens,
        );
        self.note_mapping(open, fields);
        self.opens.let_go(open);
    }

    /// The open file that a fault was on.
    pub(super) fn fault(&mut self, task: TaskKey, fault: &Fault) -> Option<OpenKey> {
        let space = &self.tasks.spaces[self.tasks[task].space].value;
        let fits = |&open: &OpenKey| match (self.opens[open].file.inode, fault.file) {
            (Some((_, known)), Some((_, faulted))) => known == faulted,
            _ => true,
        };
        let same =
            |&open: &OpenKey| fault.file.is_some() && self.opens[open].file.inode == fault.file;
        let by_address = fault.address.and_then(|address| space.at(address)).filter(fits);
        let open = by_address.or_else(|| space.held().find(same))?;
        let node = self.names.live(self.opens[open].node);
        if self.names.nodes[node].holds_data() {
            // The last page's first byte is in the file, or the fault would have been an error.
            let last_page = fault.offset.saturating_add(fault.bytes.saturating_sub(PAGE));
            self.names.saw_data(node, fault.offset, last_page.saturating_add(1));
            if self.names.evidence.is_some() {
                self.fault_pages(open, node, fault);
            }
            if fault.write {
                self.list_as_altered(open, Alteration::Overwrite);
            }
        }
        Some(open)
    }
}

//! A file's records in the order of its lines.

use super::{Layout, Line, MOST_NAMES};
use crate::blktrace::{Record, category, note};
use crate::text::LineReader;
use crate::{Error, Input};
use foldhash::HashMap;
use iotape_model::{Bytes, Damage, escape};
use std::collections::VecDeque;

/// The records that have been read and not yet taken.
#[derive(Default)]
pub(crate) struct Records {
    ready: VecDeque<Record>,
    /// Each thread's latest name, and the time from which a note gives it.
    names: HashMap<u32, (Bytes, u64)>,
}

impl Records {
    #[inline]
    pub fn push(&mut self, record: Record) {
        self.ready.push_back(record);
    }

    /// Notes the name of the thread of `record`, which is about to be pushed.
    #[inline]
    pub fn name(&mut self, record: &Record, name: &[u8]) {
        let Record { time, pid, device, cpu, .. } = *record;
        if self.names.get(&pid).is_some_and(|(known, since)| **known == *name && *since <= time) {
            return;
        }
        if self.names.len() == MOST_NAMES {
            self.names.clear();
        }
        self.names.insert(pid, (name.into(), time));
        let (code, categories, payload) = (note::PROCESS, category::NOTE, name.into());
        self.push(Record {
            time,
            pid,
            device,
            cpu,
            code,
            categories,
            payload,
            ..Record::default()
        });
    }
}

pub(super) struct Lines<L> {
    reader: LineReader,
    layout: L,
    records: Records,
    has_events: bool,
    has_ended: bool,
    pub damage: Damage,
}

impl<L: Layout> Lines<L> {
    pub fn new(input: Input, layout: L) -> Result<Lines<L>, Error> {
        let (records, has_events, has_ended, damage) = Default::default();
        Ok(Lines {
            reader: LineReader::new(input)?,
            layout,
            records,
            has_events,
            has_ended,
            damage,
        })
    }

    pub fn name(&self) -> &str {
        &self.reader.name
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<Record>, Error> {
        while self.records.ready.is_empty() && !self.has_ended {
            let Some(line) = self.reader.next()? else {
                self.has_ended = true;
                self.damage.truncated |= self.reader.is_cut_off;
                self.layout.finish(&mut self.records);
                break;
            };
            let is_whole = line.ends_with(b"\n");
            match self.layout.parse(line, &mut self.records) {
                Line::Events => self.has_events = true,
                Line::Remark => {}
                Line::Foreign if !self.has_events => {}
                _ if !is_whole => self.damage.truncated = true,
                _ => {
                    let start = escape(line[..line.len().min(80)].trim_ascii()).to_string();
                    let problem = || format!("this is not {}: {start}", L::LINES);
                    self.damage.add_bad_line(&self.reader.name, self.reader.number, problem);
                }
            }
        }
        Ok(self.records.ready.pop_front())
    }
}

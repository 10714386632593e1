//! Gathering events into a chunk.

use super::{NUMBERS, STRINGS};
use crate::tape::column::{self, Plain};
use crate::tape::frame::{self, Label};
use crate::tape::row::{self, Key, Keys, Kind, Title};
use crate::tape::wire::{put_number, put_string};
use foldhash::HashMap;
use iotape_model::{Bytes, Call, Event, Nanos, Pid, Sys, Tid};

const FULL_EVENTS: usize = 1 << 16;
const FULL_VALUES: usize = 1 << 20;
const FULL_TABLES: usize = 1 << 12;
const FULL_STRING_BYTES: usize = 4 << 20;
const RECENT_SHAPES: usize = 31;

/// What the rows of one table have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Shape {
    kind: Kind,
    /// The name's address, which is quicker to hash; two addresses for one name only cost a table.
    name: (usize, usize),
    keys: u32,
    texts: u32,
    fields: u64,
}

struct Table {
    title: Title,
    /// The type and name of each column after the thread and the gap.
    names: Vec<(u64, &'static str)>,
    columns: Vec<Vec<i64>>,
}

/// The events of the chunk that is being written.
pub struct Builder {
    content: Content,
    keys: Keys,
    spare: Call,
}

#[derive(Default)]
struct Content {
    shapes: HashMap<Shape, usize>,
    /// The last shape of each of a few names, with its table, which spares most events the hashing.
    recent: [Option<(Shape, usize)>; RECENT_SHAPES],
    tables: Vec<Table>,
    /// The columns of the last chunk, whose memory need not be faulted in again.
    spare_columns: HashMap<Shape, Vec<Vec<i64>>>,
    order: Vec<i64>,
    thread_indexes: HashMap<(Tid, Option<Pid>), usize>,
    /// Each thread, with the time of its last event.
    threads: Vec<(Tid, Option<Pid>, u64)>,
    /// The index of the last event's thread, which is most often the next one's too.
    last_thread: usize,
    string_indexes: HashMap<Bytes, usize>,
    strings: Vec<Bytes>,
    string_bytes: usize,
    values: usize,
    /// The first event's time, from which each thread's first gap counts.
    base: u64,
    range: Option<(Nanos, Nanos)>,
}

impl Builder {
    pub fn new() -> Builder {
        Builder { content: Content::default(), keys: Keys::default(), spare: Call::new(Sys::Other) }
    }

    pub fn push(&mut self, event: &Event) {
        if let Some((title, rest)) = row::split(&event.kind, &mut self.keys, &mut self.spare) {
            self.content.push(event, title, &self.keys, rest);
        }
    }

    /// The time of the earliest event, if there is one.
    pub fn earliest(&self) -> Option<Nanos> {
        self.content.range.map(|(earliest, _)| earliest)
    }

    pub fn is_full(&self) -> bool {
        let content = &self.content;
        content.order.len() >= FULL_EVENTS
            || content.values >= FULL_VALUES
            || content.tables.len() >= FULL_TABLES
            || content.string_bytes >= FULL_STRING_BYTES
    }

    /// The chunk so far, if it has any event. The builder starts afresh.
    pub fn take(&mut self, events_before: u64) -> Option<(Label, Plain)> {
        let mut content = std::mem::take(&mut self.content);
        let (earliest, latest) = content.range?;
        let events = content.order.len() as u32;
        let plain = content.encode();
        for (shape, table) in content.shapes {
            let mut columns = std::mem::take(&mut content.tables[table].columns);
            columns.iter_mut().for_each(|column| column.shrink_to(2 * column.len()));
            columns.iter_mut().for_each(Vec::clear);
            self.content.spare_columns.insert(shape, columns);
        }
        Some((Label { kind: frame::CHUNK, events, events_before, earliest, latest }, plain))
    }
}

impl Content {
    fn push(&mut self, event: &Event, title: Title, keys: &Keys, rest: &Call) {
        if self.range.is_none() {
            self.base = event.time.0;
        }
        let (earliest, latest) = self.range.unwrap_or((event.time, event.time));
        self.range = Some((earliest.min(event.time), latest.max(event.time)));

        let is_same =
            |&(tid, pid, _): &(Tid, Option<Pid>, u64)| (tid, pid) == (event.tid, event.pid);
        if !self.threads.get(self.last_thread).is_some_and(is_same) {
            self.last_thread = self.thread_index(event);
        }
        let thread = self.last_thread;
        let last = std::mem::replace(&mut self.threads[thread].2, event.time.0);
        let gap =
            event.time.0.wrapping_sub(keys.duration().unwrap_or_default().0).wrapping_sub(last);

        let table = self.table(title, keys, rest);
        self.order.push(table as i64);
        let columns = &mut self.tables[table].columns;
        self.values += columns.len();
        let mut columns = columns.iter_mut();
        let mut put = |value: i64| columns.next().into_iter().for_each(|column| column.push(value));
        put(thread as i64);
        put(gap as i64);
        keys.iter().for_each(|(_, value)| put(value));
        rest.fields.iter().for_each(|(_, value)| put(value));
        for (_, text) in rest.texts() {
            put(*self.string_indexes.entry(text.clone()).or_insert_with(|| {
                self.string_bytes += text.len();
                self.strings.push(text.clone());
                self.strings.len() - 1
            }) as i64);
        }
    }

    fn thread_index(&mut self, event: &Event) -> usize {
        *self.thread_indexes.entry((event.tid, event.pid)).or_insert_with(|| {
            self.threads.push((event.tid, event.pid, self.base));
            self.threads.len() - 1
        })
    }

    #[inline]
    fn table(&mut self, title: Title, keys: &Keys, rest: &Call) -> usize {
        let shape = Shape {
            kind: title.0,
            name: (title.1.as_ptr() as usize, title.1.len()),
            keys: keys.present,
            texts: rest.texts().iter().fold(0, |texts, (key, _)| texts | 1 << *key as u32),
            fields: rest.fields.present(),
        };
        let recent = &mut self.recent[(shape.name.0 ^ shape.name.1) % RECENT_SHAPES];
        if let Some((known, table)) = recent
            && *known == shape
        {
            return *table;
        }
        let table = *self.shapes.entry(shape).or_insert_with(|| {
            let keys = keys.iter().map(|(key, _)| (NUMBERS, Key::ALL[key as usize].1));
            let fields = rest.fields.iter().map(|(field, _)| (NUMBERS, field.name()));
            let texts = rest.texts().iter().map(|(key, _)| (STRINGS, key.name()));
            let names: Vec<_> = keys.chain(fields).chain(texts).collect();
            let spare = self.spare_columns.remove(&shape);
            let columns = spare.unwrap_or_else(|| vec![Vec::new(); 2 + names.len()]);
            self.tables.push(Table { title, columns, names });
            self.tables.len() - 1
        });
        *recent = Some((shape, table));
        table
    }

    fn encode(&self) -> Plain {
        let mut plain = Plain::default();
        let out = &mut plain.bytes;
        put_number(out, self.base);
        put_number(out, self.threads.len() as u64);
        for (tid, pid, _) in &self.threads {
            put_number(out, tid.0.into());
            put_number(out, pid.map_or(0, |pid| u64::from(pid.0) + 1));
        }
        put_number(out, self.strings.len() as u64);
        self.strings.iter().for_each(|string| put_string(out, string));
        put_number(out, self.tables.len() as u64);
        for Table { title: (kind, name), names, .. } in &self.tables {
            put_string(out, Kind::ALL[*kind as usize].1.as_bytes());
            put_string(out, name.as_bytes());
            put_number(out, names.len() as u64);
            for (column_type, name) in names {
                put_number(out, *column_type);
                put_string(out, name.as_bytes());
            }
        }
        plain.breaks.push(out.len());
        column::encode(&self.order, &mut plain);
        for values in self.tables.iter().flat_map(|table| &table.columns) {
            column::encode(values, &mut plain);
        }
        plain
    }
}

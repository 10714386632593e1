//! Reading a chunk. All checks are made first, so that a chunk gives all its events or none.

use super::{MOST_EVENTS, MOST_STRINGS, MOST_TABLES, MOST_VALUES, NUMBERS, STRINGS};
use crate::tape::column::{self, Column};
use crate::tape::row::{self, Key, Keys, Kind};
use crate::tape::wire::{Cursor, Malformed};
use iotape_model::{Bytes, Call, Event, EventKind, Field, Nanos, Pid, Sys, Text, Tid};

const MOST_COLUMNS: usize = 255;

/// A table as the chunk declares it.
struct Declared<'a> {
    kind: &'a [u8],
    name: &'a [u8],
    /// Its columns' types and names, still encoded.
    columns: (usize, Cursor<'a>),
    rows: usize,
}

struct Table {
    /// `None` for a kind from a later version.
    kind: Option<Kind>,
    name: Bytes,
    sys: Option<Sys>,
    thread: Column,
    gap: Column,
    keys: Vec<(Key, Column)>,
    /// The keys that a call has, which are read for nearly every event.
    duration: Option<Column>,
    result: Option<Column>,
    error: Option<Column>,
    fields: Vec<(Field, Column)>,
    texts: Vec<(Text, Column)>,
    next_row: usize,
}

/// A decoded chunk, which gives its events in turn.
pub struct Chunk {
    /// Each thread, with the time of its last event.
    threads: Vec<(Tid, Option<Pid>, u64)>,
    strings: Vec<Bytes>,
    tables: Vec<Table>,
    values: Vec<i64>,
    order: Column,
    events: std::ops::Range<usize>,
    keys: Keys,
    spare: Call,
    /// The events passed over so far, as this version does not know them.
    pub unknown: u64,
}

impl Chunk {
    /// Decodes a chunk into the memory of `values`.
    pub fn parse(content: &[u8], events: usize, mut values: Vec<i64>) -> Result<Chunk, Malformed> {
        if !(1..=MOST_EVENTS).contains(&events) {
            return Err(Malformed("its number of events is out of range"));
        }
        let input = &mut Cursor(content);
        let base = input.number()?;
        let thread = |input: &mut Cursor| {
            let tid = Tid(input.number()? as u32);
            Ok((tid, input.number()?.checked_sub(1).map(|pid| Pid(pid as u32)), base))
        };
        let threads = list(input, MOST_EVENTS, thread)?;
        let strings = list(input, MOST_STRINGS, |input| input.string().map(Bytes::from))?;
        let mut declared = list(input, MOST_TABLES, declaration)?;

        values.clear();
        let order = column::decode(input, events, &mut values)?;
        if !order.indexes(&values, events, declared.len()) {
            return Err(Malformed("an event has no table"));
        }
        (0..events).for_each(|event| declared[order.get(&values, event) as usize].rows += 1);
        let size = |table: &Declared| (table.rows + 1) * (table.columns.0 + 2);
        if declared.iter().map(size).sum::<usize>() > MOST_VALUES {
            return Err(Malformed("it has more values than the format's limit"));
        }
        let limits = (threads.len(), strings.len());
        let tables =
            declared.into_iter().map(|table| Table::parse(table, input, &mut values, limits));
        let tables = tables.collect::<Result<_, _>>()?;
        let (keys, spare) = (Keys::default(), Call::new(Sys::Other));
        Ok(Chunk {
            threads,
            strings,
            tables,
            values,
            order,
            events: 0..events,
            keys,
            spare,
            unknown: 0,
        })
    }

    /// The chunk's memory, for the next one.
    pub fn into_values(self) -> Vec<i64> {
        self.values
    }

    /// Writes the next event over `event`; false once there is none.
    #[inline]
    pub fn next_into(&mut self, event: &mut Event) -> bool {
        while let Some(index) = self.events.next() {
            if self.row_into(index, event) {
                return true;
            }
            self.unknown += 1;
        }
        false
    }

    #[inline(always)]
    fn row_into(&mut self, index: usize, event: &mut Event) -> bool {
        let values = &self.values[..];
        let table = &mut self.tables[self.order.get(values, index) as usize];
        let row = table.next_row;
        table.next_row += 1;

        let get = |column: Column| column.get(values, row);
        let duration = table.duration.map(|column| Nanos(get(column) as u64));
        let (tid, pid, last) = &mut self.threads[get(table.thread) as usize];
        let start = last.wrapping_add(get(table.gap) as u64);
        *last = start.wrapping_add(duration.unwrap_or_default().0);
        (event.time, event.tid, event.pid) = (Nanos(*last), *tid, *pid);

        let call = match (table.kind, &mut event.kind) {
            (Some(Kind::Call), EventKind::Call(call)) => call,
            (Some(kind @ (Kind::Call | Kind::Pending | Kind::Submit)), old) => {
                blank_call(kind, old)
            }
            (Some(other), old) => {
                self.keys.present = 0;
                table.keys.iter().for_each(|&(key, column)| self.keys.set(key, get(column)));
                table.fill(&mut self.spare, values, row, &self.strings);
                let joined = row::join(other, &table.name, &self.keys, &self.spare);
                return joined.map(|joined| *old = joined).is_some();
            }
            (None, _) => return false,
        };
        table.fill(call, values, row, &self.strings);
        call.duration = duration;
        call.outcome = row::outcome(table.result.map(get), table.error.map(get));
        if table.sys.is_none() {
            call.set_text(Text::Name, table.name.clone());
        }
        true
    }
}

/// Makes `event` one of a `kind` that holds a call, and gives that call.
fn blank_call(kind: Kind, event: &mut EventKind) -> &mut Call {
    let call = Call::new(Sys::Other);
    *event = match kind {
        Kind::Pending => EventKind::Pending(call),
        Kind::Submit => EventKind::Submit(call),
        _ => EventKind::Call(call),
    };
    let (EventKind::Call(call) | EventKind::Pending(call) | EventKind::Submit(call)) = event else {
        unreachable!("it was just made so")
    };
    call
}

fn list<'a, T>(
    input: &mut Cursor<'a>,
    limit: usize,
    item: impl Fn(&mut Cursor<'a>) -> Result<T, Malformed>,
) -> Result<Vec<T>, Malformed> {
    (0..input.count(limit)?).map(|_| item(input)).collect()
}

fn declaration<'a>(input: &mut Cursor<'a>) -> Result<Declared<'a>, Malformed> {
    let (kind, name) = (input.string()?, input.string()?);
    let columns = (input.count(MOST_COLUMNS)?, Cursor(input.0));
    for _ in 0..columns.0 {
        input.number()?;
        input.string()?;
    }
    Ok(Declared { kind, name, columns, rows: 0 })
}

impl Table {
    fn parse(
        Declared { kind, name, columns: (columns, mut names), rows }: Declared,
        input: &mut Cursor,
        values: &mut Vec<i64>,
        (threads, strings): (usize, usize),
    ) -> Result<Table, Malformed> {
        let mut next = |limit: Option<usize>| {
            let column = column::decode(input, rows, values)?;
            let in_range = limit.is_none_or(|limit| column.indexes(values, rows, limit));
            in_range.then_some(column).ok_or(Malformed("an index is out of range"))
        };
        let mut table = Table {
            kind: row::item_of(Kind::ALL, kind),
            name: name.into(),
            sys: Sys::from_name(name)
                .or((name == Sys::Other.name().as_bytes()).then_some(Sys::Other)),
            thread: next(Some(threads))?,
            gap: next(None)?,
            keys: Vec::new(),
            duration: None,
            result: None,
            error: None,
            fields: Vec::new(),
            texts: Vec::new(),
            next_row: 0,
        };
        for _ in 0..columns {
            let (column_type, name) = (names.number()?, names.string()?);
            let column = next((column_type == STRINGS).then_some(strings))?;
            if column_type == STRINGS {
                let key = Text::ALL.iter().find(|key| key.name().as_bytes() == name);
                table.texts.extend(key.map(|&key| (key, column)));
            } else if column_type == NUMBERS {
                let field = Field::ALL.iter().find(|field| field.name().as_bytes() == name);
                table.fields.extend(field.map(|&field| (field, column)));
                table.keys.extend(row::item_of(Key::ALL, name).map(|key| (key, column)));
            }
        }
        let last = |key| Some(table.keys.iter().rfind(|(known, _)| *known == key)?.1);
        (table.duration, table.result, table.error) =
            (last(Key::Duration), last(Key::Result), last(Key::Error));
        Ok(table)
    }

    /// Makes `call` of a row's fields and texts.
    #[inline(always)]
    fn fill(&self, call: &mut Call, values: &[i64], row: usize, strings: &[Bytes]) {
        call.reset(self.sys.unwrap_or(Sys::Other));
        for &(field, column) in &self.fields {
            call.set(field, column.get(values, row));
        }
        for &(key, column) in &self.texts {
            call.set_text(key, strings[column.get(values, row) as usize].clone());
        }
    }
}

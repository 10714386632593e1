//! The block traces that storage papers use: a row for each request, in a module for each set.
//!
//! No row fits two of them, since each has the direction in another column or in other words.

mod alibaba;
mod fiu;
mod msr;
mod spc;
mod tencent;

use super::disks::Disks;
use super::{Layout, Line, Records};
use crate::blktrace::{Record, action, category};
use csv_core::ReadRecordResult;
use iotape_model::{Header, Nanos};

/// No set has more columns that matter.
const MOST_COLUMNS: usize = 16;
/// How many lines tell the set.
const SAMPLE: usize = 100;
/// A time from here on is a date: it is 1 January 1980.
const FIRST_DATE: u64 = 315_532_800_000_000_000;

/// A set's columns.
type Columns = for<'a> fn(&[&'a [u8]]) -> Option<Row<'a>>;

/// Each set, with each separator that a spreadsheet may have given it.
const SETS: [(Columns, &[u8]); 5] = [
    (msr::row, b",;\t"),
    (alibaba::row, b",;\t"),
    (tencent::row, b",;\t"),
    (spc::row, b",;\t"),
    (fiu::row, b" \t,;"),
];

/// One request.
#[derive(Default)]
struct Row<'a> {
    /// In nanoseconds.
    time: u64,
    latency: Option<u64>,
    /// The device in the kernel's form, or its number on `host`.
    device: u32,
    host: Option<&'a [u8]>,
    is_write: bool,
    sector: u64,
    bytes: u32,
    thread: Option<(u32, &'a [u8])>,
}

#[inline]
fn number<N: TryFrom<u64>>(field: &[u8]) -> Option<N> {
    super::cursor::value(field)?.try_into().ok()
}

/// Whether a field that is `R` or `W`, in either case, is the second.
fn is_write(field: &[u8]) -> Option<bool> {
    match field {
        b"R" | b"r" => Some(false),
        b"W" | b"w" => Some(true),
        _ => None,
    }
}

/// Splits lines into fields.
struct Splitter {
    csv: csv_core::Reader,
    separator: u8,
    text: Vec<u8>,
    ends: [usize; 4 * MOST_COLUMNS],
}

impl Splitter {
    fn new(separator: u8) -> Splitter {
        let csv = csv_core::ReaderBuilder::new().delimiter(separator).build();
        Splitter { csv, separator, text: Vec::new(), ends: [0; _] }
    }

    /// Fills `fields`, and says how many there are.
    fn split<'a>(&'a mut self, line: &[u8], fields: &mut [&'a [u8]; MOST_COLUMNS]) -> usize {
        self.csv.reset();
        self.text.resize(self.text.len().max(line.len() + 1), 0);
        let ends = &mut self.ends;
        let (result, _, written, mut count) =
            self.csv.read_record(line.trim_ascii(), &mut self.text, ends);
        if result == ReadRecordResult::InputEmpty {
            count += self.csv.read_record(&[], &mut self.text[written..], &mut ends[count..]).3;
        }
        let (mut start, text) = (0, &self.text);
        let all = ends[..count]
            .iter()
            .map(|&end| text[std::mem::replace(&mut start, end)..end].trim_ascii());
        // Spaces come in runs.
        let all = all.filter(|field| self.separator != b' ' || !field.is_empty());
        fields.iter_mut().zip(all).map(|(place, field)| *place = field).count()
    }
}

/// The number of the first line of `head` that would be a set's row, had a spreadsheet not
/// formatted its numbers, as in `1.57781E+15` or `4,096`, or added an empty column.
pub(super) fn first_reformatted(head: &[u8]) -> Option<u64> {
    let plain = |field: &&[u8]| -> Vec<u8> {
        let is_number = field.iter().all(|byte| b"0123456789.,+Ee ".contains(byte));
        field.iter().copied().filter(|byte| !is_number || byte.is_ascii_digit()).collect()
    };
    let is_reformatted = |line: &[u8], separator: u8| {
        let (mut splitter, mut fields) = (Splitter::new(separator), [&[][..]; MOST_COLUMNS]);
        let count = splitter.split(line, &mut fields);
        let mended = Vec::from_iter(fields[..count].iter().filter(|it| !it.is_empty()).map(plain));
        let mended = Vec::from_iter(mended.iter().map(Vec::as_slice));
        let fits = |fields: &[&[u8]]| SETS.iter().any(|(columns, _)| columns(fields).is_some());
        fits(&mended) && !fits(&fields[..count])
    };
    let lines = head.split(|&byte| byte == b'\n').take(SAMPLE);
    let mut numbered = lines.zip(1..);
    let found = numbered.find(|(line, _)| b",;\t".iter().any(|&it| is_reformatted(line, it)));
    found.map(|(_, number)| number)
}

pub(super) struct Published {
    columns: Columns,
    splitter: Splitter,
    disks: Disks,
    disk_name: Vec<u8>,
    latest: u64,
}

impl Published {
    /// The set that most of the lines at the start of `head` belong to. It adds to `header`.
    pub fn find(head: &[u8], header: &mut Header) -> Option<Published> {
        let lines = || head.split_inclusive(|&byte| byte == b'\n');
        let has_digits = |line: &&[u8]| line.iter().any(u8::is_ascii_digit);
        let forms = SETS
            .iter()
            .flat_map(|&(columns, separators)| separators.iter().map(move |&it| (columns, it)));
        let mut sets = forms.map(|(columns, separator)| {
            let (disks, disk_name, latest) = Default::default();
            Published { columns, splitter: Splitter::new(separator), disks, disk_name, latest }
        });
        let sample: Vec<&[u8]> = lines().filter(has_digits).take(SAMPLE).collect();
        let mut set = sets.find_map(|mut set| {
            let mut records = Records::default();
            let rows =
                sample.iter().filter(|line| set.parse(line, &mut records) == Line::Events).count();
            (rows > 0 && 2 * rows >= sample.len()).then_some(set)
        })?;
        let (mut records, mut first) = (Records::default(), u64::MAX);
        for line in lines().filter(|line| line.ends_with(b"\n")) {
            if set.parse(line, &mut records) == Line::Events {
                first = first.min(set.latest);
            }
        }
        set.latest = 0;
        header.devices = set.disks.infos();
        header.wall_clock = (FIRST_DATE..u64::MAX).contains(&first).then_some(Nanos(first));
        Some(set)
    }
}

impl Layout for Published {
    const LINES: &str = "a request with the columns of the rows before it";
    const STARTS_AT_ZERO: bool = false;

    fn parse(&mut self, line: &[u8], records: &mut Records) -> Line {
        let mut fields = [&[][..]; MOST_COLUMNS];
        let count = self.splitter.split(line, &mut fields);
        // A spreadsheet can end each row with a separator.
        let count =
            fields[..count].iter().rposition(|it| !it.is_empty()).map_or(0, |last| last + 1);
        let Some(row) = (self.columns)(&fields[..count]).filter(|row| row.bytes > 0) else {
            let is_number = |field: &&&[u8]| field.first().is_some_and(u8::is_ascii_digit);
            let has_numbers = fields.iter().filter(is_number).count() > 2;
            return match fields[0] {
                _ if count == 0 => Line::Remark,
                // A spreadsheet's error, such as `#N/A`, is no comment.
                [b'#', b'A'..=b'Z' | b'#', ..] if has_numbers => Line::Damaged,
                [b'#', ..] => Line::Remark,
                _ if has_numbers => Line::Damaged,
                _ => Line::Foreign,
            };
        };
        // A time in the last column may have been cut short.
        if row.time < std::mem::replace(&mut self.latest, row.time) / 2 && !line.ends_with(b"\n") {
            return Line::Damaged;
        }
        let mut device = row.device;
        if let Some(host) = row.host {
            self.disk_name.clear();
            self.disk_name.extend(
                [host, b"_", itoa::Buffer::new().format(row.device).as_bytes()]
                    .into_iter()
                    .flatten(),
            );
            device = self.disks.number(&self.disk_name);
        }
        let Row { time, sector, bytes, .. } = row;
        let categories = if row.is_write { category::WRITE } else { category::READ };
        let pid = row.thread.map_or(0, |(pid, _)| pid);
        let code = action::COMPLETE;
        let mut record =
            Record { time, sector, bytes, pid, device, code, categories, ..Record::default() };
        row.thread.inspect(|(_, name)| records.name(&record, name));
        // A set without latencies gives each request one step, so that no latency is made up.
        if let Some(latency) = row.latency {
            records.push(Record { code: action::ISSUE, ..record.clone() });
            record.time = time.saturating_add(latency);
        }
        records.push(record);
        Line::Events
    }
}

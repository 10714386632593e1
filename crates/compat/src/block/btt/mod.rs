//! btt: the time between the steps of each queued piece, and the data files for plotting.

mod analysis;
mod data_files;
mod device;
mod iostat;
mod measures;
mod plots;
mod report;
mod stacking;
mod tree;

use super::input::{Step, Supply};
use super::{Error, Input, Output};
use analysis::Analysis;
use data_files::DataFiles;
use iotape_formats::blktrace::{Next, category};
use iotape_model::{Bytes, Device};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// btt's flags.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `-A`.
    pub all_data: bool,
    /// `-X`.
    pub easy_parse: bool,
    /// `-a`.
    pub seek_absolute: bool,
    /// `-r`.
    pub no_remaps: bool,
    /// `-d`: the pause, in seconds, that ends a stretch of activity.
    pub range_delta: f64,
    /// `-D`: the devices to report on, in this order.
    pub devices: Option<Vec<Device>>,
    /// `-e`: the programs to report on, in this order.
    pub programs: Option<Vec<Bytes>>,
    /// `-t`, in seconds.
    pub from: Option<f64>,
    /// `-T`, in seconds.
    pub until: Option<f64>,
    /// `-o`: the start of the names of the report's files.
    pub output: Option<PathBuf>,
    /// `-B`.
    pub block_numbers: Option<PathBuf>,
    /// `-l`.
    pub d2c: Option<PathBuf>,
    /// `-q`.
    pub q2c: Option<PathBuf>,
    /// `-z`.
    pub q2d: Option<PathBuf>,
    /// `-Q`.
    pub depths: Option<PathBuf>,
    /// `-s`.
    pub seeks: Option<PathBuf>,
    /// `-m`.
    pub seeks_per_second: Option<PathBuf>,
    /// `-I`.
    pub iostat: Option<PathBuf>,
    /// `-S`, in seconds.
    pub iostat_interval: f64,
}

/// Makes the file at a path; `-` is standard output.
pub type Create<'a> = &'a mut dyn FnMut(&Path) -> Result<Output<'static>, Error>;

/// Reads `input` to its end, and writes the report and the data files through `create`.
pub fn run(input: &mut Input, options: &Options, create: Create) -> Result<(), Error> {
    let mut analysis = Analysis::new(options, DataFiles::new(options, create));
    if let Supply::Stream(feed) = &mut input.supply {
        // The output of `blkparse -d` is taken in its own order and with its own times.
        let (mut first, mut latest, mut is_sorted) = (None, 0, true);
        loop {
            let record = match feed.next(|| Duration::from_secs(1))? {
                Next::Record(record) => record,
                Next::Idle => continue,
                Next::End => break,
            };
            if !record.is(category::NOTE) {
                first.get_or_insert(record.time);
                latest = record.time.max(latest);
                is_sorted &= latest - record.time < 1_000_000;
            }
            if !analysis.take(&record)? {
                break;
            }
        }
        if !is_sorted && first != Some(0) {
            let advice = "the events are out of order; merge them first with `blkparse -d`";
            input.warnings.push(advice.into());
        }
        input.fault = feed.take_cut_off().map(Error::from);
    } else {
        input.read(|step: Step| match step {
            Step::Aside(record) => analysis.take(record),
            Step::Event(_, record) => analysis.take(record),
            Step::Origin(_) | Step::Batch(_) | Step::Idle => Ok(true),
        })?;
    }
    analysis.finish()
}

//! `btt`.

use super::block_files::{Outputs, conclude, refuse};
use crate::{Status, output};
use anyhow::Result;
use iotape_compat::block::{Error, Input, btt};
use iotape_model::Device;
use std::path::{Path, PathBuf};

/// Report the time in each stage of block requests, as btt does
#[derive(clap::Args)]
#[command(
    version,
    args_override_self = true,
    after_help = "Example:\n  iotape btt -i sda.blktrace.0 -l latency"
)]
pub struct Args {
    /// The output of blkparse -d, a set's name or any of its files, or another trace
    #[arg(short, long, value_name = "FILE")]
    input_file: PathBuf,
    /// Write the report to NAME.avg and NAME.dat, with histograms and rates beside them
    #[arg(short, long, value_name = "NAME")]
    output_file: Option<PathBuf>,
    /// Add tables for each process and device
    #[arg(short = 'A', long)]
    all_data: bool,
    /// Add the figures in a form that is easy to parse, in NAME.xvg
    #[arg(short = 'X', long)]
    easy_parse_avgs: bool,
    /// Report only on these devices, such as '8,0;8,16'
    #[arg(short = 'D', long, value_name = "LIST", value_parser = devices)]
    devices: Option<Devices>,
    /// Report only on these programs, such as fio,jbd2
    #[arg(short, long, value_name = "LIST")]
    exes: Option<String>,
    /// Pass over the events before this time
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds)]
    time_start: Option<f64>,
    /// Stop at this time
    #[arg(short = 'T', long, value_name = "SECONDS", value_parser = seconds)]
    time_end: Option<f64>,
    /// The pause that ends a stretch of activity
    #[arg(short = 'd', long, value_name = "SECONDS", default_value = "0.1", value_parser = seconds)]
    range_delta: f64,
    /// Measure each seek from the end of the request before
    #[arg(short = 'a', long)]
    seek_absolute: bool,
    /// Pass over remaps
    #[arg(short = 'r', long)]
    no_remaps: bool,
    /// Write the sectors of each request to NAME_DEVICE_{r,w,c}.dat
    #[arg(short = 'B', long, value_name = "NAME")]
    dump_blocknos: Option<PathBuf>,
    /// Write each time from issue to completion to NAME_DEVICE_d2c.dat
    #[arg(short = 'l', long, value_name = "NAME")]
    d2c_latencies: Option<PathBuf>,
    /// Write each time from queue to completion to NAME_DEVICE_q2c.dat
    #[arg(short, long, value_name = "NAME")]
    q2c_latencies: Option<PathBuf>,
    /// Write each time from queue to issue to NAME_DEVICE_q2d.dat
    #[arg(short = 'z', long, value_name = "NAME")]
    q2d_latencies: Option<PathBuf>,
    /// Write the number of requests at the device to NAME_DEVICE_aqd.dat
    #[arg(short = 'Q', long, value_name = "NAME")]
    active_queue_depth: Option<PathBuf>,
    /// Write each seek to NAME_DEVICE_{q2q,d2d}_{r,w,c}.dat
    #[arg(short, long, value_name = "NAME")]
    seeks: Option<PathBuf>,
    /// Write the seeks of each second to NAME_DEVICE.dat
    #[arg(short = 'm', long, value_name = "NAME")]
    seeks_per_second: Option<PathBuf>,
    /// Write tables in the manner of iostat to this file
    #[arg(short = 'I', long, value_name = "FILE")]
    iostat: Option<PathBuf>,
    /// The time that each of those tables covers
    #[arg(short = 'S', long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    iostat_interval: f64,
    #[arg(short = 'L', long, hide = true)]
    periodic_latencies: Option<String>,
    #[arg(short = 'M', long, hide = true)]
    dev_maps: Option<PathBuf>,
    #[arg(short, long, hide = true)]
    per_io_dump: Option<PathBuf>,
    #[arg(short = 'P', long, hide = true)]
    per_io_trees: Option<PathBuf>,
    #[arg(short, long, hide = true)]
    unplug_hist: Option<PathBuf>,
    #[arg(short, long, hide = true)]
    verbose: bool,
    #[arg(short = 'Z', long, hide = true)]
    do_active: bool,
}

#[derive(Clone)]
struct Devices(Vec<Device>);

/// btt's manual separates devices with colons, and btt itself with semicolons.
fn devices(list: &str) -> Result<Devices, &'static str> {
    let device = |text: &str| {
        let (major, minor) = text.split_once(',')?;
        let device =
            Device { major: major.trim().parse().ok()?, minor: minor.trim().parse().ok()? };
        (Device::from_kernel(device.to_kernel()) == device).then_some(device)
    };
    let devices: Option<_> = list.split_terminator([';', ':']).map(device).collect();
    devices.map(Devices).ok_or("give major and minor numbers, as in '8,0;8,16'")
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|seconds| *seconds >= 0.0).ok_or("give seconds, as in 2.5")
}

pub fn run(args: Args) -> Result<Status> {
    let print = "`iotape convert --to csv` gives each request's steps";
    refuse(
        "btt",
        &[
            (
                args.periodic_latencies.is_some(),
                "-L (--periodic-latencies)",
                "use `iotape latency --interval`",
            ),
            (args.dev_maps.is_some(), "-M (--dev-maps)", "`iotape stats` names the devices"),
            (args.per_io_dump.is_some(), "-p (--per-io-dump)", print),
            (args.per_io_trees.is_some(), "-P (--per-io-trees)", print),
            (
                args.unplug_hist.is_some(),
                "-u (--unplug-hist)",
                r"`blkparse -F 'U,%U\n'` gives each unplug's size",
            ),
            (args.verbose, "-v (--verbose)", "leave it out"),
            (args.do_active, "-Z (--do-active)", "-Q gives the depth over time"),
        ],
    )?;
    if args.easy_parse_avgs && args.output_file.is_none() {
        output::warn("-X writes NAME.xvg, so it needs -o NAME");
    }
    let options = btt::Options {
        all_data: args.all_data,
        easy_parse: args.easy_parse_avgs,
        seek_absolute: args.seek_absolute,
        no_remaps: args.no_remaps,
        range_delta: args.range_delta,
        devices: args.devices.map(|list| list.0),
        programs: args.exes.map(|list| list.split_terminator(',').map(Into::into).collect()),
        from: args.time_start,
        until: args.time_end,
        output: args.output_file,
        block_numbers: args.dump_blocknos,
        d2c: args.d2c_latencies,
        q2c: args.q2c_latencies,
        q2d: args.q2d_latencies,
        depths: args.active_queue_depth,
        seeks: args.seeks,
        seeks_per_second: args.seeks_per_second,
        iostat: args.iostat,
        iostat_interval: args.iostat_interval,
    };
    let mut input = Input::open(&[args.input_file])?;
    let mut outputs = Outputs::beside(&input);
    let mut create = |path: &Path| {
        // All other names start with one that the user gave.
        let is_rate = path.as_os_str().as_encoded_bytes().ends_with(b"ps_fp.dat");
        let output = outputs.named_or((!is_rate).then_some(path), path);
        output.map_err(|error| Error::Usage(format!("{error:#}")))
    };
    btt::run(&mut input, &options, &mut create)?;
    outputs.keep()?;
    conclude(input)
}

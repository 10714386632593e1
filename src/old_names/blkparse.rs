//! `blkparse`.

use super::block_files::{Outputs, conclude, refuse};
use crate::target::stop_on_signals;
use crate::{Status, output};
use anyhow::{Result, ensure};
use clap::ArgAction;
use iotape_compat::block::Input;
use iotape_compat::block::blkparse::{self, Options, SortKey};
use iotape_formats::blktrace::{Set, category};
use iotape_model::Bytes;
use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Print a block trace as blkparse does
#[derive(clap::Args)]
#[command(
    version,
    disable_help_flag = true,
    args_override_self = true,
    after_help = "Example:\n  iotape blkparse -i sda -d sda.bin"
)]
pub struct Args {
    /// A set's name or any of its files, another trace, or - for standard input; repeatable
    #[arg(short, long, value_name = "NAME")]
    input: Vec<PathBuf>,
    /// More inputs
    #[arg(value_name = "NAME", required_unless_present = "input")]
    names: Vec<PathBuf>,
    /// The directory of the inputs
    #[arg(short = 'D', long, value_name = "DIR")]
    input_directory: Option<PathBuf>,
    /// Write the text to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write no text
    #[arg(short = 'O', long)]
    no_text_output: bool,
    /// Write the merged events to this file, for btt
    #[arg(short, long, value_name = "FILE")]
    dump_binary: Option<PathBuf>,
    /// Leave the kernel's messages out of that file
    #[arg(short = 'M', long)]
    no_msgs: bool,
    /// The format of every line, such as '%T.%t %a %S\n'
    #[arg(short, long, allow_hyphen_values = true)]
    format: Vec<OsString>,
    /// The format for one action, such as 'C,%S done\n'; repeatable
    #[arg(short = 'F', long, value_name = "ACTION,FORMAT")]
    format_spec: Vec<OsString>,
    /// Show only this category, such as issue, complete or write; repeatable
    #[arg(short, long, value_name = "CATEGORY", value_parser = category::by_name)]
    act_mask: Vec<u16>,
    /// The same as a hexadecimal mask
    #[arg(short = 'A', long, value_name = "MASK", value_parser = category::from_hex)]
    set_mask: Option<u16>,
    /// Show only these seconds of the trace
    #[arg(short = 'w', long, value_name = "[START:]END", value_parser = window)]
    stopwatch: Option<(u64, u64)>,
    /// Add totals for each process
    #[arg(short = 's', long)]
    per_program_stats: bool,
    /// With -s, sort by the KiB that were queued (Q), queued to read (R) or to write (W), or completed (C); a small letter sorts by count
    #[arg(short = 'S', long, value_name = "EVENT")]
    sort_program_stats: Option<SortKey>,
    /// Count processes of one name as one
    #[arg(short, long)]
    hash_by_name: bool,
    /// Show the nanoseconds since each request's step before
    #[arg(short, long)]
    track_ios: bool,
    /// Leave out the totals
    #[arg(short, long)]
    quiet: bool,
    #[arg(short, long, hide = true)]
    batch: Option<String>,
    #[arg(short, long, hide = true)]
    verbose: bool,
    /// Print help
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
}

fn window(text: &str) -> Result<(u64, u64), &'static str> {
    let (start, end) = text.split_once(':').unwrap_or(("0", text));
    match [start, end].map(|seconds| seconds.parse::<f64>().map(|seconds| seconds * 1e9)) {
        [Ok(start), Ok(end)] if 0.0 <= start && start < end => Ok((start as u64, end as u64)),
        _ => Err("give the end in seconds, or a start and a later end, as in 1.5:4"),
    }
}

impl Args {
    fn options(&self) -> Result<Options> {
        let mut options = Options {
            mask: self.act_mask.iter().copied().chain(self.set_mask).reduce(|a, b| a | b),
            window: self.stopwatch,
            per_process: self.per_program_stats,
            sort_key: self.sort_program_stats,
            by_name: self.hash_by_name,
            track: self.track_ios,
            quiet: self.quiet,
            no_messages: self.no_msgs,
            ..Options::default()
        };
        let formats = &mut options.formats;
        self.format.iter().try_for_each(|format| formats.set_default(format.as_bytes()))?;
        self.format_spec.iter().try_for_each(|spec| formats.set(spec.as_bytes()))?;
        ensure!(self.track_ios || !formats.shows_elapsed(), "%u in a format needs -t");
        Ok(options)
    }

    fn paths(&self) -> Vec<PathBuf> {
        let is_bare = |name: &Path| name != "-" && name.parent().is_some_and(is_here);
        let place = |name: &PathBuf| match &self.input_directory {
            Some(directory) if is_bare(name) => {
                let mut path = directory.clone().into_os_string();
                path.extend(["/".as_ref(), name.as_os_str()]);
                path.into()
            }
            _ => name.clone(),
        };
        self.input.iter().chain(&self.names).map(place).collect()
    }

    /// What the totals call a set: its name, with a leading `./` if it was given so.
    fn name_of(&self, set: &Set) -> String {
        let is_dotted = |path: &PathBuf| path.parent() == Some(".".as_ref());
        let dotted = self.input_directory.is_none() && set.members.values().all(is_dotted);
        format!("{}{}", if dotted { "./" } else { "" }, set.name)
    }
}

fn is_here(directory: &Path) -> bool {
    directory == "" || directory == "."
}

pub fn run(args: Args) -> Result<Status> {
    refuse(
        "blkparse",
        &[
            (args.batch.is_some(), "-b (--batch)", "a pipe is read 512 events at a time"),
            (args.verbose, "-v (--verbose)", "`iotape stats` counts unmatched requests"),
        ],
    )?;
    let options = args.options()?;
    let mut input = Input::open(&args.paths())?;
    let names: Vec<String> = input.sets().iter().map(|set| args.name_of(set)).collect();
    let mut outputs = Outputs::beside(&input);
    let text = (!args.no_text_output).then(|| args.output.as_deref().unwrap_or("-".as_ref()));
    let dumps_to_stdout = args.dump_binary.as_deref() == Some("-".as_ref());
    let text = text.map(|path| outputs.create(path)).transpose()?;
    let dump = args.dump_binary.as_ref().map(|path| outputs.create(path)).transpose()?;
    // The original's list of files waits in a buffer of its own, unless it goes to a terminal.
    let lists_first = std::io::stdout().is_terminal();
    if lists_first {
        list_files(&input)?;
    }
    if input.sets().is_empty() {
        // A live trace can be followed in its files while it runs.
        outputs.go_live()?;
    }
    input.stop_flag().map_or(Ok(()), stop_on_signals)?;
    blkparse::run(&mut input, &names, &options, text, dump)?;
    outputs.keep()?;
    if !lists_first && !dumps_to_stdout {
        list_files(&input)?;
    }
    conclude(input)
}

fn list_files(input: &Input) -> Result<()> {
    let mut out = output::stdout();
    let members = input.sets().iter().flat_map(|set| set.members.values());
    for path in members.filter(|path| path.metadata().is_ok_and(|file| file.len() > 0)) {
        writeln!(out, "Input file {} added", Bytes::from(path.as_path()))?;
    }
    Ok(out.flush()?)
}

//! `ioprofiler-trace`: runs strace with the options that ioapps expects.

use super::ioreplay;
use crate::Status;
use crate::output::{self, OutputFile};
use anyhow::{Context, Result, bail};
use iotape_model::Bytes;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

const STRACE_OPTIONS: [&str; 7] =
    ["-q", "-a1", "-s0", "-f", "-tttT", "-e", "trace=file,desc,process,socket"];

/// Trace a program with strace, as ioapps' ioprofiler-trace does
#[derive(clap::Args)]
#[command(
    disable_help_flag = true,
    args_override_self = true,
    after_help = "Example:\n  iotape ioprofiler-trace -o app -b ./app --its-flag"
)]
pub struct Args {
    /// The trace file; .log is added unless it is there [default: ioproftrace.log]
    #[arg(short, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Also convert it to ioapps' binary form, with .bin in place of .log
    #[arg(short)]
    binary: bool,
    /// Attach to this process instead, until it ends or Ctrl-C
    #[arg(short, value_name = "PID")]
    pid: Option<u32>,
    /// Print help on standard error
    #[arg(short = 'h')]
    usage: bool,
    /// Print help
    #[arg(long, action = clap::ArgAction::Help)]
    help: Option<bool>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<Status> {
    if args.usage || args.pid.is_none() && args.command.is_empty() {
        let mut command =
            <Args as clap::Args>::augment_args(clap::Command::new("ioprofiler-trace"));
        write!(io::stderr(), "{}", command.render_help())?;
        if !args.usage {
            output::note("give a program to run, or -p PID");
        }
        return Ok(Status::Code(u8::from(!args.usage)));
    }
    if args.pid.is_some() && !args.command.is_empty() {
        output::warn("-p attaches to a process, so the program is not run");
    }
    // strace would run a name that starts with | or ! as a command.
    let name = args.output.as_deref().unwrap_or("ioproftrace.log".as_ref());
    let mut log = Path::new(".").join(name).into_os_string();
    if !log.as_encoded_bytes().ends_with(b".log") {
        log.push(".log");
    }
    let log = PathBuf::from(log);
    let start = |path: &Path, inputs: &[&Path]| {
        OutputFile::named_or(args.output.is_some().then_some(path), path, inputs)
    };
    let mut file = start(&log, &[])?;
    file.go_live()?;
    let written = file.path().to_owned();
    trace(&args, &written)?;
    file.keep()?;
    if args.binary {
        ioreplay::convert_text(&written, start(&log.with_extension("bin"), &[&written])?)
    } else {
        Ok(Status::Done)
    }
}

fn trace(args: &Args, log: &Path) -> Result<()> {
    let mut strace = Command::new("strace");
    strace.args(STRACE_OPTIONS).arg("-o").arg(log);
    match args.pid {
        Some(pid) => strace.args(["-p", &pid.to_string()]),
        None => strace.arg("--").args(&args.command),
    };
    // Ctrl-C is for strace and the program; what they leave is still to be converted.
    signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::default())?;
    let status =
        strace.status().context("cannot run strace; install it, or use `iotape record`")?;
    // strace passes on the program's status, so only the file tells whether strace itself failed.
    if !status.success() && !log.metadata().is_ok_and(|file| file.len() > 0) {
        bail!("strace recorded nothing in {}; its own message says why", Bytes::from(log));
    }
    Ok(())
}

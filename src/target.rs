//! What to trace live: its flags, and the recorder that they lead to.

use crate::output;
use anyhow::{Context, Result, bail, ensure};
use iotape_capture::launch::{Child, Held, Launch, User};
use iotape_capture::merge::Merged;
use iotape_capture::probe::{self, ProbeError, Session, Target};
use iotape_capture::{block, bpf, dcache, ptrace, snapshot};
use iotape_model::units::Size;
use iotape_model::{
    Damage, Event, EventKind, Header, Layers, Nanos, Pid, Source, SourceError, Tid,
};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

/// The flags of every command that can trace a running program.
#[derive(clap::Args, Clone, Default)]
#[command(about = None, long_about = None, next_help_heading = "Target")]
pub struct TargetArgs {
    /// Trace a running process, with its threads and later children (repeatable)
    #[arg(short, value_name = "PID", value_delimiter = ',')]
    #[arg(conflicts_with_all = ["command", "cgroup", "all"])]
    pub pids: Vec<u32>,
    /// Trace whatever runs in this cgroup or below it: a container or a service
    #[arg(long, value_name = "DIR", conflicts_with_all = ["command", "all"])]
    pub cgroup: Option<PathBuf>,
    /// Trace every process
    #[arg(long, conflicts_with = "command")]
    pub all: bool,
    /// Trace the requests of a block device, alone or beside another target (repeatable)
    #[arg(long = "device", value_name = "DEV")]
    pub devices: Vec<PathBuf>,
    /// Stop tracing after this long, such as 30s; CMD runs on
    #[arg(long, value_name = "TIME")]
    pub duration: Option<Nanos>,
    /// How to trace system calls
    #[arg(long, value_enum, default_value_t)]
    pub backend: Backend,
    /// Also trace these layers
    #[arg(long, value_enum, value_name = "LAYER,…", value_delimiter = ',')]
    pub with: Vec<Layer>,
    /// Run CMD as this user
    #[arg(long, value_name = "NAME", requires = "command")]
    pub user: Option<String>,
    /// The size of each kernel ring, such as 64MiB; raise it if events are lost
    #[arg(long, value_name = "SIZE")]
    pub buffer: Option<Size>,
    /// The command to run and trace
    #[arg(last = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

/// A way to trace system calls.
#[derive(clap::ValueEnum, Clone, Copy, Default, PartialEq)]
pub enum Backend {
    /// BPF where it loads, and otherwise ptrace
    #[default]
    Auto,
    /// Fast, and sees everything; needs root
    Bpf,
    /// Needs no privilege; slow, and blind to io_uring
    Ptrace,
}

/// Something to trace beside system calls.
#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
pub enum Layer {
    /// Reads and writes of mapped files
    Mmap,
    /// Lookups in the dentry cache
    Dcache,
    /// Block requests
    Block,
}

impl TargetArgs {
    /// Whether the command line names a target.
    pub fn is_given(&self) -> bool {
        self.names_processes() || !self.devices.is_empty()
    }

    pub fn names_processes(&self) -> bool {
        !self.command.is_empty() || !self.pids.is_empty() || self.cgroup.is_some() || self.all
    }

    /// Starts the recorder, and the command if there is one. A tape needs `waits`; a live view can
    /// do without their cost.
    pub fn start(&self, waits: bool) -> Result<Live> {
        ensure!(
            self.is_given(),
            "nothing to trace: give `-- CMD`, `-p PID`, `--cgroup DIR`, `--all` or `--device DEV`"
        );
        let layers = Layers {
            faults: self.with.contains(&Layer::Mmap),
            lookups: self.with.contains(&Layer::Dcache),
            block: self.with.contains(&Layer::Block) || !self.devices.is_empty(),
            waits,
        };
        match (self.backend, self.needing_bpf(layers)) {
            (Backend::Ptrace, Some(flag)) => bail!("{flag} needs BPF; leave out --backend ptrace"),
            (Backend::Ptrace, None) => self.start_ptrace(),
            (Backend::Auto, None) => self.start_bpf(layers).or_else(|error| {
                match error.downcast_ref::<ProbeError>() {
                    None | Some(ProbeError::Target(_)) => return Err(error),
                    Some(_) => {
                        output::note(format_args!("tracing with ptrace, which is slower: {error}"))
                    }
                }
                self.start_ptrace()
            }),
            _ => self.start_bpf(layers),
        }
    }

    /// The first flag that ptrace cannot serve.
    fn needing_bpf(&self, layers: Layers) -> Option<&'static str> {
        let flags = [
            (self.all, "--all"),
            (self.cgroup.is_some(), "--cgroup"),
            (!self.devices.is_empty(), "--device"),
            (layers.faults, "--with mmap"),
            (layers.lookups, "--with dcache"),
            (layers.block, "--with block"),
        ];
        flags.into_iter().find_map(|(is_given, flag)| is_given.then_some(flag))
    }

    fn start_bpf(&self, layers: Layers) -> Result<Live> {
        let mut aim = self.aim()?;
        let mut sources: Vec<Box<dyn Source>> = Vec::new();
        if self.names_processes() {
            let options = bpf::Options { faults: layers.faults, timing: layers.waits };
            sources.push(Box::new(bpf::Recorder::start(
                &aim.target,
                &self.command,
                options,
                &mut aim.session,
            )?));
        } else {
            ensure!(
                !layers.faults && !layers.lookups,
                "--with mmap and --with dcache trace processes; add `-- CMD`, `-p PID`, `--cgroup DIR` or `--all`"
            );
        }
        if layers.lookups {
            sources.push(Box::new(dcache::Recorder::start(&aim.target, &aim.session)?));
        }
        if !self.devices.is_empty() {
            sources.push(Box::new(block::Recorder::start(&self.devices, &aim.session)?));
        } else if layers.block {
            sources.push(Box::new(block::Recorder::following(&aim.target, &aim.session)?));
        }
        let first = sources.remove(0);
        let source = if sources.is_empty() {
            first
        } else {
            // A held command's trace starts once the last of its recorders has loaded.
            let zero = aim.held.as_ref().map_or(Nanos::ZERO, |_| aim.session.time(probe::now().0));
            Box::new(Merged::new(first, sources, &aim.session).starting_at(zero))
        };
        if self.backend == Backend::Auto {
            output::note("tracing with BPF");
        }
        Ok(Live(Recorder::Bpf(source, aim.release()?)))
    }

    fn start_ptrace(&self) -> Result<Live> {
        let stop = Arc::default();
        let target = match self.launch()? {
            Some(launch) => ptrace::Target::Command(launch),
            None => {
                stop_on_signals(&stop)?;
                ptrace::Target::Processes(self.processes()?)
            }
        };
        Ok(Live(Recorder::Ptrace(Box::new(ptrace::Recorder::start(target, self.duration, stop)?))))
    }

    /// Finds the target, which is every process if none is named, and holds CMD before it runs.
    /// Without a CMD, Ctrl-C now stops the session; with one, it is CMD's to answer.
    pub fn aim(&self) -> Result<Aim> {
        let held = self.launch()?.map(|launch| launch.hold()).transpose()?;
        let target = match (&held, &self.cgroup) {
            (Some(held), _) => Target::Held(held.pid()),
            (_, Some(folder)) => Target::Cgroup(folder.clone()),
            _ if self.pids.is_empty() => Target::All,
            _ => Target::Processes(self.processes()?),
        };
        let session =
            Session { ring_bytes: self.buffer.map(|size| size.0), ..Session::starting_now() };
        if held.is_none() {
            stop_on_signals(&session.stop)?;
        }
        Ok(Aim { target, session, held, duration: self.duration })
    }

    fn launch(&self) -> Result<Option<Launch>> {
        let user = self.user.as_deref().map(User::find).transpose()?;
        Ok((!self.command.is_empty()).then(|| Launch { command: self.command.clone(), user }))
    }

    fn processes(&self) -> Result<Vec<Pid>> {
        let mut pids = Vec::new();
        for &id in &self.pids {
            let Some(pid) = snapshot::process_of(Tid(id)) else {
                bail!("-p {id}: no such process")
            };
            ensure!(pid.0 != std::process::id(), "-p {id}: that is iotape itself");
            if !pids.contains(&pid) {
                pids.push(pid);
            }
        }
        Ok(pids)
    }
}

/// A target that is ready for recorders to attach to.
pub struct Aim {
    /// The threads to follow.
    pub target: Target,
    /// What the recorders share.
    pub session: Session,
    held: Option<Held>,
    duration: Option<Nanos>,
}

impl Aim {
    /// Lets CMD run, and starts the clock of `--duration`.
    pub fn release(self) -> Result<Running> {
        let stop = self.session.stop.clone();
        let child = self.held.map(Held::release).transpose()?;
        if let Some(duration) = self.duration {
            let stop = stop.clone();
            thread::spawn(move || {
                thread::sleep(duration.into());
                stop.store(true, Ordering::Relaxed);
            });
        }
        Ok(Running { child, session: self.session, ticks_since_end: 0 })
    }
}

/// The signals that ask a program to end; under `nohup`, all but SIGHUP.
pub fn ending_signals() -> impl Iterator<Item = i32> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let ignores_hangup = ignored.is_some_and(|signals| signals & 1 << (SIGHUP - 1) != 0);
    [SIGINT, SIGTERM].into_iter().chain((!ignores_hangup).then_some(SIGHUP))
}

/// Has those signals set `stop`, in place of ending the program.
pub fn stop_on_signals(stop: &Arc<AtomicBool>) -> Result<()> {
    for signal in ending_signals() {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    Ok(())
}

/// About a second's worth. Ticks are counted and not timed, since a reader that lags gets few.
const LINGERING_TICKS: u64 = 100;

/// A target that is being traced.
pub struct Running {
    child: Option<Child>,
    session: Session,
    ticks_since_end: u64,
}

impl Running {
    /// Call this on each tick: once CMD has ended, Ctrl-C gives up on what it left running.
    pub fn tick(&mut self) {
        let Some(child) = &mut self.child else { return };
        if matches!(child.try_wait(), Ok(None)) {
            return;
        }
        self.ticks_since_end += 1;
        if child.interruptions() > 0 {
            self.session.stop.store(true, Ordering::Relaxed);
        } else if self.ticks_since_end == LINGERING_TICKS {
            output::note(
                "the command has ended, but processes that it started still run; Ctrl-C stops tracing them",
            );
        }
    }

    /// Waits for the command, and gives its status as a shell would; `None` if there was none.
    pub fn finish(self) -> Result<Option<u8>> {
        self.child.map(|mut child| child.wait().context("cannot wait for the command")).transpose()
    }
}

/// A running recorder. Ctrl-C and `--duration` end its events.
pub struct Live(Recorder);

enum Recorder {
    Bpf(Box<dyn Source>, Running),
    Ptrace(Box<ptrace::Recorder>),
}

impl Live {
    /// Waits for the command, and gives its status as a shell would; `None` if there was none.
    pub fn finish(self) -> Result<Option<u8>> {
        match self.0 {
            Recorder::Bpf(source, running) => {
                drop(source);
                running.finish()
            }
            Recorder::Ptrace(recorder) => {
                if recorder.lingering() > 0 {
                    output::note(
                        "waiting for the processes that still run under the recorder's filter; they are not recorded, and killing iotape kills them",
                    );
                }
                Ok(recorder.finish()?)
            }
        }
    }

    fn source(&self) -> &dyn Source {
        match &self.0 {
            Recorder::Bpf(source, _) => source.as_ref(),
            Recorder::Ptrace(recorder) => recorder.as_ref(),
        }
    }
}

impl Source for Live {
    fn header(&self) -> &Header {
        self.source().header()
    }

    #[inline]
    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        match &mut self.0 {
            Recorder::Bpf(source, running) => {
                let event = source.next_event()?;
                if let Some(Event { kind: EventKind::Tick, .. }) = event {
                    running.tick();
                }
                Ok(event)
            }
            Recorder::Ptrace(recorder) => recorder.next_event(),
        }
    }

    fn damage(&self) -> Damage {
        self.source().damage()
    }
}

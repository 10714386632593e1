//! What to trace live: its flags, and the recorder that they lead to.

use crate::output;
use anyhow::{Context, Result, bail, ensure};
use iotape_capture::launch::{Child, Held, Launch, User};
use iotape_capture::probe::{self, ProbeError, Session, Target};
use iotape_capture::recorders::{Recorders, StartError};
use iotape_capture::{bpf, named, ptrace, snapshot};
use iotape_model::units::Size;
use iotape_model::{
    Bytes, Damage, Event, EventKind, Glob, Header, Layers, Nanos, Pid, Source, SourceError, Tid,
};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

/// What all the rings of a command that is left running take together, and at least for each CPU.
const SMALL_RINGS: u64 = 16 << 20;
const SMALLEST_RING: u64 = 2 << 20;
/// The most processes that are listed as matching `--name`.
const MOST_LISTED: usize = 5;

/// The flags of every command that can trace a running program.
#[derive(clap::Args, Clone, Default)]
#[command(about = None, long_about = None, next_help_heading = "Target")]
pub struct TargetArgs {
    /// Trace a running process, with its threads and descendants (repeatable)
    #[arg(short, value_name = "PID", value_delimiter = ',')]
    #[arg(group = "processes")]
    pub pids: Vec<u32>,
    /// Trace the processes whose name matches, such as 'postgres' or 'php-fpm*', now and after restarts
    #[arg(long, value_name = "PATTERN", group = "processes")]
    pub name: Option<OsString>,
    /// Trace a systemd service, also after restarts
    #[arg(long, value_name = "UNIT", group = "processes")]
    pub service: Option<OsString>,
    /// Trace a container, by the start of its id, also after restarts
    #[arg(long, value_name = "ID", group = "processes")]
    pub container: Option<OsString>,
    /// Trace whatever runs in this cgroup or below it
    #[arg(long, value_name = "DIR", group = "processes")]
    pub cgroup: Option<PathBuf>,
    /// Trace every process
    #[arg(long, group = "processes")]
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
    /// Leave these out
    #[arg(long, value_enum, value_name = "PART,…", value_delimiter = ',')]
    pub without: Vec<Omission>,
    /// Run CMD as this user
    #[arg(long, value_name = "NAME", requires = "command")]
    pub user: Option<String>,
    /// The size of each kernel ring, such as 64MiB; raise it if events are lost
    #[arg(long, value_name = "SIZE")]
    pub buffer: Option<Size>,
    /// Whether to record stacks unasked, if BPF is what traces the calls.
    #[arg(skip)]
    pub prefers_stacks: bool,
    /// The command to run and trace
    #[arg(last = true, value_name = "CMD", group = "processes")]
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
    /// Reads and writes of mapped files, which BPF traces anyway where it can; time each from the start, and fail without them
    Mmap,
    /// Lookups in the dentry cache
    Dcache,
    /// Block requests
    Block,
    /// The functions that made each sync, each slow call and a sample of the others
    Stacks,
    /// The program's arguments, which can hold passwords
    Args,
}

/// Something that is traced unless the user says otherwise.
#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
pub enum Omission {
    /// The block requests that `profile` records
    Block,
    /// Reads and writes of mapped files
    Mmap,
    /// The stacks that `profile` records
    Stacks,
    /// The descendants that the processes of -p have already
    Children,
}

impl TargetArgs {
    /// Whether the command line names a target.
    pub fn is_given(&self) -> bool {
        self.names_processes() || !self.devices.is_empty()
    }

    pub fn names_processes(&self) -> bool {
        let is_named = self.name.is_some() || self.service.is_some() || self.container.is_some();
        let is_broad = is_named || self.cgroup.is_some() || self.all;
        is_broad || !self.command.is_empty() || !self.pids.is_empty()
    }

    /// The whole command line of the target, if `--with args` asks for it.
    pub fn arguments(&self) -> Option<Vec<Bytes>> {
        self.with.contains(&Layer::Args).then(|| match self.pids.first() {
            Some(&pid) => snapshot::command_line(Pid(pid)),
            None => self.command.iter().map(|word| word.as_os_str().into()).collect(),
        })
    }

    /// Bounds the kernel's rings unless `--buffer` sizes them, for a command that is left running.
    /// One busy moment would otherwise grow them for good.
    pub fn keep_rings_small(&mut self) {
        let is_block = self.with.contains(&Layer::Block) || !self.devices.is_empty();
        let recorders = [self.names_processes(), is_block, self.with.contains(&Layer::Dcache)];
        let recorders = recorders.into_iter().filter(|&is_used| is_used).count() as u64;
        let each = (SMALL_RINGS / u64::from(probe::ring_count())).max(SMALLEST_RING);
        self.buffer.get_or_insert(Size(each / recorders.next_power_of_two()));
    }

    /// Refuses a target that is not there, for a command that has effects before it starts one.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.is_given(),
            "nothing to trace: give `-- CMD`, `-p PID`, `--name PATTERN`, `--service UNIT`, `--container ID`, `--cgroup DIR`, `--all` or `--device DEV`"
        );
        self.named()?;
        self.processes().map(drop)
    }

    /// Starts the recorder, and the command if there is one. A tape needs `waits`; a live view can
    /// do without their cost.
    pub fn start(&self, waits: bool) -> Result<Live> {
        self.check()?;
        let layers = Layers {
            faults: self.with.contains(&Layer::Mmap),
            lookups: self.with.contains(&Layer::Dcache),
            stacks: self.with.contains(&Layer::Stacks),
            block: self.with.contains(&Layer::Block) || !self.devices.is_empty(),
            waits,
            ..Layers::default()
        };
        ensure!(
            !(layers.faults && self.without.contains(&Omission::Mmap)),
            "--with mmap and --without mmap contradict each other; leave one out"
        );
        ensure!(
            !(layers.stacks && self.without.contains(&Omission::Stacks)),
            "--with stacks and --without stacks contradict each other; leave one out"
        );
        ensure!(
            self.follows_children() || !self.pids.is_empty(),
            "--without children is about the running descendants of `-p PID`; add that, or leave it out"
        );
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
            (self.name.is_some(), "--name"),
            (self.service.is_some(), "--service"),
            (self.container.is_some(), "--container"),
            (self.cgroup.is_some(), "--cgroup"),
            (!self.devices.is_empty(), "--device"),
            (layers.faults, "--with mmap"),
            (layers.lookups, "--with dcache"),
            (layers.block, "--with block"),
            (layers.stacks, "--with stacks"),
        ];
        flags.into_iter().find_map(|(is_given, flag)| is_given.then_some(flag))
    }

    fn faults(&self) -> bpf::Faults {
        if self.with.contains(&Layer::Mmap) {
            bpf::Faults::Required
        } else if self.without.contains(&Omission::Mmap) {
            bpf::Faults::Off
        } else {
            bpf::Faults::WherePossible
        }
    }

    fn follows_children(&self) -> bool {
        !self.without.contains(&Omission::Children)
    }

    fn start_bpf(&self, layers: Layers) -> Result<Live> {
        let mut aim = self.aim()?;
        ensure!(
            self.names_processes() || !layers.faults && !layers.lookups && !layers.stacks,
            "--with mmap, dcache and stacks trace processes; add `-- CMD`, `-p PID`, `--cgroup DIR` or `--all`"
        );
        let stacks =
            layers.stacks || self.prefers_stacks && !self.without.contains(&Omission::Stacks);
        let options = bpf::Options { faults: self.faults(), timing: layers.waits, stacks };
        let chosen = Recorders {
            calls: self.names_processes().then_some(options),
            lookups: layers.lookups,
            block: layers.block.then_some(&self.devices),
        };
        let source = chosen.start(&aim.target, &self.command, &mut aim.session).map_err(
            |error| match error {
                StartError::Probe(error) => anyhow::Error::from(error),
                StartError::Lookups(error) => error.into(),
            },
        )?;
        // The recording has run while the target was being described.
        let elapsed = probe::now() - aim.session.zero;
        aim.duration = aim.duration.map(|duration| duration - elapsed);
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
                if self.follows_children() {
                    ptrace::Target::Trees(self.processes()?)
                } else {
                    ptrace::Target::Processes(self.processes()?)
                }
            }
        };
        Ok(Live(Recorder::Ptrace(Box::new(ptrace::Recorder::start(target, self.duration, stop)?))))
    }

    /// Finds the target, which is every process if none is named, and holds CMD before it runs.
    /// Without a CMD, Ctrl-C now stops the session; with one, it is CMD's to answer.
    pub fn aim(&self) -> Result<Aim> {
        let held = self.launch()?.map(|launch| launch.hold()).transpose()?;
        let (named, found) = self.named()?.unzip();
        let target = match (&held, named, &self.cgroup) {
            (Some(held), ..) => Target::Held(held.pid()),
            (_, Some(named), _) => named,
            (.., Some(directory)) => Target::Cgroup(directory.clone()),
            _ if self.pids.is_empty() => Target::All,
            _ if self.follows_children() => Target::Trees(self.processes()?),
            _ => Target::Processes(self.processes()?),
        };
        let session =
            Session { ring_bytes: self.buffer.map(|size| size.0), ..Session::starting_now() };
        if held.is_none() {
            stop_on_signals(&session.stop)?;
        }
        Ok(Aim { target, session, held, found, duration: self.duration })
    }

    /// The target of `--name`, `--service` or `--container`, and what the name has led to.
    fn named(&self) -> Result<Option<(Target, String)>> {
        let [name, service, container] = [&self.name, &self.service, &self.container]
            .map(|word| word.as_deref().map(Bytes::from));
        let directory = if let Some(pattern) = name.map(Glob) {
            let found =
                named::processes(&pattern).with_context(|| format!("--name {}", pattern.0))?;
            let listed =
                found.iter().take(MOST_LISTED).map(|(pid, name)| format!("{name} ({pid})"));
            let more = found.len().saturating_sub(MOST_LISTED);
            let list: Vec<_> =
                listed.chain((more > 0).then(|| format!("and {more} more"))).collect();
            return Ok(Some((Target::Named(pattern), list.join(", "))));
        } else if let Some(unit) = service {
            named::service(&unit).with_context(|| format!("--service {unit}"))?
        } else if let Some(id) = container {
            named::container(&id).with_context(|| format!("--container {id}"))?
        } else {
            return Ok(None);
        };
        let found = Bytes::from(&*directory).to_string();
        Ok(Some((Target::Cgroup(directory), found)))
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
    /// What the target's name has led to.
    found: Option<String>,
    duration: Option<Nanos>,
}

impl Aim {
    /// Lets CMD run, and starts the clock of `--duration`.
    pub fn release(self) -> Result<Running> {
        if let Some(found) = &self.found {
            output::note(format_args!("following {found}"));
        }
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

    /// Waits for the command, for a view whose own exit status does not depend on the command's.
    pub fn finish_with_warning(self) -> Result<()> {
        if let Some(code @ 1..) = self.finish()? {
            output::warn(format_args!("the command exited with {code}"));
        }
        Ok(())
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

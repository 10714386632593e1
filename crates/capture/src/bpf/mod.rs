//! The BPF recorder of system calls, async requests, faults and waits.
//!
//! `plan` tells the programs in `bpf/calls.bpf.c` what to send of each call, and `decode` turns
//! their records into events. [`Recorder`] is the two together.

mod aio;
mod arguments;
mod audit;
mod calibrate;
mod causes;
mod decode;
mod faults;
mod files;
mod pieces;
mod plan;
mod running;
mod stacks;
mod uring;

#[allow(dead_code, reason = "generated, and shared with C")]
mod records {
    include!("../../bpf/calls_records.rs");
}

use crate::probe::{Item, Kernel, Object, ProbeError, Session, Stream, Target, now, threadless};
use crate::snapshot;
use audit::Auditor;
use causes::Causes;
use decode::Decoder;
use iotape_model::{
    Arch, Damage, Event, EventKind, Header, Layers, Nanos, Origin, Source, SourceError, Tid,
};
use running::Running;
use std::ffi::OsString;

static OBJECT: &[u8] = include_bytes!("../../bpf/calls.bpf.o");

/// What to record beside calls.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Faults on file mappings.
    pub faults: Faults,
    /// Waits and the recorder's own cost, which a replay needs to predict times.
    pub timing: bool,
    /// User stacks, which [`Loaded::begin_source`] adds to the calls.
    pub stacks: bool,
}

/// Whether to record faults on file mappings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Faults {
    /// No.
    Off,
    /// If the kernel has the hooks. The header's layers say whether it had.
    #[default]
    WherePossible,
    /// Yes, with the duration of each from the start, or the recorder does not start.
    Required,
}

/// Whether the recorder can run here. It attaches the programs, and follows nobody.
pub fn check(faults: Faults) -> Result<Loaded, ProbeError> {
    let session = Session { ring_bytes: Some(0), ..Session::starting_now() };
    Loaded::new(
        &Target::Processes(Vec::new()),
        Options { faults, timing: true, stacks: false },
        &session,
    )
}

/// A running recorder. Dropping it, or the death of its process, leaves the target as it was.
pub struct Recorder {
    header: Header,
    stream: Stream,
    decoder: Decoder,
    auditor: Auditor,
    stacks: stacks::Copies,
    lent: Event,
    times_minor_faults: bool,
    /// Why io_uring requests cannot be traced.
    uring_error: Option<ProbeError>,
}

impl Recorder {
    /// Loads the recorder, moves the session's time 0 to now, and starts to record.
    pub fn start(
        target: &Target,
        command: &[OsString],
        options: Options,
        session: &mut Session,
    ) -> Result<Recorder, ProbeError> {
        let loaded = Loaded::new(target, options, session)?;
        session.restart();
        loaded.begin(command, session)
    }
}

/// A recorder whose programs are attached and calibrated, and follow nobody yet.
pub struct Loaded {
    object: Object,
    target: Target,
    header: Header,
    rows: Vec<Option<plan::Row>>,
    causes: Causes,
    times_minor_faults: bool,
    uring_error: Option<ProbeError>,
}

impl Loaded {
    /// Does the slow part of starting.
    pub fn new(target: &Target, options: Options, session: &Session) -> Result<Loaded, ProbeError> {
        let rows = plan::rows(Arch::HOST);
        let plans = plan::plans(&rows);
        let wants_faults = options.faults != Faults::Off;
        let settings: [(_, &[u8]); _] = [
            ("takes_stacks", &[options.stacks.into()]),
            ("stack_rules", &stacks::rules(&rows)),
            ("plans", bytemuck::cast_slice(&plans)),
            ("anonymous_device", &anonymous_device().unwrap_or(0).to_ne_bytes()),
            ("uring_needs", &uring::needs()),
            ("traces_faults", &[wants_faults.into()]),
        ];
        let wants_causes = options.timing && crate::probe::is_privileged();
        let reader = wants_causes.then(|| std::thread::Builder::new().spawn(Causes::with_symbols));
        let mut object = Object::load_without_rings(OBJECT, &settings, Some(target), session)?;
        object.preload(&largest_programs(&object, options))?;
        let mut causes = match reader {
            Some(Ok(reader)) => reader.join().expect("no panic"),
            Some(Err(_)) => Causes::with_symbols(),
            None => Causes::default(),
        };
        let untraced = options.timing.then(calibrate::time_a_call).flatten();
        attach(&mut object, options)?;
        let faults = match options.faults {
            Faults::Off => false,
            Faults::WherePossible => faults::attach(&mut object).is_ok(),
            Faults::Required => {
                faults::attach(&mut object)?;
                faults::time_minor_ones(&mut object).map(|()| true)?
            }
        };
        let uring_error = attach_uring(&mut object).err();
        if options.timing {
            causes.attach(&mut object, &rows);
        }
        // Nobody is chosen yet, so this only loads the program while the kernel's types are at hand.
        object.visit_tasks("adopt_chosen")?;
        object.release_types();
        object.make_rings()?;
        let cost = untraced.map_or(Ok(None), |time| calibrate::measure(&mut object, time))?;
        let header = Header {
            cost,
            layers: Layers {
                faults,
                stacks: options.stacks,
                waits: options.timing,
                first_waits: options.timing && *target != Target::All,
                ..Layers::default()
            },
            attached: !matches!(target, Target::Held(_)),
            ..snapshot::header(Origin::Bpf)
        };
        let times_minor_faults = options.faults == Faults::Required;
        Ok(Loaded {
            object,
            target: target.clone(),
            header,
            rows,
            causes,
            times_minor_faults,
            uring_error,
        })
    }

    /// Why the kernel can preempt the programs, and so skip them, if it can.
    pub fn exposed_to_preemption(&self) -> Option<&str> {
        self.object.exposed_to_preemption()
    }

    /// Why the recording would lack the causes of waits in the kernel, if it would.
    pub fn lacks_causes(&self) -> Option<&str> {
        self.causes.lack()
    }

    /// Starts to record. `command` is what a held target will run.
    pub fn begin(self, command: &[OsString], session: &Session) -> Result<Recorder, ProbeError> {
        let Loaded {
            mut object,
            target,
            mut header,
            rows,
            causes,
            times_minor_faults,
            uring_error,
        } = self;
        match &target {
            Target::Held(pid) => snapshot::describe_process(&mut header, *pid, command),
            Target::Processes(pids) | Target::Trees(pids) if !pids.is_empty() => {
                snapshot::describe_process(&mut header, pids[0], &[])
            }
            Target::Named(pattern) => {
                if let Ok(processes) = crate::named::processes(pattern) {
                    snapshot::describe_process(&mut header, processes[0].0, &[]);
                }
            }
            _ => {}
        }
        let Session { zero, wall_clock, .. } = *session;
        object.set_session(session);
        header.wall_clock = Some(wall_clock);

        let mut decoder = Decoder::new(rows, zero, uring_error.is_none());
        decoder.causes = causes;
        decoder.queue.events =
            follow(&mut object, &target, &mut decoder.running, now() - zero)?.into();
        let stream = object.into_stream().visiting("report_pending");
        Ok(Recorder {
            header,
            stream,
            decoder,
            times_minor_faults,
            auditor: Auditor::default(),
            stacks: stacks::Copies::default(),
            uring_error,
            lent: threadless(Nanos::ZERO, EventKind::Tick),
        })
    }
}

/// The device of descriptors that have no path, in the kernel's form.
fn anonymous_device() -> Option<u32> {
    let event = rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC).ok()?;
    Some(iotape_model::Device::from_stat(rustix::fs::fstat(event).ok()?.st_dev).to_kernel())
}

/// The programs that take the kernel longest to verify.
fn largest_programs(object: &Object, options: Options) -> Vec<(&'static str, &'static str)> {
    let mut programs = vec![
        ("exit_call", "sys_exit"),
        ("enter_call", "sys_enter"),
        ("follow_exit", "sched_process_exit"),
        ("follow_spawn", "task_newtask"),
    ];
    programs.extend(options.timing.then_some(("explain_waking", "sched_waking")));
    programs.extend(submit_tracepoint(object.kernel).map(|name| ("submit_request", name)));
    if options.faults != Faults::Off {
        programs.push(("begin_user_fault", "page_fault_user"));
        programs.push(("begin_kernel_fault", "page_fault_kernel"));
    }
    programs
}

fn attach(object: &mut Object, options: Options) -> Result<(), ProbeError> {
    object.attach_following()?;
    object.attach("note_name", "task_rename")?;
    object.attach("exit_call", "sys_exit")?;
    object.attach("enter_call", "sys_enter")?;
    if options.timing {
        object.attach("note_waking", "sched_waking")?;
        object.attach("note_switch", "sched_switch")?;
    }
    audit::load(object)?;
    // A refusal must show now, and not as silence about a call that hangs.
    object.visit_tasks("report_pending")
}

fn submit_tracepoint(kernel: &Kernel) -> Result<&'static str, ProbeError> {
    match kernel.tracepoint_arguments("io_uring_submit_sqe") {
        None => Ok("io_uring_submit_req"),
        Some(5) => Err(ProbeError::NoHook("that names an io_uring request".into())),
        Some(_) => Ok("io_uring_submit_sqe"),
    }
}

/// The tracepoints have had several forms, which their names and numbers of arguments tell apart.
fn attach_uring(object: &mut Object) -> Result<(), ProbeError> {
    let kernel = object.kernel;
    let submit = submit_tracepoint(kernel)?;
    let has_entry = kernel.tracepoint_arguments("io_uring_complete") == Some(3);
    let has_twin = object.is_preemptible() && object.exposed_to_preemption().is_none();
    let complete = if has_entry && !has_twin { "complete_entry" } else { "complete_fields" };
    object.attach(complete, "io_uring_complete")?;
    // Before Linux 5.19, a result that finds the queue full is traced as any other.
    if object.has_tracepoint("io_uring_cqe_overflow") {
        object.attach("complete_overflowing", "io_uring_cqe_overflow")?;
    }
    object.attach("submit_request", submit)
}

/// Follows the target, and then describes it: in that order, no new descriptor escapes both.
fn follow(
    object: &mut Object,
    target: &Target,
    running: &mut Running,
    time: Nanos,
) -> Result<Vec<Event>, ProbeError> {
    let mut pids = object.follow_target()?;
    if matches!(target, Target::Cgroup(_) | Target::All) {
        pids = running::members_of(target);
        object.follow_members(&pids)?;
    }
    audit::begin(object)?;
    if let Target::Held(pid) = target {
        return Ok(running.describe_held(*pid, time));
    }
    Ok(pids.into_iter().flat_map(|pid| running.meet(Tid(pid.0), pid, time)).collect())
}

impl Source for Recorder {
    fn header(&self) -> &Header {
        &self.header
    }

    #[inline]
    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        self.lent = loop {
            if let Some(event) = self.decoder.queue.events.pop_front() {
                break event;
            }
            match self.stream.next_item() {
                Some(Item::Record(bytes))
                    if self.auditor.take(bytes) || self.stacks.take(bytes) => {}
                Some(Item::Record(bytes)) if self.decoder.decode(bytes) => {
                    self.auditor.count(&self.decoder.call);
                    return Ok(Some(&self.decoder.call));
                }
                Some(Item::Record(_)) => {}
                Some(Item::Closing) => {
                    self.decoder.causes.visit_sleepers(self.stream.object(), true);
                    self.auditor.close(self.stream.object());
                }
                Some(Item::Lost(time, count)) => {
                    self.decoder.has_lost = true;
                    break threadless(time, EventKind::Lost(count));
                }
                Some(Item::Tick(time)) => {
                    if self.decoder.maps_data
                        && !std::mem::replace(&mut self.times_minor_faults, true)
                    {
                        // If this is refused, or comes after the end, the faults are recorded all the same.
                        let _ = faults::time_minor_ones(self.stream.object());
                    }
                    self.decoder.causes.visit_sleepers(self.stream.object(), false);
                    break threadless(time, EventKind::Tick);
                }
                None => {
                    self.auditor.finish();
                    return Ok(None);
                }
            }
        };
        self.auditor.count(&self.lent);
        Ok(Some(&self.lent))
    }

    fn damage(&self) -> Damage {
        let error = self.uring_error.as_ref().filter(|_| !self.decoder.owes_blind_spot);
        let warning = error.map(|error| format!("io_uring requests were not recorded: {error}"));
        let lack = self.decoder.causes.lack();
        let lack = lack
            .map(|cause| format!("the causes of waits in the kernel were not recorded: {cause}"));
        Damage {
            warnings: warning.into_iter().chain(lack).chain(self.stream.warning()).collect(),
            ..Damage::default()
        }
        .audited(self.auditor.result(), &self.header)
    }
}

//! The BPF recorder of system calls, async requests, faults and waits.
//!
//! `plan` tells the programs in `bpf/calls.bpf.c` what to send of each call, and `decode` turns
//! their records into events. [`Recorder`] is the two together.

mod aio;
mod arguments;
mod calibrate;
mod decode;
mod faults;
mod files;
mod pieces;
mod plan;
mod running;
mod speed;
mod uring;

#[allow(dead_code, reason = "generated, and shared with C")]
mod records {
    include!("../../bpf/calls_records.rs");
}

use crate::probe::{Item, Object, ProbeError, Session, Stream, Target, now, threadless};
use crate::snapshot;
use decode::Decoder;
use iotape_model::{
    Arch, Damage, Event, EventKind, Header, Layers, Nanos, Origin, Source, SourceError, Tid,
};
use running::Running;
use speed::Speed;
use std::ffi::OsString;

static OBJECT: &[u8] = include_bytes!("../../bpf/calls.bpf.o");

/// What to record beside calls.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Faults on file mappings.
    pub faults: bool,
    /// Waits and the recorder's own cost, which a replay needs to predict times.
    pub timing: bool,
}

/// Whether the recorder can run here. It attaches the programs, follows nobody, and detaches them.
pub fn check() -> Result<(), ProbeError> {
    let mut session = Session { ring_bytes: Some(0), ..Session::starting_now() };
    let options = Options { faults: false, timing: true };
    Recorder::start(&Target::Processes(Vec::new()), &[], options, &mut session).map(drop)
}

/// A running recorder. Dropping it, or the death of its process, leaves the target as it was.
pub struct Recorder {
    header: Header,
    stream: Stream,
    decoder: Decoder,
    lent: Event,
    /// Why io_uring requests cannot be traced.
    uring_error: Option<ProbeError>,
}

impl Recorder {
    /// Starts to record. `command` is what a held target will run.
    ///
    /// The session's time 0 moves to the moment that the recorder is ready, so start this one
    /// before any other that shares the session.
    pub fn start(
        target: &Target,
        command: &[OsString],
        options: Options,
        session: &mut Session,
    ) -> Result<Recorder, ProbeError> {
        let rows = plan::rows(Arch::HOST);
        let plans = plan::plans(&rows);
        let settings: [(_, &[u8]); 3] = [
            ("plans", bytemuck::cast_slice(&plans)),
            ("uring_needs", &uring::needs()),
            ("traces_faults", &[options.faults.into()]),
        ];
        let mut object = Object::load(OBJECT, &settings, Some(target), session)?;
        let untraced = options.timing.then(calibrate::time_a_call).flatten();
        attach(&mut object, options)?;
        let uring_error = attach_uring(&mut object).err();
        let mut speed = Speed::default();
        let cost =
            untraced.map_or(Ok(None), |time| calibrate::measure(&mut object, time, &mut speed))?;
        let warm_up = options.timing.then(calibrate::warm_up).flatten();

        let Session { zero, wall_clock, .. } = Session::starting_now();
        (session.zero, session.wall_clock) = (zero, wall_clock);
        object.set_session(session);
        let layers = Layers { faults: options.faults, waits: options.timing, ..Layers::default() };
        let mut header = Header {
            cost,
            warm_up,
            layers,
            wall_clock: Some(wall_clock),
            ..snapshot::header(Origin::Bpf)
        };
        header.attached = !matches!(target, Target::Held(_));
        match target {
            Target::Held(pid) => snapshot::describe_process(&mut header, *pid, command),
            Target::Processes(pids) if !pids.is_empty() => {
                snapshot::describe_process(&mut header, pids[0], &[])
            }
            _ => {}
        }

        let mut decoder = Decoder::new(rows, zero, uring_error.is_none());
        decoder.speed = speed;
        decoder.queue.events =
            follow(&mut object, target, &mut decoder.running, now() - zero)?.into();
        let stream = object.into_stream().visiting("report_pending");
        Ok(Recorder {
            header,
            stream,
            decoder,
            uring_error,
            lent: threadless(Nanos::ZERO, EventKind::Tick),
        })
    }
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
    if options.faults {
        faults::attach(object)?;
    }
    // A refusal must show now, and not as silence about a call that hangs.
    object.visit_tasks("report_pending")
}

/// Each tracepoint has had two forms, and the kernel refuses the program for the one that it lacks.
fn attach_uring(object: &mut Object) -> Result<(), ProbeError> {
    object
        .attach("complete_fields", "io_uring_complete")
        .or_else(|_| object.attach("complete_entry", "io_uring_complete"))?;
    object.attach("complete_overflowing", "io_uring_cqe_overflow")?;
    let is_renamed = object.has_tracepoint("io_uring_submit_req");
    object.attach(
        "submit_request",
        if is_renamed { "io_uring_submit_req" } else { "io_uring_submit_sqe" },
    )
}

/// Follows the target, and then describes it: in that order, no new descriptor escapes both.
fn follow(
    object: &mut Object,
    target: &Target,
    running: &mut Running,
    time: Nanos,
) -> Result<Vec<Event>, ProbeError> {
    object.follow_target()?;
    let pids = running::processes(target);
    match target {
        Target::Held(pid) => return Ok(running.describe_held(*pid, time)),
        Target::Processes(_) => {}
        Target::Cgroup(_) | Target::All => object.follow_members(&pids)?,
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
                Some(Item::Record(bytes)) if self.decoder.decode(bytes) => {
                    return Ok(Some(&self.decoder.call));
                }
                Some(Item::Record(_)) => {}
                Some(Item::Lost(time, count)) => {
                    self.decoder.has_lost = true;
                    break threadless(time, EventKind::Lost(count));
                }
                Some(Item::Tick(time)) => break threadless(time, EventKind::Tick),
                None => return Ok(None),
            }
        };
        Ok(Some(&self.lent))
    }

    fn damage(&self) -> Damage {
        let error = self.uring_error.as_ref().filter(|_| !self.decoder.owes_blind_spot);
        let warning = error.map(|error| format!("io_uring requests were not recorded: {error}"));
        Damage { warnings: warning.into_iter().collect(), ..Damage::default() }
    }
}

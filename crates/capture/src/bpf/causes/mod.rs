//! The causes of waits in the kernel, from the stacks that `bpf/calls/causes.h` sends.
//!
//! `symbols` names the frames, and `table` says what they stand for. If the kernel refuses any of
//! this, the recording goes on without it and says so.

mod symbols;
mod table;

use super::decode::read;
use super::plan::Row;
use super::records::{self, *};
use crate::convention::until_zero;
use crate::probe::{Object, ProbeError};
use foldhash::HashMap;
use iotape_model::{Action, Cause, Holder, KernelWait, Nanos, Pid, Tid};
use symbols::Symbols;
use table::{Sleep, Verdict};

const SLEEPERS: &str = "explain_sleepers";
const RECLAIMS: [&str; 2] = ["mm_vmscan_direct_reclaim", "mm_vmscan_memcg_reclaim"];
const MOST_VERDICTS: usize = 2048;
const _: () = assert!(KERNEL_WAIT_PERIOD_NS as u64 == KernelWait::ALWAYS_FROM.0);

/// Turns records into kernel waits.
#[derive(Default)]
pub struct Causes {
    is_attached: bool,
    /// Read before the recording begins, since nothing empties the rings while they are read.
    symbols: Symbols,
    /// By the two stacks, and whether the sleep was for I/O. A program has few that differ.
    verdicts: HashMap<([u64; 32], [u64; 16], bool), Verdict>,
    /// Why the recording lacks causes, if it does.
    lack: Option<String>,
    /// Whether a call has been reported as still running since the sleepers were last visited.
    pub has_pending: bool,
}

impl Causes {
    /// Reads the kernel's symbols, which takes about as long as loading the object does.
    pub fn with_symbols() -> Causes {
        let mut symbols = Symbols::default();
        let lack = symbols::check().and_then(|()| symbols.cover(&[])).err();
        Causes { lack, symbols, ..Causes::default() }
    }

    /// Attaches the programs, as far as the kernel takes them.
    pub fn attach(&mut self, object: &mut Object, rows: &[Option<Row>]) {
        self.lack = self.lack.take().or_else(|| Some(attach(object, rows).err()?.to_string()));
        self.is_attached = self.lack.is_none();
        if self.is_attached {
            // A kernel without memory cgroups lacks the second. Sleeps in reclaim show all the same.
            for name in
                RECLAIMS.iter().flat_map(|name| [format!("{name}_end"), format!("{name}_begin")])
            {
                let _ = object.attach(&format!("explain_{name}"), &name);
            }
        }
    }

    /// Why the recording lacks causes, if it does.
    pub fn lack(&self) -> Option<&str> {
        self.lack.as_deref()
    }

    /// Has the threads that are asleep in a call say where, if a call may hang or the end is near.
    pub fn visit_sleepers(&mut self, object: &mut Object, is_closing: bool) {
        if (std::mem::take(&mut self.has_pending) || is_closing) && self.is_attached {
            // A visit that fails for want of memory or descriptors is made up for by the next.
            let _ = object.visit_tasks(SLEEPERS);
        }
    }

    /// The wait that a record shows, unless it is of no interest.
    pub fn decode(&mut self, bytes: &[u8]) -> Option<KernelWait> {
        let record: records::KernelWait = read(bytes);
        let (head, duration) = (&record.head, Nanos(record.duration));
        let unfinished = head.has(KERNEL_WAIT_UNFINISHED);
        let reclaim = KernelWait {
            duration,
            cause: Cause::Reclaim,
            function: None,
            holder: None,
            unfinished,
        };
        if head.has(KERNEL_WAIT_RECLAIM) {
            return Some(reclaim);
        }
        let verdict = self.judge(&record);
        // A thread that was idle on a socket or a pipe before the recording began looks like this.
        if verdict.cause == Cause::Unknown && !head.has(KERNEL_WAIT_UNINTERRUPTIBLE) && unfinished {
            return None;
        }
        let holder = verdict.blames_waker.then(|| Holder {
            tid: Tid(record.waker_tid),
            pid: Pid(record.waker_pid),
            name: until_zero(&record.waker_name).into(),
        });
        Some(KernelWait { cause: verdict.cause, function: verdict.function, holder, ..reclaim })
    }

    fn judge(&mut self, record: &records::KernelWait) -> Verdict {
        let is_for_io = record.head.has(KERNEL_WAIT_FOR_IO);
        let waker =
            if record.head.has(KERNEL_WAIT_HAS_WAKER) { record.waker_frames } else { [0; _] };
        let key = (record.frames, waker, is_for_io);
        if let Some(known) = self.verdicts.get(&key) {
            return known.clone();
        }
        if let Err(error) = self.symbols.cover(&record.frames) {
            self.lack = Some(error);
        }
        let (frames, waker) = (self.symbols.names(&record.frames), self.symbols.names(&waker));
        let verdict = table::judge(&Sleep { frames: &frames, waker: &waker, is_for_io });
        if self.verdicts.len() == MOST_VERDICTS {
            self.verdicts.clear();
        }
        // A frame without a name may get one, once the symbols are read again.
        if self.symbols.covers(&record.frames) {
            self.verdicts.insert(key, verdict.clone());
        }
        verdict
    }
}

fn attach(object: &mut Object, rows: &[Option<Row>]) -> Result<(), ProbeError> {
    const DOING: &str = "choose the calls whose waits are explained";
    let is_storage = |row: &Row| {
        use Action::*;
        let others =
            [Sleep, Wait, AsyncEnter, Pipe, Socket, Socketcall, Bind, Connect, Clone, Exec, Exit];
        !others.contains(&row.sys.action())
    };
    let chosen: [u8; ROWS as usize] =
        std::array::from_fn(|at| rows[at].as_ref().is_some_and(is_storage).into());
    let map = object.ebpf.map_mut("storage_rows").expect("causes.h's storage_rows");
    let mut array = aya::maps::Array::<_, [u8; ROWS as usize]>::try_from(map)
        .map_err(ProbeError::refused(DOING))?;
    array.set(0, chosen, 0).map_err(ProbeError::refused(DOING))?;
    object.attach("explain_waking", "sched_waking")?;
    object.visit_tasks(SLEEPERS)
}

//! Putting records together: each process's code, and each thread's latest copy of its stack.

use super::records::{self, *};
use super::worker::Job;
use crate::bpf::decode::read;
use crate::bpf::records::Head;
use crate::probe::now;
use foldhash::HashMap;
use iotape_model::{Device, Nanos, Pid, Tid};
use iotape_unwind::{CodeFile, Identity, Process, Registers, StackCopy};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

const SWEEP_PERIOD: Nanos = Nanos(1_000_000_000);
/// Most copies fit in this.
const USUAL_BYTES: usize = 16 << 10;

struct Known {
    life: (u64, u64),
    /// Stacks that wait for the worker keep the mappings of their own time.
    process: Arc<Process>,
    /// When it was found to have ended. Its last records may still be in the rings.
    gone_by: Option<Nanos>,
}

/// The stack of a call.
pub struct Taken {
    pub job: Job,
    /// The time of the calls that it stands for, if it is a sample.
    pub stands_for: Option<Nanos>,
    /// Whether it was taken because its call is a sync.
    pub is_always: bool,
    /// Whether the ring had no room for the stack's contents.
    pub is_empty: bool,
}

#[derive(Default)]
pub struct Copies {
    processes: HashMap<Pid, Known>,
    /// The stacks whose calls have yet to come.
    stacks: HashMap<Tid, (records::Stack, Vec<u8>)>,
    swept: Nanos,
}

impl Copies {
    /// Takes the record if it is about stacks, and says whether it is.
    #[inline]
    pub fn take(&mut self, bytes: &[u8]) -> bool {
        let kind = bytes.get(std::mem::offset_of!(Head, kind)).map(|&kind| kind.into());
        match kind {
            Some(RECORD_CODE) => self.add_code(bytes),
            Some(RECORD_STACK) => {
                let stack: records::Stack = read(bytes);
                self.stacks.insert(Tid(stack.head.tid), (stack, Vec::with_capacity(USUAL_BYTES)));
            }
            Some(RECORD_STACK_CHUNK) => self.add_chunk(&read(bytes), &bytes[size_of::<Head>()..]),
            _ => return false,
        }
        true
    }

    fn add_code(&mut self, bytes: &[u8]) {
        let Code { head, life, start, end, first_page, inode, size, device, version } = read(bytes);
        let names = bytes[size_of::<Code>()..].split(|&byte| byte == 0).rev().skip(1);
        let path: Vec<u8> = names.flat_map(|name| [b"/", name].concat()).collect();
        let (device, version) = (Device::from_kernel(device), version.into());
        let file = CodeFile { device, inode, size, version, path: path.into() };
        let process = Arc::make_mut(self.process(Pid(head.pid), life));
        if head.detail != 0 {
            return process.add_overlay(start, file);
        }
        let offset = first_page.wrapping_mul(rustix::param::page_size() as u64);
        process.map(iotape_unwind::Code { addresses: start..end, offset, file, overlay: None });
    }

    fn add_chunk(&mut self, head: &Head, bytes: &[u8]) {
        let stack = self.stacks.get_mut(&Tid(head.tid));
        if let Some((_, copy)) = stack.filter(|(stack, _)| stack.head.time == head.time) {
            copy.resize((head.number * STACK_CHUNK) as usize, 0);
            copy.extend_from_slice(bytes);
        }
    }

    /// Who owns it is filled in with each stack.
    fn process(&mut self, pid: Pid, Life { started, execs }: Life) -> &mut Arc<Process> {
        let new = || {
            let age = Duration::from(now() - Nanos(started));
            let (started_at, uid, mount_namespace) = (SystemTime::now() - age, u32::MAX, 0);
            let identity =
                Identity { pid, inner_pid: pid, uid, mount_namespace, started: started_at };
            Known { life: (started, execs), process: Process::new(identity).into(), gone_by: None }
        };
        let known = self.processes.entry(pid).or_insert_with(new);
        if known.life != (started, execs) {
            *known = new();
        }
        &mut known.process
    }

    /// The stack of the thread's call that returned at this time on the kernel's clock.
    #[inline]
    pub fn of_call(&mut self, tid: Tid, returned: Nanos) -> Option<Taken> {
        if self.stacks.is_empty() {
            return None;
        }
        let (stack, bytes) = self.stacks.remove(&tid)?;
        (Nanos(stack.head.time) == returned).then(|| self.complete(&stack, bytes))
    }

    fn complete(&mut self, stack: &records::Stack, bytes: Vec<u8>) -> Taken {
        let records::Stack { head, pc, sp, fp, lr, uid, mount_namespace, .. } = *stack;
        let process = self.process(Pid(head.pid), stack.life);
        let inner_pid = Pid(stack.inner_pid);
        let identity = Identity { inner_pid, uid, mount_namespace, ..process.identity().clone() };
        if identity != *process.identity() {
            Arc::make_mut(process).set_identity(identity);
        }
        let copy = StackCopy {
            registers: Registers { pc, sp, fp, lr },
            base: sp - sp % u64::from(STACK_CHUNK),
            bytes,
            made_by: Instant::now() - Duration::from(now() - Nanos(head.time)),
        };
        Taken {
            job: Job { process: process.clone(), copy },
            stands_for: (stack.stands_for > 0).then_some(Nanos(stack.stands_for)),
            is_always: stack.is_always != 0,
            is_empty: head.detail != 0,
        }
    }

    /// Forgets what is of no more use, now that all records up to `read` have been taken.
    pub fn forget_ended(&mut self, read: Nanos) {
        if read - self.swept < SWEEP_PERIOD {
            return;
        }
        let before = std::mem::replace(&mut self.swept, read);
        self.stacks.retain(|_, (stack, _)| Nanos(stack.head.time) > before);
        self.processes.retain(|pid, known| {
            let id = rustix::process::Pid::from_raw(pid.0 as i32);
            if id.is_none_or(|id| {
                rustix::process::test_kill_process(id) == Err(rustix::io::Errno::SRCH)
            }) {
                known.gone_by.get_or_insert_with(now);
            }
            known.gone_by.is_none_or(|time| time > read)
        });
    }
}

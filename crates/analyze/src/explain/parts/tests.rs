use super::*;
use crate::explain::Miss;
use crate::explain::delays::ThreadDelays;
use Cause::*;
use iotape_model::{Sector, ThreadId, Wait};

const THREAD: ThreadId = ThreadId(0);

fn micros(time: u64) -> Nanos {
    Nanos(time * 1000)
}

fn link(role: Role, times: [u64; 3]) -> Link {
    let [queued, issued, completed] = times.map(micros);
    let (device, op, evidence) = (Default::default(), BlockOp::Write, Evidence::Observed);
    Link { device, op, role, evidence, sector: Sector(0), bytes: 4096, queued, issued, completed }
}

/// Adds a sleep as the recorder reports it.
fn sleep(delays: &mut ThreadDelays, cause: Option<Cause>, times: [u64; 3]) {
    let [start, woken, end] = times.map(micros);
    if let Some(cause) = cause {
        let duration = woken - start;
        let wait = KernelWait { duration, cause, function: None, holder: None, unfinished: false };
        delays.add_kernel_wait(THREAD, woken, &wait);
    }
    let wait = Wait {
        duration: end - start,
        runnable: end - woken,
        waker: None,
        uninterruptible: true,
        moved: None,
        object: None,
        slowdown: None,
    };
    delays.add_wait(THREAD, end, &wait);
}

fn split(
    call: Range<u64>,
    links: &[Link],
    all: &ThreadDelays,
    has_waits: bool,
) -> Vec<(Cause, u64)> {
    let (during, none) = (micros(call.start)..micros(call.end), Delays::default());
    let delays = all.get(THREAD).unwrap_or(&none);
    let known = Known { during: &during, links, delays, has_waits, is_unfinished: false };
    let parts = known.split(|_| None).parts;
    assert_eq!(parts.total(), during.end - during.start);
    parts.ranked().into_iter().map(|(cause, time)| (cause, time.0 / 1000)).collect()
}

#[test]
fn overlapping_requests_are_counted_once_and_clipped_to_the_call() {
    let links = [
        link(Role::Data, [90, 110, 130]),
        link(Role::Data, [105, 120, 140]),
        link(Role::Journal, [135, 138, 150]),
        link(Role::Flush, [155, 160, 180]),
    ];
    let mut delays = ThreadDelays::default();
    delays.add_miss(THREAD, Miss { name: "a".into(), during: micros(178)..micros(183) });
    sleep(&mut delays, None, [10, 10, 20]);
    sleep(&mut delays, None, [196, 196, 230]);
    assert_eq!(
        split(100..200, &links, &delays, false),
        [
            (Device, 30),
            (Flush, 20),
            (Unknown, 18),
            (Queue, 15),
            (Journal, 10),
            (RunQueue, 4),
            (Lookup, 3)
        ]
    );
}

#[test]
fn requests_refine_what_the_kernels_stack_says() {
    let mut delays = ThreadDelays::default();
    sleep(&mut delays, Some(Writeback), [100, 1100, 1110]);
    sleep(&mut delays, Some(Journal), [1200, 6200, 6200]);
    let by_stack = [(Journal, 5000), (Writeback, 1000), (Cpu, 290), (RunQueue, 10)];
    assert_eq!(split(0..6300, &[], &delays, true), by_stack);
    let links = [link(Role::Data, [50, 400, 1090]), link(Role::Flush, [3000, 3000, 6100])];
    assert_eq!(
        split(0..6300, &links, &delays, true),
        [(Flush, 3100), (Journal, 1900), (Device, 700), (Queue, 300), (Cpu, 290), (RunQueue, 10)]
    );
    let much = [Link { bytes: 64 << 20, ..links[0] }];
    assert_eq!(split(0..6300, &much, &delays, true), by_stack);
}

#[test]
fn a_sample_stands_for_the_short_sleeps_of_a_call_that_has_too_many_to_hold() {
    let mut delays = ThreadDelays::default();
    for turn in 0..200_000 {
        let start = turn * 100;
        sleep(&mut delays, (turn % 7 == 0).then_some(Device), [start, start + 80, start + 85]);
    }
    assert_eq!(
        split(0..20_000_000, &[], &delays, true),
        [(Device, 16_000_000), (Cpu, 3_000_000), (RunQueue, 1_000_000)]
    );
    sleep(&mut delays, None, [20_000_000, 20_005_000, 20_005_000]);
    assert_eq!(split(20_000_000..20_005_000, &[], &delays, true), [(Unknown, 5000)]);
}

#[test]
fn parts_add_up_whatever_the_evidence() {
    let mut random = fastrand::Rng::with_seed(19);
    let times = |random: &mut fastrand::Rng| [(); 3].map(|()| random.u64(..2000));
    for _ in 0..2000 {
        let mut delays = ThreadDelays::default();
        for _ in 0..random.usize(..8) {
            let cause = random.bool().then(|| *random.choice(Cause::ALL).unwrap());
            sleep(&mut delays, cause, times(&mut random));
        }
        let roles = [Role::Data, Role::Metadata, Role::Journal, Role::Flush];
        let links: Vec<Link> = (0..random.usize(..6))
            .map(|_| link(random.choice(roles).unwrap(), times(&mut random)))
            .collect();
        split(random.u64(..1000)..random.u64(1000..2000), &links, &delays, random.bool());
    }
}

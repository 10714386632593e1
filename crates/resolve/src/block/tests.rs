//! Each test is a few events in a short form: the action's letter, RWBS, sector and sectors.
//! An event's time is its place in the list, and that is also its thread. Such times are so close
//! that twins count as in flight together, so `@N` before an event sets its time in milliseconds.

use super::device::MOST_IN_FLIGHT;
use super::*;
use iotape_model::Tid;
use iotape_model::{BlockEvent, BlockOp, Sector, block_flags};

fn event(time: u64, text: &str) -> Event {
    let mut words: Vec<&str> = text.split_whitespace().collect();
    let millis = words[0].strip_prefix('@').map(|millis| millis.parse::<u64>().unwrap());
    let time = millis.inspect(|_| _ = words.remove(0)).map_or(time, |millis| millis * 1_000_000);
    let number = |at: usize| words.get(at).map_or(0, |word| word.parse().unwrap());
    let action = match words[0] {
        "lost" => {
            return Event { time: Nanos(time), tid: Tid(0), pid: None, kind: EventKind::Lost(1) };
        }
        "Q" => BlockAction::Queue,
        "G" => BlockAction::GetRequest,
        "M" => BlockAction::BackMerge,
        "I" => BlockAction::Insert,
        "X" => BlockAction::Split { at: Sector(number(4)) },
        "D" => BlockAction::Issue,
        "R" => BlockAction::Requeue,
        _ => BlockAction::Complete,
    };
    let (op, flags) = match words[1] {
        "R" => (BlockOp::Read, 0),
        "FN" => (BlockOp::Flush, 0),
        "FW" => (BlockOp::Write, block_flags::PREFLUSH),
        "FWF" => (BlockOp::Write, block_flags::PREFLUSH | block_flags::FUA),
        "ZA" => (BlockOp::Write, block_flags::ZONE_APPEND),
        _ => (BlockOp::Write, 0),
    };
    let block = BlockEvent {
        device: Device::default(),
        action,
        op,
        flags,
        sector: Sector(number(2)),
        bytes: number(3) as u32 * 512,
        error: if words[0] == "refused" { iotape_model::Errno::EAGAIN.0 } else { 0 },
        cpu: 0,
        sequence: None,
        cgroup: None,
        inode: None,
        owner: None,
        payload: None,
    };
    Event { time: Nanos(time), tid: Tid(time as u32), pid: None, kind: EventKind::Block(block) }
}

fn resolve(events: &str) -> Vec<BlockRequest> {
    let (mut requests, mut found) = (Requests::default(), Vec::new());
    for (time, text) in (0..).zip(events.split(',')) {
        requests.push(&event(time, text), &mut |request| found.push(request.clone()));
    }
    requests.finish(&mut |request| found.push(request.clone()));
    found
}

/// Each request should read: operation, range, its parts' times, issue, completion.
#[track_caller]
fn check(events: &str, expected: &[&str]) {
    let show = |request: &BlockRequest| {
        let BlockRequest { op, sector, bytes, parts, issued, completed, .. } = request;
        let parts: Vec<u64> = parts.iter().map(|part| part.time.0).collect();
        let [issued, completed] =
            [issued, completed].map(|time| time.map_or("-".into(), |time| time.0.to_string()));
        format!("{op:?} {sector}+{} {parts:?} {issued} {completed}", bytes / 512)
    };
    assert_eq!(resolve(events).iter().map(show).collect::<Vec<_>>(), expected);
}

#[test]
fn an_attempt_that_found_no_free_request_is_no_request() {
    check("Q W 8 8, refused W 8 8, Q W 8 8, D W 8 8, C W 8 8", &["Write 8+8 [2] 3 4"]);
}

#[test]
fn merges_need_no_event_and_the_earliest_piece_owns_the_request() {
    check("Q W 16 8, Q W 24 8, Q W 8 8, D W 8 24, C W 8 24", &["Write 8+24 [0, 1, 2] 3 4"]);
}

#[test]
fn both_halves_of_a_split_keep_their_queue_time_whether_or_not_it_is_reported() {
    let halves = |issue: u64| {
        [("8+8", issue), ("0+8", issue + 1)]
            .map(|(range, at)| format!("Read {range} [0] {at} {}", at + 2))
    };
    let rest = "D R 8 8, D R 0 8, C R 8 8, C R 0 8";
    check(&format!("Q R 0 16, X R 0 8 8, {rest}"), &halves(2).each_ref().map(String::as_str));
    check(&format!("Q R 0 16, {rest}"), &halves(1).each_ref().map(String::as_str));
}

#[test]
fn a_requeued_request_counts_once_from_its_last_issue() {
    let events = "Q W 8 8, G W 8 8, D W 8 8, R W 8 8, I W 8 8, D W 8 8, C W 8 8";
    check(events, &["Write 8+8 [0] 5 6"]);
    assert_eq!((resolve(events)[0].requeues, resolve(events)[0].depth), (1, Some(1)));
}

#[test]
fn a_partial_completion_leaves_the_rest_at_the_device() {
    check("Q R 0 16, D R 0 16, C R 0 4, C R 4 12", &["Read 0+4 [0] 1 2", "Read 4+12 [0] 1 3"]);
}

#[test]
fn requests_at_one_sector_are_told_apart_by_direction_size_and_age() {
    check(
        "Q R 8 8, Q R 8 8, Q W 8 8, Q R 8 16, D R 8 16, D W 8 8, D R 8 8, D R 8 8, \
         C R 8 8, C W 8 8, C R 8 8, C R 8 16",
        &["Read 8+8 [0] 6 8", "Write 8+8 [2] 5 9", "Read 8+8 [1] 7 10", "Read 8+16 [3] 4 11"],
    );
}

#[test]
fn a_write_with_emulated_fua_is_one_write_between_two_flushes() {
    check(
        "Q FWF 8 8, G FWF 8 8, D FN, C FN, D W 8 8, C W 8 8, D FN, C FN, C W 8 0",
        &["Flush 0+0 [0] 2 3", "Flush 0+0 [5] 6 7", "Write 8+8 [0] 4 8"],
    );
}

#[test]
fn a_write_leaves_the_device_before_the_flush_that_ends_it() {
    let write = resolve("Q FWF 8 8, D W 8 8, C W 8 8, D FN, C FN, C W 8 0").pop().unwrap();
    assert_eq!((write.left_device(), write.completed), (Some(Nanos(2)), Some(Nanos(5))));
}

#[test]
fn one_flush_serves_all_who_wait() {
    check("Q FW, G FW, Q FW, G FW, D FN, C FN, C W, C W", &["Flush 0+0 [0, 2] 4 5"]);
}

#[test]
fn an_old_kernels_flush_is_an_empty_write() {
    check("Q FW, G FW, D FW, C W", &["Flush 0+0 [0] 2 3"]);
}

#[test]
fn device_mapper_completes_without_issuing() {
    check("Q W 8 8, Q FW, C W 8 8, C FW", &["Write 8+8 [0] - 2", "Flush 0+0 [1] - 3"]);
    check("Q R 0 48, X R 16 32 16, X R 32 16 32, C R 32 16", &["Read 0+48 [0] - 3"]);
}

#[test]
fn the_edges_of_a_trace_give_requests_that_lack_stages() {
    check(
        "C R 8 8, Q W 24 8, D W 16 8",
        &["Read 8+8 [] - 0", "Write 24+8 [1] - -", "Write 16+8 [] 2 -"],
    );
}

#[test]
fn a_lost_completion_does_not_pass_its_age_to_later_requests() {
    let events = "Q R 8 8, D R 8 8, lost, Q R 8 8, D R 8 8, C R 8 8";
    check(events, &["Read 8+8 [3] 4 5", "Read 8+8 [0] 1 -"]);
    assert_eq!(resolve(events)[0].depth, Some(1));
}

/// The milliseconds from issue to completion of each request that has both, in order of completion.
fn latencies(events: &str) -> Vec<u64> {
    let took = |request: &BlockRequest| Some((request.completed? - request.issued?).0 / 1_000_000);
    resolve(events).iter().filter_map(took).collect()
}

#[test]
fn twins_that_are_issued_together_stay_first_in_first_out() {
    let mut events = "@0 D R 8 8, @1 D R 8 8".to_string();
    for start in [10, 20, 30] {
        let next = start + 1;
        events +=
            &format!(", @{start} C R 8 8, @{start} D R 8 8, @{next} C R 8 8, @{next} D R 8 8");
    }
    assert_eq!(latencies(&events), [10; 6]);
}

#[test]
fn a_request_that_stalls_keeps_its_latency_while_others_pass_it() {
    for sector in [8, 16] {
        let others = format!("@1000 D R {sector} 8, @1002 C R {sector} 8");
        assert_eq!(latencies(&format!("@0 D R 8 8, {others}, @30000 C R 8 8")), [2, 30_000]);
    }
}

#[test]
fn an_empty_completion_before_a_requeue_is_not_the_end() {
    check("Q R 8 8, D R 8 8, C R 8 0, R R 8 8, D R 8 8, C R 8 8", &["Read 8+8 [0] 4 5"]);
    check("Q W 8 8, D W 8 8, C W 8 0", &["Write 8+8 [0] 1 2"]);
}

#[test]
fn a_merged_request_keeps_the_pieces_after_one_that_is_missing() {
    check("Q W 8 8, Q W 24 8, M W 24 8, D W 8 24, C W 8 24", &["Write 8+24 [0, 1] 3 4"]);
}

#[test]
fn a_zone_append_is_paired_with_the_sector_where_it_lands() {
    check(
        "Q ZA 1024 8, Q ZA 1024 8, D ZA 1024 8, D ZA 1024 8, C ZA 1100 8, C ZA 1108 8",
        &["Write 1100+8 [0] 2 4", "Write 1108+8 [1] 3 5"],
    );
    check(
        "Q ZA 1024 8, Q ZA 1024 8, D ZA 1024 8, C ZA 1100 8, D ZA 1024 8, C ZA 1108 8",
        &["Write 1100+8 [0] 2 3", "Write 1108+8 [1] 4 5"],
    );
    // The kernel makes it a plain write for a device that has no appends.
    check("Q ZA 1024 8, G W 1100 8, D W 1100 8, C W 1100 8", &["Write 1100+8 [0] 2 3"]);
}

#[test]
fn depth_and_seek_are_taken_at_issue() {
    let found = resolve("D R 8 8, D W 16 8, C R 8 8, D R 4 8, C W 16 8, C R 4 8");
    let found: Vec<_> =
        found.iter().map(|request| (request.depth.unwrap(), request.seek)).collect();
    assert_eq!(found, [(1, None), (2, Some(0)), (2, Some(-20))]);
}

#[test]
fn a_trace_without_completions_is_passed_on_in_order_as_it_goes() {
    let (mut requests, mut next) = (Requests::default(), 0);
    let mut issue = event(0, "D W 8 8");
    for time in 0..3 * MOST_IN_FLIGHT as u64 {
        issue.time = Nanos(time);
        requests.push(&issue, &mut |request| {
            assert_eq!((request.issued, request.depth), (Some(Nanos(next)), None));
            next += 1;
        });
        assert!(time + 1 - next <= MOST_IN_FLIGHT as u64);
    }
}

#[test]
fn whatever_the_events_each_completed_sector_counts_once() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let (mut events, mut completed) = (Vec::new(), 0);
        for _ in 0..60 {
            let action = random.choice(["Q", "Q", "G", "I", "X", "D", "R", "C", "lost"]).unwrap();
            let op = random.choice(["R", "W", "FWF"]).unwrap();
            let [sector, sectors, at] = [6, 4, 8].map(|most| 8 * random.u64(..most));
            // A completion without a length stands for as much as its request has.
            let sectors = if action == "C" { sectors.max(8) } else { sectors };
            completed += if action == "C" { sectors * 512 } else { 0 };
            events.push(format!("{action} {op} {sector} {sectors} {at}"));
        }
        let found = resolve(&events.join(","));
        let done = found.iter().filter(|request| request.completed.is_some());
        // Only where a split piece ends unissued does a completion stand for more than it says.
        let exact = done.clone().all(|request| !request.split || request.issued.is_some());
        let bytes: u64 = done.map(|request| request.bytes).sum();
        assert!(bytes == completed || !exact && bytes > completed, "{events:?}");
        assert!(found.iter().all(|request| request.parts.is_sorted_by_key(|part| part.time)));
    }
}

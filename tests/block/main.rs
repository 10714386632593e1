//! The block layer: `stats` on block traces, and blkparse, btt and blkiomon beside the originals.

mod bad_input;
mod corpus;
mod formats;
mod guest;
mod old_figures;
mod old_tools;
mod pairing;
mod stats;
mod synthetic;

fn main() -> std::process::ExitCode {
    let cases = [
        bad_input::cases(),
        corpus::cases(),
        formats::cases(),
        guest::cases(),
        old_figures::cases(),
        old_tools::cases(),
        pairing::cases(),
        stats::cases(),
    ];
    iotape_testkit::main(cases.into_iter().flatten())
}

/// One of the traces that are kept with these tests.
fn trace(name: &str) -> std::path::PathBuf {
    iotape_testkit::checkout("tests/block/traces").join(name)
}

/// A scratch directory with made-up sets `sda` and `nvme0n1`, and what each should come to.
fn made_up(seed: u64) -> (iotape_testkit::Scratch, [synthetic::Ledger; 2]) {
    let scratch = iotape_testkit::Scratch::new();
    let ledgers = synthetic::write(scratch.path(), seed, 20_000);
    (scratch, ledgers)
}

/// The same without the kinds of event that the original tools count wrongly.
fn made_up_plain(seed: u64) -> iotape_testkit::Scratch {
    let scratch = iotape_testkit::Scratch::new();
    synthetic::write_with(scratch.path(), seed, 20_000, true);
    scratch
}

/// Fails at the first line that differs.
#[track_caller]
fn assert_same(ours: &[u8], theirs: &[u8], what: &str) {
    let [our_text, their_text] = [ours, theirs].map(String::from_utf8_lossy);
    for (number, (our_line, their_line)) in (1..).zip(our_text.lines().zip(their_text.lines())) {
        assert_eq!(our_line, their_line, "line {number} of {what}");
    }
    assert!(ours == theirs, "{what} has {} bytes, and should have {}", ours.len(), theirs.len());
}

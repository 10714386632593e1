//! The block layer: `stats` on block traces, and blkparse, btt and blkiomon beside the originals.

mod bad_input;
mod corpus;
mod guest;
mod old_tools;
mod stats;
mod synthetic;

fn main() -> std::process::ExitCode {
    let cases =
        [bad_input::cases(), corpus::cases(), guest::cases(), old_tools::cases(), stats::cases()];
    iotape_testkit::main(cases.into_iter().flatten())
}

/// A scratch folder with made-up sets `sda` and `nvme0n1`, and what each should come to.
fn made_up(seed: u64) -> (iotape_testkit::Scratch, [synthetic::Ledger; 2]) {
    let scratch = iotape_testkit::Scratch::new();
    let ledgers = synthetic::write(scratch.path(), seed, 20_000);
    (scratch, ledgers)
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

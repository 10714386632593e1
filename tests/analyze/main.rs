//! `stats`, `latency` and `compare`, as their users run them.

mod compare;
mod delay_fs;
mod findings;
mod latency;
mod live;
mod script;
mod stats;

fn main() -> std::process::ExitCode {
    let cases = [
        compare::cases(),
        delay_fs::cases(),
        findings::cases(),
        latency::cases(),
        live::cases(),
        stats::cases(),
    ];
    iotape_testkit::main(cases.into_iter().flatten())
}

//! `stats`, `latency` and `compare`, as their users run them.

mod compare;
mod delay_fs;
mod figures;
mod findings;
mod kernel;
mod latency;
mod live;
mod script;
mod servers;
mod stats;

fn main() -> std::process::ExitCode {
    let cases = [
        compare::cases(),
        delay_fs::cases(),
        figures::cases(),
        findings::cases(),
        kernel::cases(),
        latency::cases(),
        live::cases(),
        servers::cases(),
        stats::cases(),
    ];
    iotape_testkit::main(cases.into_iter().flatten())
}

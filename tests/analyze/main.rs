//! `stats`, `latency` and `compare`, as their users run them.

mod delay_fs;

fn main() -> std::process::ExitCode {
    iotape_testkit::main([delay_fs::cases()].into_iter().flatten())
}

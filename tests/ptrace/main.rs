//! The ptrace recorder and `doctor`.

mod attach;
mod calls;
mod doctor;
mod signals;
mod tape;

fn main() -> std::process::ExitCode {
    let cases = [calls::cases(), signals::cases(), attach::cases(), doctor::cases()];
    iotape_testkit::main(cases.into_iter().flatten())
}

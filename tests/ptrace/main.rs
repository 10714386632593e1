//! The ptrace recorder and `doctor`.

mod attach;
mod calls;
mod delay;
mod doctor;
mod signals;
mod tape;

fn main() -> std::process::ExitCode {
    let cases =
        [calls::cases(), signals::cases(), attach::cases(), delay::cases(), doctor::cases()];
    iotape_testkit::main(cases.into_iter().flatten())
}

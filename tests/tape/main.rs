//! Tapes as the commands meet them: old, damaged and foreign ones, and outputs that fail.

mod golden;
mod inputs;
mod outputs;

fn main() -> std::process::ExitCode {
    iotape_testkit::main([golden::cases(), inputs::cases(), outputs::cases()].into_iter().flatten())
}

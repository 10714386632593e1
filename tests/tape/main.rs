//! Not built yet.

fn main() -> std::process::ExitCode {
    iotape_testkit::main([])
}

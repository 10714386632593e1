//! `iotape replay`, on the shared traces, on live recordings, and on traces written to order.

mod confinement;
mod script;

fn main() -> std::process::ExitCode {
    iotape_testkit::main([confinement::cases()].into_iter().flatten())
}

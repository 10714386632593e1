//! `predict` and `probe`, as their users run them.

mod answers;
mod block;
mod input;
mod live;
mod model;
mod tape;

fn main() -> std::process::ExitCode {
    let cases = [answers::cases(), block::cases(), input::cases(), live::cases(), model::cases()];
    iotape_testkit::main(cases.into_iter().flatten())
}

//! What is left running: `watch`, `top`, and the targets that have names.

mod clips;
mod incidents;
mod load;
#[allow(dead_code, reason = "shared with the recorder's tests")]
#[path = "../record/recording.rs"]
mod recording;
mod screen;
mod targets;
mod top;

fn main() -> std::process::ExitCode {
    let groups = [clips::cases, incidents::cases, screen::cases, targets::cases, top::cases];
    iotape_testkit::main(groups.into_iter().flat_map(|cases| cases()))
}

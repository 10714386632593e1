//! Recording block devices, and replaying onto them.

mod completeness;
mod guards;
mod old_names;
mod recording;
mod replaying;
mod witness;

fn main() -> std::process::ExitCode {
    iotape_testkit::main(
        [
            recording::cases(),
            completeness::cases(),
            replaying::cases(),
            guards::cases(),
            old_names::cases(),
        ]
        .into_iter()
        .flatten(),
    )
}

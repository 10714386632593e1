//! `explain`: each cause is planted on a real file system, and has a twin without it.

mod causes;
mod guest;
mod neighbours;
mod servers;
mod stage;

fn main() -> std::process::ExitCode {
    iotape_testkit::main(
        [causes::cases(), guest::cases(), neighbours::cases(), servers::cases()]
            .into_iter()
            .flatten(),
    )
}

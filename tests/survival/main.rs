//! The commands under strain: a disk that fills, Ctrl-C, crowds, few descriptors, and the limits.

mod crowds;
mod descriptors;
mod disk;
mod growth;
mod interrupts;
mod limits;
mod roots;
mod strain;
mod tape_limits;

fn main() -> std::process::ExitCode {
    let groups = [
        crowds::cases,
        descriptors::cases,
        disk::cases,
        growth::cases,
        interrupts::cases,
        limits::cases,
        roots::cases,
        tape_limits::cases,
    ];
    iotape_testkit::main(groups.into_iter().flat_map(|cases| cases()))
}

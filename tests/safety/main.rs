//! Safe by default: nothing of the user's is destroyed, revealed or held up.

mod holds;
mod in_place;
mod leaks;
mod metrics;
mod nfs;
mod onto;
mod outputs;
mod planted;
mod roots;
mod traces;

fn main() -> std::process::ExitCode {
    let groups = [
        holds::cases,
        in_place::cases,
        leaks::cases,
        metrics::cases,
        nfs::cases,
        onto::cases,
        outputs::cases,
        planted::cases,
        roots::cases,
    ];
    iotape_testkit::main(groups.into_iter().flat_map(|cases| cases()))
}

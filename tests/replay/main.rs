//! `iotape replay`, on the shared traces, on live recordings, and on traces written to order.

mod command;
mod confinement;
mod corpus;
mod in_place;
mod live;
mod ordering;
mod rings;
mod script;
mod timing;

fn main() -> std::process::ExitCode {
    let groups = [
        confinement::cases,
        in_place::cases,
        ordering::cases,
        command::cases,
        corpus::cases,
        live::cases,
        rings::cases,
        timing::cases,
    ];
    iotape_testkit::main(groups.into_iter().flat_map(|cases| cases()))
}

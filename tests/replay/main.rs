//! `iotape replay`, on the shared traces, on live recordings, and on traces written to order.

mod adaptive;
mod audit;
mod command;
mod confinement;
mod corpus;
mod in_place;
mod inference;
mod live;
mod ordering;
mod places;
mod random;
mod rings;
mod script;
mod state;
mod targets;
mod timing;

fn main() -> std::process::ExitCode {
    let groups = [
        adaptive::cases,
        audit::cases,
        places::cases,
        confinement::cases,
        in_place::cases,
        inference::cases,
        ordering::cases,
        random::cases,
        targets::cases,
        command::cases,
        corpus::cases,
        live::cases,
        rings::cases,
        state::cases,
        timing::cases,
    ];
    iotape_testkit::main(groups.into_iter().flat_map(|cases| cases()))
}

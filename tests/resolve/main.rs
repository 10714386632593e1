//! The resolver, the starting tree, `prepare` and `check`.

mod calls;
mod check;
mod corpus;
mod events;
mod prepare;
mod random;
mod resolved;
mod tree;

fn main() -> std::process::ExitCode {
    let groups = [
        calls::cases,
        check::cases,
        corpus::cases,
        events::cases,
        prepare::cases,
        random::cases,
        tree::cases,
    ];
    iotape_testkit::main(groups.into_iter().flat_map(|cases| cases()))
}

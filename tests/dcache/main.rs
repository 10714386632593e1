//! The dentry cache: `dcsnoop`, `dcstat` and `record --with dcache`.

mod live;
mod saved;

fn main() -> std::process::ExitCode {
    iotape_testkit::main(live::cases().into_iter().chain(saved::cases()))
}

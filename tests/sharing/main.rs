//! `convert`: anonymised tapes, excerpts, and exports for other engines.

mod anonymize;
mod excerpts;
mod exports;
mod figures;

fn main() -> std::process::ExitCode {
    iotape_testkit::main(
        [anonymize::cases(), excerpts::cases(), exports::cases()].into_iter().flatten(),
    )
}

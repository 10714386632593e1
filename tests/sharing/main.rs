//! `convert`: anonymised tapes, excerpts, and exports for other engines.

mod anonymize;
mod excerpts;
mod exports;
mod figures;
mod fio_job;
mod profiles;

fn main() -> std::process::ExitCode {
    iotape_testkit::main(
        [
            anonymize::cases(),
            excerpts::cases(),
            exports::cases(),
            fio_job::cases(),
            profiles::cases(),
        ]
        .into_iter()
        .flatten(),
    )
}

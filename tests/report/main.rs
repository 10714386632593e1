//! The report: its page in Chromium, its pictures, its figures against the other commands', and its links from calls to block requests.

mod figures;
mod known;
mod links;
mod page;
mod pictures;
mod synthetic;
mod texts;
mod what_if;

fn main() -> std::process::ExitCode {
    iotape_testkit::main(
        [figures::cases(), links::cases(), page::cases(), pictures::cases(), what_if::cases()]
            .into_iter()
            .flatten(),
    )
}

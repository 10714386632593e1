//! The report: its page in Chromium, its pictures, and its links from calls to block requests.

mod known;
mod links;
mod page;
mod pictures;
mod synthetic;

fn main() -> std::process::ExitCode {
    iotape_testkit::main([links::cases(), page::cases(), pictures::cases()].into_iter().flatten())
}

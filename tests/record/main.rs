//! The BPF recorder and the `record` command.
//!
//! The cases in [`kernel`] run on this machine's kernel, and again in each guest.

mod command;
mod kernel;
mod recording;
mod witness;

use iotape_testkit::{Guest, case};

fn on_debian_6_1() {
    Guest(&["--kernel", "6.1"]).run_cases("kernel::");
}

fn on_debian_6_12_under_lockdown() {
    Guest(&["--kernel", "6.12", "--append", "lockdown=integrity"]).run_cases("kernel::");
}

fn main() -> std::process::ExitCode {
    let guests = [case!(on_debian_6_1, Qemu), case!(on_debian_6_12_under_lockdown, Qemu)];
    let groups = [kernel::cases, command::cases, witness::cases];
    iotape_testkit::main(guests.into_iter().chain(groups.into_iter().flat_map(|cases| cases())))
}

//! The BPF recorder and the `record` command.
//!
//! The cases in [`kernel`] run on this machine's kernel, and again on each kernel of the matrix.

mod command;
mod defaults;
mod kernel;
mod rare_calls;
mod recording;
mod rings;
mod shortfalls;
mod stacks;
mod witness;

use iotape_testkit::{Guest, on_each_kernel};

/// The guest is locked down as under Secure Boot, since the recorder must work there.
fn boot(kernel: &[&str]) {
    // The same engines run in threads, and each recording is slow under emulation.
    let mut left_out = vec!["what_fio_says_in_processes"];
    // Its program opens into a ring's slot, which io_uring can do only since Linux 5.15.
    left_out.extend(kernel.contains(&"5.10").then_some("a_linked_chain"));
    Guest(&[kernel, &["--append", "lockdown=integrity", "--disk", "512M"]].concat())
        .run_cases_except("kernel::", &left_out);
}

fn main() -> std::process::ExitCode {
    let guests = on_each_kernel("calls_are_right", &[], boot);
    let groups = [
        kernel::cases,
        command::cases,
        defaults::cases,
        rare_calls::cases,
        rings::cases,
        shortfalls::cases,
        stacks::cases,
        witness::cases,
    ];
    iotape_testkit::main(guests.into_iter().chain(groups.into_iter().flat_map(|cases| cases())))
}

//! User stacks, whose registers and mappings the programs read from the kernel's structures.

use crate::stacks::{add_savers, assert_30_and_10, folded, record, weight_with};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![case!(each_sync_of_a_short_program_has_its_callers, Bpf, Program("cc"))]
}

fn each_sync_of_a_short_program_has_its_callers() {
    let scratch = Scratch::new();
    add_savers(&scratch, &[]);
    record(&scratch, &["./savers"]);
    assert_30_and_10(&scratch);
    let stacks = folded(&scratch, "calls");
    for pieces in [
        &["savers;main;with_large_frame;fdatasync"][..],
        &["savers;main;in_child;fdatasync"],
        &["savers;main;interrupted;", ";in_handler;fdatasync"],
        &[";in_thread;fdatasync"],
    ] {
        assert_eq!(weight_with(&stacks, pieces), 1, "{pieces:?}: {stacks:#?}");
    }
    assert_eq!(weight_with(&stacks, &["[truncated]", "sync"]), 0, "{stacks:#?}");
}

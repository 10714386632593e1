//! The cases whose outcome depends on the kernel.

mod audit;
mod calls;
mod faults;
mod requests;
mod stacks;
mod targets;
mod threads;
mod whole_job;

pub fn cases() -> Vec<iotape_testkit::Case> {
    [
        audit::cases,
        calls::cases,
        faults::cases,
        requests::cases,
        stacks::cases,
        targets::cases,
        threads::cases,
        whole_job::cases,
    ]
    .into_iter()
    .flat_map(|cases| cases())
    .collect()
}

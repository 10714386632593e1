//! The cases whose outcome depends on the kernel.

mod calls;
mod faults;
mod requests;
mod targets;
mod threads;

pub fn cases() -> Vec<iotape_testkit::Case> {
    [calls::cases, faults::cases, requests::cases, targets::cases, threads::cases]
        .into_iter()
        .flat_map(|cases| cases())
        .collect()
}

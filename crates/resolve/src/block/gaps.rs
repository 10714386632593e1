//! The count of what a device's events lack, for the user.

use super::device::MOST_IN_FLIGHT;
use iotape_model::Device;
use iotape_model::units::{count, counted};

/// Requests with missing steps. Those that the trace's start or end cuts short are not among them.
#[derive(Default)]
pub struct Gaps {
    pub without_completion: u64,
    pub without_issue: u64,
    /// The requests that were given up because too many were in flight.
    pub shed: u64,
}

impl Gaps {
    pub fn warnings(&self, device: Device) -> impl Iterator<Item = String> {
        let requests = |number: u64| (number > 0).then(|| counted(number, "request"));
        let warnings = [
            requests(self.without_completion).map(|requests| format!(
                "the trace lacks the completion of {requests}, though later ones completed; the latencies leave out what is unfinished"
            )),
            requests(self.without_issue).map(|requests| format!(
                "the trace lacks the issue of {requests}, which D2C and the depth leave out"
            )),
            requests(self.shed).map(|requests| format!(
                "gave up waiting for {requests}, because more than {} were in flight",
                count(MOST_IN_FLIGHT as u64)
            )),
        ];
        warnings.into_iter().flatten().map(move |warning| format!("device {device}: {warning}"))
    }
}

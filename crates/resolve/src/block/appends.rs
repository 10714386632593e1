//! Zone appends, which name their zone's first sector until it is known where they land.

use super::in_flight::{Found, InFlight, Rank};
use super::pending::{Pending, Step};
use iotape_model::{BlockOp, block_flags};

/// Zones start at multiples of this many sectors, on all but emulated devices.
const ZONE_ALIGNMENT: u64 = 32_768;

/// Whether a request may be an append. blktrace's version 7 calls an append a write, so with
/// `unmarked` any write counts whose sector could start a zone.
pub fn may_be(request: &Pending, unmarked: bool) -> bool {
    let could_start_zone = request.sector.0 > 0 && request.sector.0.is_multiple_of(ZONE_ALIGNMENT);
    request.flags & block_flags::ZONE_APPEND != 0
        || unmarked && request.op == BlockOp::Write && could_start_zone
}

/// The append among `requests` that has landed where `step` says.
pub fn find(step: Step, requests: &mut InFlight, unmarked: bool) -> Option<Found> {
    let (op, landed) = step.place();
    if op != BlockOp::Write {
        return None;
    }
    let fits = |request: &Pending| {
        // A zone's size is a power of two, so it divides the zone's first sector.
        let largest_zone = 1u64.checked_shl(request.sector.0.trailing_zeros());
        let is_inside = largest_zone.is_none_or(|size| landed.0 - request.sector.0 < size);
        may_be(request, unmarked) && request.bytes == step.bytes() && is_inside
    };
    let (_, zone, _) = requests.find_before((op, landed), fits)?;
    requests.find(step, (op, zone), |_, request| Rank { misfit: !fits(request), preference: 0 })
}

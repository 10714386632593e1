//! Internal to iotape: the older tools' layouts, one module a tool.
//!
//! | module | tools |
//! |---|---|
//! | [`block`] | blkparse, btt and blkiomon |
//! | [`btrecord`] | the files of btrecord and btreplay |
//! | [`dcache`] | bcc's dcsnoop and dcstat |
//! | [`ioapps`] | ioreplay's records, listing and totals |

pub mod block;
pub mod btrecord;
mod clock;
pub mod dcache;
pub mod ioapps;

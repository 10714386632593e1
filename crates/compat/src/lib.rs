//! Internal to iotape: the older tools' layouts and ways of counting, one module a tool.

pub mod block;
pub mod btrecord;
pub mod dcache;
pub mod ioapps;

//! Record, explain and replay I/O.

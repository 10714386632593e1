//! Loop devices of the tests' own.

//! The files and flags that map and ignore paths.

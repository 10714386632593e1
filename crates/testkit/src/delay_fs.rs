//! A FUSE file system with delays that a test controls.

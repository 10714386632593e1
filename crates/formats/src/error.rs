//! Why a trace cannot be read.

use std::{fmt, io};

/// A place in a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The file as a whole.
    Whole,
    /// A line, counted from 1.
    Line(u64),
    /// A byte of the decompressed content, counted from 0.
    Byte(u64),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::Whole => Ok(()),
            Place::Line(line) => write!(f, ":{line}"),
            Place::Byte(byte) => write!(f, ": byte {byte}"),
        }
    }
}

/// Why a trace cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file could not be opened or read.
    #[error("{name}: cannot read it: {cause}")]
    Io {
        /// The file.
        name: String,
        /// The system's reason.
        cause: io::Error,
    },
    /// Its content is wrong.
    #[error("{name}{place}: {problem}")]
    Invalid {
        /// The file.
        name: String,
        /// Where.
        place: Place,
        /// What is wrong, and the cure; text from the trace is escaped.
        problem: String,
    },
}

impl Error {
    /// An [`Error::Io`].
    pub fn io(name: &str, cause: io::Error) -> Error {
        Error::Io { name: name.into(), cause }
    }

    /// An [`Error::Invalid`].
    pub fn invalid(name: &str, place: Place, problem: impl Into<String>) -> Error {
        Error::Invalid { name: name.into(), place, problem: problem.into() }
    }
}

//! What the kernel has counted for this process.

#![allow(unsafe_code)]

use iotape_model::Nanos;

/// The sums over all its threads, which include io_uring's workers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// The CPU time in user mode.
    pub user: Nanos,
    /// The CPU time in the kernel.
    pub system: Nanos,
    /// The bytes that it had storage read, readahead and metadata included.
    pub fetched: u64,
    /// The most of the user time that went into ending waits on time.
    pub spun: Nanos,
}

impl Usage {
    pub fn so_far() -> Usage {
        // SAFETY: a `struct rusage` is plain numbers, and the kernel writes no more than one.
        let usage = unsafe {
            let mut usage = std::mem::zeroed::<libc::rusage>();
            libc::getrusage(libc::RUSAGE_SELF, &mut usage);
            usage
        };
        let time = |time: libc::timeval| {
            Nanos(time.tv_sec as u64 * Nanos::SECOND.0 + time.tv_usec as u64 * Nanos::MICROSECOND.0)
        };
        Usage {
            user: time(usage.ru_utime),
            system: time(usage.ru_stime),
            fetched: usage.ru_inblock as u64 * 512,
            spun: crate::pace::spun(),
        }
    }

    pub fn since(self, before: Usage) -> Usage {
        Usage {
            user: self.user - before.user,
            system: self.system - before.system,
            fetched: self.fetched - before.fetched,
            spun: self.spun - before.spun,
        }
    }

    pub fn cpu(self) -> Nanos {
        self.user + self.system
    }
}

//! Identifiers, each a type of its own so that they cannot be mixed.

use std::fmt;

macro_rules! id {
    ($(#[$doc:meta] $name:ident($inner:ty);)*) => {$(
        #[$doc]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

id! {
    /// The kernel's id of a thread; 0 where the trace names none.
    Tid(u32);
    /// The kernel's id of a process.
    Pid(u32);
    /// A descriptor's number.
    Fd(i32);
    /// A thread's life. Unlike a [`Tid`] it is never used again; ids count up from 0.
    ThreadId(u64);
    /// A process's life. Unlike a [`Pid`] it is never used again; ids count up from 0.
    ProcessId(u64);
    /// A file, whatever its names; ids count up from 0.
    FileId(u64);
    /// An open file: what one `open` made, and `dup` and `fork` share; ids count up from 0.
    OpenId(u64);
    /// A place on a block device, in units of 512 bytes.
    Sector(u64);
}

/// A device number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Device {
    /// The driver.
    pub major: u32,
    /// The device within the driver.
    pub minor: u32,
}

impl Device {
    /// From the kernel's own form, with the minor number in the low 20 bits.
    pub fn from_kernel(number: u32) -> Device {
        Device { major: number >> 20, minor: number & 0xfffff }
    }

    /// To the kernel's own form.
    pub fn to_kernel(self) -> u32 {
        self.major << 20 | self.minor & 0xfffff
    }

    /// From the form that `stat` returns.
    pub fn from_stat(number: u64) -> Device {
        Device {
            major: (number >> 8 & 0xfff | number >> 32 & !0xfff) as u32,
            minor: (number & 0xff | number >> 12 & 0xffff_ff00) as u32,
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{},{}", self.major, self.minor))
    }
}

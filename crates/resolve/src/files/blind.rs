//! Notices I/O that a program did and its trace does not show.

use super::opens::Open;
use iotape_model::constants::O_DIRECT;
use iotape_model::{
    BlindSpot, Call, Field, FileKind, Header, Interface, OpenFile, Origin, Sys, path,
};

/// Where libraries, locales and their caches live. Every program maps some.
const SYSTEM_DIRECTORIES: [&[u8]; 7] =
    [b"/usr", b"/lib", b"/lib32", b"/lib64", b"/etc", b"/nix/store", b"/system"];

#[derive(Default)]
pub struct Blind {
    /// Whether the trace has faults, or is of something that has none to show.
    shows_faults: bool,
    /// Whether the tracer may have been told to leave the AIO calls out.
    filtered: bool,
    /// Whether a library cannot be told from data by its name, so that the trace tells instead.
    anonymized: bool,
    told: Vec<BlindSpot>,
    mapped_data: bool,
    entered_ring: bool,
    ring_requests: bool,
    called_aio: bool,
    aio_requests: bool,
    loaded_libaio: bool,
    idle_direct_file: bool,
    pub made_children: bool,
    pub saw_children: bool,
}

impl Blind {
    pub fn new(header: &Header) -> Blind {
        Blind {
            shows_faults: header.layers.faults || header.origin == Origin::Replay,
            filtered: header.origin == Origin::Strace,
            anonymized: header.anonymized,
            ..Blind::default()
        }
    }

    pub fn tell(&mut self, spot: BlindSpot) {
        if !self.told.contains(&spot) {
            self.told.push(spot);
        }
    }

    pub fn mapped(&mut self, file: &OpenFile, writes: bool, by_loader: bool) {
        if self.mapped_data || !matches!(file.kind, FileKind::Regular | FileKind::BlockDevice) {
            return;
        }
        let name = path::split(&file.path).1;
        let library = name.ends_with(b".so") || name.windows(4).any(|part| part == b".so.");
        let within = |directory: &&[u8]| path::under(&file.path, directory).is_some();
        let system = SYSTEM_DIRECTORIES.iter().any(within);
        // Shared memory is no I/O, though it has a path.
        self.mapped_data =
            !within(&&b"/dev/shm"[..]) && (writes || !(by_loader || library || system));
    }

    pub fn opened(&mut self, file: &OpenFile) {
        self.loaded_libaio |= path::split(&file.path).1.starts_with(b"libaio.so");
    }

    pub fn released(&mut self, open: &Open) {
        self.idle_direct_file |= open.has_flag(O_DIRECT) && !open.moved_data;
    }

    pub fn entered(&mut self, call: &Call) {
        let succeeded = call.outcome.value().is_some();
        match call.sys {
            Sys::IoSubmit => self.called_aio |= call.outcome.value() > Some(0),
            Sys::IoUringEnter => self.entered_ring |= succeeded,
            // With a polling thread, a program need never enter its ring.
            Sys::IoUringSetup => {
                let polled = iotape_model::constants::IORING_SETUP_SQPOLL;
                self.entered_ring |=
                    succeeded && call.get(Field::Flags).is_some_and(|f| f & polled != 0);
            }
            _ => {}
        }
    }

    pub fn submitted(&mut self, interface: Interface) {
        self.ring_requests |= interface == Interface::Uring;
        self.aio_requests |= interface == Interface::Aio;
    }

    pub fn spots(&self, follows_children: bool, sees_rings: bool) -> Vec<BlindSpot> {
        let hidden_aio =
            self.filtered && self.loaded_libaio && self.idle_direct_file && !self.entered_ring;
        let inferred = |spot| match spot {
            BlindSpot::Uring => self.entered_ring && !self.ring_requests && !sees_rings,
            BlindSpot::Aio => (self.called_aio || hidden_aio) && !self.aio_requests,
            BlindSpot::Mapping => self.mapped_data && !self.shows_faults && !self.anonymized,
            BlindSpot::Children => self.made_children && !self.saw_children && !follows_children,
            BlindSpot::ForeignCalls => false,
        };
        let spots = BlindSpot::ALL.iter().copied();
        spots.filter(|&spot| self.told.contains(&spot) || inferred(spot)).collect()
    }
}

//! Notices I/O that the program did and the trace does not show.

use iotape_model::constants::O_DIRECT;
use iotape_model::{Action, BlindSpot, Call, Field, Sys, Text};

const MOST_WATCHED: usize = 64;

#[derive(Default)]
pub(super) struct Watch {
    reported: Vec<BlindSpot>,
    has_children: bool,
    loaded_libaio: bool,
    shows_aio: bool,
    closed_idle: bool,
    /// Descriptors opened with `O_DIRECT` on which no data has been seen to move.
    idle_direct: Vec<i64>,
}

impl Watch {
    /// Whether data calls are of interest just now.
    #[inline(always)]
    pub fn wants_data(&self) -> bool {
        !self.idle_direct.is_empty()
    }

    /// Takes note of a call; `requests` is how many AIO requests or results it showed.
    pub fn see(&mut self, call: &Call, requests: usize) -> Option<BlindSpot> {
        let result = call.outcome.value()?;
        match call.action() {
            Action::Clone => self.has_children |= result > 0,
            Action::Open if call.has_flag(O_DIRECT) && self.loaded_libaio && !self.shows_aio => {
                self.idle_direct.truncate(MOST_WATCHED - 1);
                self.idle_direct.push(result);
            }
            Action::Open if !self.loaded_libaio => {
                let name = call.text(Text::Path)?.rsplit(|&byte| byte == b'/').next()?;
                self.loaded_libaio = name.starts_with(b"libaio.so");
            }
            Action::Read | Action::Write => {
                self.idle_direct.retain(|&fd| Some(fd) != call.get(Field::Fd))
            }
            Action::Close if self.idle_direct.contains(&call.get(Field::Fd)?) => {
                self.idle_direct.retain(|&fd| Some(fd) != call.get(Field::Fd));
                self.closed_idle = true;
            }
            Action::AsyncEnter if call.sys == Sys::IoUringEnter => {
                return self.once(BlindSpot::Uring);
            }
            Action::AsyncSetup if call.sys == Sys::IoUringSetup => {
                return self.once(BlindSpot::Uring);
            }
            Action::AsyncEnter => {
                self.shows_aio = true;
                self.idle_direct.clear();
                if result > requests as i64 {
                    return self.once(BlindSpot::Aio);
                }
            }
            _ => {}
        }
        None
    }

    /// What only the whole trace can tell. `followed` says that it has more than one thread's lines.
    pub fn conclude(&mut self, followed: bool) -> impl Iterator<Item = BlindSpot> {
        // `-e trace=file,desc` leaves out the AIO calls altogether. What remains of such a program
        // is its library, and files opened for direct I/O that nothing seems to use.
        let hidden_aio = !self.shows_aio && (self.closed_idle || self.wants_data());
        let spots =
            [(BlindSpot::Aio, hidden_aio), (BlindSpot::Children, self.has_children && !followed)];
        spots.into_iter().filter(|(_, applies)| *applies).filter_map(|(spot, _)| self.once(spot))
    }

    fn once(&mut self, spot: BlindSpot) -> Option<BlindSpot> {
        (!self.reported.contains(&spot)).then(|| {
            self.reported.push(spot);
            spot
        })
    }
}

//! How many samples each place has had, and how far they reach in time and offset.

use super::Cell;

#[derive(Clone, Copy)]
pub struct Reach {
    pub count: u64,
    /// The first and the last start.
    pub times: (u64, u64),
    /// The lowest and the highest offset at which a sample starts.
    pub offsets: (u64, u64),
}

impl Default for Reach {
    fn default() -> Reach {
        Reach { count: 0, times: (u64::MAX, 0), offsets: (u64::MAX, 0) }
    }
}

impl Reach {
    #[inline]
    fn note(&mut self, cell: &Cell) {
        self.count += 1;
        self.times = (self.times.0.min(cell.start), self.times.1.max(cell.start));
        if cell.has_offset() {
            self.offsets = (self.offsets.0.min(cell.low), self.offsets.1.max(cell.low));
        }
    }
}

#[derive(Default)]
pub struct Reaches {
    pub all: Reach,
    pub places: Vec<Reach>,
}

impl Reaches {
    #[inline]
    pub fn note(&mut self, cell: &Cell) {
        let place = cell.place as usize;
        if self.places.len() <= place {
            self.places.resize(place + 1, Reach::default());
        }
        self.places[place].note(cell);
        self.all.note(cell);
    }
}

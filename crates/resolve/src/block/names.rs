//! The names of the threads that queue requests.

use foldhash::HashMap;
use iotape_model::{Bytes, Tid};

/// A block trace does not show exits. So a thread's name is forgotten once at least this many others
/// have been named or used since its own last request.
const GENERATION: usize = 1 << 15;

#[derive(Default)]
pub(super) struct ThreadNames {
    recent: HashMap<Tid, Bytes>,
    older: HashMap<Tid, Bytes>,
}

impl ThreadNames {
    pub(super) fn set(&mut self, tid: Tid, name: Bytes) {
        if self.recent.len() == GENERATION {
            std::mem::swap(&mut self.recent, &mut self.older);
            self.recent.clear();
        }
        self.recent.insert(tid, name);
    }

    #[inline]
    pub(super) fn get(&mut self, tid: Tid) -> Option<Bytes> {
        self.recent.get(&tid).cloned().or_else(|| {
            let name = self.older.remove(&tid)?;
            self.set(tid, name.clone());
            Some(name)
        })
    }
}

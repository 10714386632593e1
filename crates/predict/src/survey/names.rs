//! The paths that a trace acts on, each with a number.

use foldhash::HashMap;
use iotape_model::Bytes;

/// Number 0 is the empty path, for calls that have none.
pub struct Names {
    list: Vec<Bytes>,
    numbers: HashMap<Bytes, u32>,
    /// The latest path, which most often is the next one too.
    last: (Bytes, u32),
}

impl Default for Names {
    fn default() -> Names {
        Names { list: vec!["".into()], numbers: HashMap::default(), last: ("".into(), 0) }
    }
}

impl Names {
    #[inline]
    pub fn number(&mut self, path: &Bytes) -> u32 {
        if !std::ptr::eq(&path[..], &self.last.0[..]) {
            let number = self.numbers.get(path).copied().unwrap_or_else(|| {
                let number = self.list.len() as u32;
                self.list.push(path.clone());
                self.numbers.insert(path.clone(), number);
                number
            });
            self.last = (path.clone(), number);
        }
        self.last.1
    }

    pub fn into_list(self) -> Vec<Bytes> {
        self.list
    }
}

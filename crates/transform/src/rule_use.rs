//! Finds the path rules that cover nothing in a trace. Such a rule is most often a slip, and the
//! files that it was meant for are then not protected.

use iotape_model::{OpenId, Operation, PathMap, PathRule};

/// Which rules of a map the operations so far have come under.
pub struct RuleUse<'a> {
    map: &'a PathMap,
    used: Vec<bool>,
    unused: usize,
    /// The open file that was seen last, whose path need not be tested again.
    last_open: Option<OpenId>,
}

impl<'a> RuleUse<'a> {
    /// Starts with every rule unused.
    pub fn new(map: &'a PathMap) -> RuleUse<'a> {
        let unused = map.rules().len();
        RuleUse { map, used: vec![false; unused], unused, last_open: None }
    }

    /// Tests the paths of an operation.
    #[inline]
    pub fn see(&mut self, operation: &Operation) {
        let (named, open) = match *operation {
            _ if self.unused == 0 => return,
            Operation::Call(op) | Operation::Submit(op) => {
                ([op.first.named, op.second.named], [op.first.open, op.second.open, op.opened])
            }
            Operation::Fault { file, .. } => ([None; 2], [file, None, None]),
            _ => return,
        };
        for named in named.into_iter().flatten() {
            self.see_path(&named.path);
        }
        for file in open.into_iter().flatten() {
            if self.last_open.replace(file.id) != Some(file.id) {
                self.see_path(&file.path);
            }
        }
    }

    fn see_path(&mut self, path: &[u8]) {
        self.map.each_covering(path, |index, _| {
            if !std::mem::replace(&mut self.used[index], true) {
                self.unused -= 1;
            }
        });
    }

    /// The rules that have covered nothing.
    pub fn unused(&self) -> Vec<&'a PathRule> {
        let rules = self.map.rules().iter().zip(&self.used);
        rules.filter(|(_, used)| !**used).map(|(rule, _)| rule).collect()
    }
}

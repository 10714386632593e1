//! The stacks of a trace through time, for its flame graph.

use foldhash::HashMap;
use iotape_analyze::{CallSites, StackWeight};
use iotape_model::{CallOp, escape};
use serde::Serialize;

/// What the names of the stacks may take, and how many cells there may be, in a report of one trace.
const SITE_BYTES: usize = 16 << 20;
const MOST_CELLS: usize = 1 << 15;

pub struct Flames {
    sites: CallSites,
    /// By site, and by the calls' start in units of `width`.
    cells: HashMap<(usize, u64), StackWeight>,
    width: u64,
    most_cells: usize,
}

/// `Flames` in `web/src/types.d.ts`.
#[derive(Default, Serialize)]
pub struct FlameGraph {
    names: Vec<String>,
    frames: Vec<(usize, usize)>,
    width: u64,
    cells: Vec<(usize, u64, u64, u64, u64)>,
}

impl Flames {
    pub fn new(share: usize) -> Flames {
        let sites = CallSites::within(SITE_BYTES / share);
        Flames { sites, cells: HashMap::default(), width: 1, most_cells: MOST_CELLS / share }
    }

    #[inline]
    pub fn add(&mut self, op: &CallOp) {
        let Some((site, weight)) = self.sites.add(op) else { return };
        *self.cells.entry((site, op.start.0 / self.width)).or_default() += weight;
        while self.cells.len() > self.most_cells + 2 * self.sites.all().len() {
            self.width = self.width.saturating_mul(2);
            for ((site, bin), weight) in std::mem::take(&mut self.cells) {
                *self.cells.entry((site, bin / 2)).or_default() += weight;
            }
        }
    }

    /// Joins the stacks into a tree, whose root is frame 0.
    pub fn finish(self) -> FlameGraph {
        let mut graph = FlameGraph { width: self.width, ..FlameGraph::default() };
        graph.names.push("all".into());
        graph.frames.push((0, 0));
        let (mut names, mut frames) = (HashMap::default(), HashMap::default());
        let mut innermost = Vec::new();
        for (site, _) in self.sites.all() {
            let path = std::iter::once(&site.thread[..]).chain(site.frames());
            innermost.push(path.fold(0, |caller, name| {
                let name = *names.entry(name).or_insert_with(|| {
                    graph.names.push(escape(name).to_string());
                    graph.names.len() - 1
                });
                *frames.entry((caller, name)).or_insert_with(|| {
                    graph.frames.push((caller, name));
                    graph.frames.len() - 1
                })
            }));
        }
        for ((site, bin), StackWeight { time, calls, bytes }) in self.cells {
            let [time, calls, bytes] = [time, calls, bytes].map(|value| value.round() as u64);
            graph.cells.push((innermost[site], bin, time, calls, bytes));
        }
        graph.cells.sort_unstable();
        graph
    }
}

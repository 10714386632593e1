//! A thread for each table, so that binning runs beside the reading of the trace.

use super::{Layout, Sample, Table};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

/// How many batches may wait for a table, which bounds their memory.
const BACKLOG: usize = 16;

pub struct Workers(Vec<Worker>);

struct Worker {
    batches: SyncSender<Arc<Vec<Sample>>>,
    table: JoinHandle<Table>,
}

impl Workers {
    pub fn start(layouts: &'static [Layout], share: usize) -> Workers {
        let start = |layout| {
            let (batches, received) = sync_channel::<Arc<Vec<Sample>>>(BACKLOG);
            let table = thread::spawn(move || {
                let mut table = Table::new(layout, share);
                received.iter().for_each(|batch| table.add_all(&batch));
                table.finish()
            });
            Worker { batches, table }
        };
        Workers(layouts.iter().map(start).collect())
    }

    pub fn send(&self, batch: Vec<Sample>) {
        let batch = Arc::new(batch);
        for worker in &self.0 {
            // A worker stops early only by panicking, which `finish` passes on.
            let _ = worker.batches.send(batch.clone());
        }
    }

    pub fn finish(self) -> Vec<Table> {
        // All channels close first, so that the tables are finished side by side.
        let tables: Vec<_> = self.0.into_iter().map(|worker| worker.table).collect();
        let join = |table: JoinHandle<Table>| {
            table.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        tables.into_iter().map(join).collect()
    }
}

//! A thread for each table, so that binning runs beside the reading of the trace.

use super::{Layout, Row, Table};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

/// How many batches may wait for a table, which bounds their memory.
const BACKLOG: usize = 16;

pub struct Workers(Vec<Worker>);

#[derive(Clone)]
enum Job {
    Add(Arc<Vec<Row>>),
    Renumber(Arc<[u32]>),
}

struct Worker {
    jobs: SyncSender<Job>,
    table: JoinHandle<Table>,
}

impl Workers {
    pub fn start(layouts: &'static [Layout], share: usize) -> Workers {
        let start = |layout| {
            let (jobs, received) = sync_channel(BACKLOG);
            let table = thread::spawn(move || {
                let mut table = Table::new(layout, share);
                for job in received {
                    match job {
                        Job::Add(batch) => table.add_all(&batch),
                        Job::Renumber(places) => table.renumber(&places),
                    }
                }
                table.finish()
            });
            Worker { jobs, table }
        };
        Workers(layouts.iter().map(start).collect())
    }

    pub fn send(&self, batch: Vec<Row>) {
        self.give(&Job::Add(Arc::new(batch)));
    }

    pub fn renumber(&self, places: &Arc<[u32]>) {
        self.give(&Job::Renumber(places.clone()));
    }

    fn give(&self, job: &Job) {
        for worker in &self.0 {
            // A worker stops early only by panicking, which `finish` passes on.
            let _ = worker.jobs.send(job.clone());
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

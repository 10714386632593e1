//! Describes the descriptors that are open at one moment, for an excerpt that starts there.

use super::{Files, Sink};
use foldhash::HashSet;
use iotape_model::{Fd, FileKind, HeldDescriptor, Nanos, Operation};

impl Files {
    #[cold]
    pub(super) fn give_descriptors(&mut self, sink: Sink) {
        self.describe_at = Nanos(u64::MAX);
        let mut tables = HashSet::default();
        for task in self.tasks.iter().filter(|task| tables.insert(task.table)) {
            let slots = &self.tasks.tables[task.table].value.slots;
            for fd in slots.numbers(0..=i32::MAX) {
                let Some(slot) = slots.get(fd) else { continue };
                let open = &self.opens[slot.open];
                if !open.file.kind.is_storage() {
                    continue;
                }
                let (node, is_regular) =
                    (self.names.live(open.node), open.file.kind == FileKind::Regular);
                let (path, latest) = (&open.file.path, self.names.home(node));
                let name = match latest {
                    _ if self.names.leads_to(path, node) => path.clone(),
                    Some(latest) => self.names.path_of_entry(latest),
                    None if is_regular => [&path[..], b" (deleted)"].concat().into(),
                    None => continue,
                };
                sink(&Operation::Descriptor(&HeldDescriptor {
                    thread: &task.thread,
                    fd: Fd(fd),
                    file: &open.file,
                    name,
                    size: self.names.nodes[node].size.get().filter(|_| is_regular),
                    position: open.position_known.then_some(open.position),
                    close_on_exec: slot.close_on_exec,
                }));
            }
        }
    }
}

//! Which reads may return any count, because they overlapped another thread's write.

use crate::tape::{MAIN, OTHER, Tape};
use iotape_model::{Call, Field, Sys};
use iotape_workload::NodeKind;

/// Whether a read of 100 bytes between these times is excused by a write to them from 100 to 200.
fn is_excused(from: u64, to: u64) -> bool {
    let call = |sys| {
        Call::new(sys)
            .with(Field::Fd, 3)
            .with(Field::Count, 100)
            .with(Field::Offset, 0)
            .returning(100)
    };
    let mut tape = Tape::new(2);
    tape.call(MAIN, 0, 1, call(Sys::Pwrite64)).call(MAIN, 100, 200, call(Sys::Pwrite64));
    let graph = tape.call(OTHER, from, to, call(Sys::Pread64)).graph(&[]);
    let mut nodes = graph.nodes(OTHER as usize);
    loop {
        let node = nodes.next_node().unwrap().expect("the read");
        if let NodeKind::Call { call } = node.kind {
            return call.lenient || graph.has_raced(node.serial).unwrap();
        }
    }
}

#[test]
fn a_read_is_excused_only_if_it_overlapped_the_write() {
    let spans = [(10, 90), (90, 110), (150, 250), (210, 220)];
    assert_eq!(spans.map(|(from, to)| is_excused(from, to)), [false, true, true, false]);
}

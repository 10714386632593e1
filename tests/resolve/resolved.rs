//! Runs a trace through the resolver, and keeps what it gave in a form that is easy to compare.

use iotape_model::{Event, Header, Health, Operation, Transfer};
use iotape_resolve::{Content, Item, Resolver, StartingTree};
use iotape_testkit::Scratch;
use std::path::Path;

pub struct Resolved {
    /// Such as `read /a 0+10`, with `?` for an unknown offset.
    pub transfers: Vec<String>,
    /// Such as `Made /a`.
    pub outside: Vec<String>,
    pub raced: usize,
    pub tree: StartingTree,
    pub health: Health,
}

impl Resolved {
    pub fn events(header: &Header, events: &[Event]) -> Resolved {
        let mut resolver = Resolver::with_tree(header);
        let (mut transfers, mut outside, mut raced) = (Vec::new(), Vec::new(), 0);
        let mut sink = |operation: &Operation| match operation {
            Operation::Call(op) => {
                transfers.extend(op.read.map(|read| describe("read", &read)));
                transfers.extend(op.write.map(|write| describe("write", &write)));
                raced += usize::from(op.raced);
            }
            Operation::Outside { change, .. } => {
                outside.push(format!("{:?} {}", change.kind, change.path))
            }
            _ => {}
        };
        events.iter().for_each(|event| resolver.push(event, &mut sink));
        resolver.finish(&mut sink);
        let health = resolver.health(Default::default());
        Resolved { transfers, outside, raced, health, tree: resolver.starting_tree() }
    }

    pub fn file(path: &Path, cwd: Option<&str>) -> Resolved {
        let mut source = iotape_formats::open(path).unwrap().source;
        let header = Header { cwd: cwd.map(Into::into), ..source.header().clone() };
        let events: Vec<Event> =
            std::iter::from_fn(|| source.next_event().unwrap().cloned()).collect();
        Resolved::events(&header, &events)
    }

    /// From strace's text, which may be indented.
    pub fn text(text: &str, cwd: Option<&str>) -> Resolved {
        Resolved::file(&Scratch::new().write("trace", unindent(text)), cwd)
    }

    pub fn item(&self, path: &str) -> Option<&Item> {
        self.tree.items.iter().find(|item| *item.path == *path.as_bytes())
    }

    /// Such as `/a/`, `/a/f 10` and `/l -> a`.
    pub fn listing(&self) -> Vec<String> {
        let line = |item: &Item| match &item.content {
            Content::File(data) => format!("{} {}", item.path, data.size),
            Content::Directory(_) => format!("{}/", item.path),
            Content::Link(target) => format!("{} -> {target}", item.path),
            other => format!("{} {other:?}", item.path),
        };
        self.tree.items.iter().map(line).collect()
    }
}

pub fn unindent(text: &str) -> String {
    text.trim().lines().flat_map(|line| [line.trim_start(), "\n"]).collect()
}

fn describe(verb: &str, transfer: &Transfer) -> String {
    let offset = transfer.offset.map_or("?".into(), |offset| offset.to_string());
    format!("{verb} {} {offset}+{}", transfer.file.path, transfer.bytes)
}

//! The slowest calls in groups of one cause, and the sentence that sums them up.

use super::{Explanation, Neighbour, Parts};
use iotape_model::{Bytes, Cause, Holder, Nanos, Pid, Stack};
use std::cmp::Reverse;

/// The number of calls that an overview is about, however many a view lists.
pub const OVERVIEW_CALLS: usize = 100;
/// The most processes that a sentence spells out.
const NAMED_PIDS: usize = 3;

/// Whom a group of calls waited for.
#[derive(Clone, Copy, Debug)]
pub enum Culprit<'a> {
    /// A program that kept the device busy.
    Neighbour(&'a Neighbour),
    /// A process that held a lock or served a file system; that of the group's slowest call.
    Holder(&'a Holder),
}

impl Culprit<'_> {
    /// Its name.
    pub fn name(&self) -> Option<&Bytes> {
        match self {
            Culprit::Neighbour(neighbour) => neighbour.program.name.as_ref(),
            Culprit::Holder(holder) => Some(&holder.name),
        }
    }

    /// Its first process.
    pub fn pid(&self) -> Pid {
        match self {
            Culprit::Neighbour(neighbour) => neighbour.pids.first().copied().unwrap_or_default(),
            Culprit::Holder(holder) => holder.pid,
        }
    }

    /// Who it is, such as `` `backup` (process 4242) ``. It is safe to print.
    pub fn who(&self) -> String {
        let ids = match self {
            Culprit::Neighbour(Neighbour { pids, more_pids, .. }) if pids.len() > 1 => {
                let named: Vec<String> = pids.iter().take(NAMED_PIDS).map(Pid::to_string).collect();
                let more = if *more_pids || pids.len() > NAMED_PIDS { " and more" } else { "" };
                format!("processes {}{more}", named.join(", "))
            }
            _ if self.pid() == Pid(0) => "outside this PID namespace".into(),
            _ => format!("process {}", self.pid()),
        };
        self.name().map_or_else(|| ids.clone(), |name| format!("`{name}` ({ids})"))
    }
}

/// Calls that waited behind one neighbour, or else whose largest part has one cause and holder.
#[derive(Clone, Debug)]
pub struct Group<'a> {
    /// The calls, the slowest first.
    pub calls: Vec<&'a Explanation>,
    /// Their summed parts.
    pub parts: Parts,
    /// Whom they waited for.
    pub culprit: Option<Culprit<'a>>,
}

impl<'a> Group<'a> {
    /// The groups of the slowest of these calls, the one with the most time first.
    pub fn all(slowest: &'a [Explanation], neighbours: &'a [Neighbour]) -> Vec<Group<'a>> {
        let key = |call: &'a Explanation| match &call.behind {
            Some(program) => Err(program),
            None => Ok((call.parts.main_cause(), call.main_holder().map(|holder| &holder.name))),
        };
        let mut groups: Vec<Group> = Vec::new();
        for call in slowest.iter().take(OVERVIEW_CALLS) {
            if let Some(group) = groups.iter_mut().find(|group| key(group.calls[0]) == key(call)) {
                group.calls.push(call);
                group.parts.merge(&call.parts);
                continue;
            }
            let neighbour =
                neighbours.iter().find(|one| Some(&one.program) == call.behind.as_ref());
            let culprit =
                neighbour.map(Culprit::Neighbour).or(call.main_holder().map(Culprit::Holder));
            groups.push(Group { calls: vec![call], parts: call.parts, culprit });
        }
        groups.sort_by_key(|group| Reverse(group.parts.total()));
        groups
    }

    /// The user stack that has the most of the calls' time, with the number of its calls.
    pub fn main_stack(&self) -> Option<(&'a Stack, usize)> {
        let with = |stack: &'a Stack| {
            self.calls.iter().filter(move |call| call.stack.as_ref() == Some(stack))
        };
        let stacks = self.calls.iter().filter_map(|call| call.stack.as_ref());
        let main = stacks
            .min_by_key(|stack| Reverse(with(stack).map(|call| call.duration()).sum::<Nanos>()))?;
        Some((main, with(main).count()))
    }

    /// What the calls did, as the end of a sentence. It is safe to print.
    fn predicate(&self) -> String {
        let cause = self.parts.main_cause();
        let mostly =
            if self.parts[cause].0 < self.parts.total().0 / 5 * 4 { "mostly " } else { "" };
        match self.culprit {
            Some(culprit @ Culprit::Neighbour(neighbour)) => {
                format!("waited behind {}, which {}", culprit.who(), neighbour.load())
            }
            Some(culprit) if cause == Cause::Fuse => {
                format!("{mostly}waited for the FUSE server {}", culprit.who())
            }
            Some(culprit) if cause == Cause::Fanotify => {
                format!(
                    "{mostly}waited for the permission of the fanotify listener {}",
                    culprit.who()
                )
            }
            Some(culprit) => format!("{mostly}{}, which {} held", cause.predicate(), culprit.who()),
            None => format!("{mostly}{}", cause.predicate()),
        }
    }
}

/// One sentence on why the slowest of these calls were slow. It is safe to print.
pub fn sentence(slowest: &[Explanation], neighbours: &[Neighbour]) -> Option<String> {
    // Many ordinary calls must not outvote a stall.
    let longest = slowest.first()?.duration();
    let slow = &slowest[..slowest.partition_point(|call| call.duration().0 >= longest.0 / 10)];
    let groups = Group::all(slow, neighbours);
    let group = groups.first().filter(|_| longest > Nanos::ZERO)?;
    let (predicate, first) = (group.predicate(), group.calls[0]);
    if let [only] = group.calls[..] {
        let path = only.path.as_ref().map(|path| format!(" on {path}")).unwrap_or_default();
        let took = if only.is_unfinished { "had not returned after" } else { "took" };
        return Some(format!(
            "The slowest call, {}{path}, {took} {longest} and {predicate}.",
            only.name
        ));
    }
    let kind = first.kind.filter(|_| group.calls.iter().all(|call| call.kind == first.kind));
    let last = group.calls[group.calls.len() - 1];
    let through_last = &slow[..=slow.iter().position(|call| std::ptr::eq(call, last))?];
    let among = through_last.iter().filter(|call| kind.is_none() || call.kind == kind).count();
    let (count, kind) = (group.calls.len(), kind.unwrap_or("call"));
    let which =
        if count == among { format!("The {count}") } else { format!("{count} of the {among}") };
    Some(match group.culprit {
        Some(Culprit::Neighbour(_)) => format!("{which} slowest {kind}s {predicate}."),
        _ => format!("{which} slowest {kind}s, of up to {}, {predicate}.", first.duration()),
    })
}

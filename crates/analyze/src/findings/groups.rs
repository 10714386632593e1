//! Joins the files that show one habit as a person would: a table's segments, or a log's.
//!
//! Files belong together if they are in one directory and one program has the habit on them.

use super::counters::Counters;
use super::judge::{Judge, Test};
use super::kinds::{Grouping, Kind};
use super::pattern;
use super::rank::{Bar, Candidate, Verdict};
use crate::{FileSummary, Tally};
use foldhash::HashMap;
use iotape_model::units::counted;
use iotape_model::{Bytes, escape, path};
use std::cmp::Reverse;

/// After this many findings of one kind, the other files are summed in one more.
const MOST_OF_A_KIND: usize = 3;

struct Member<'a> {
    judge: Judge<'a>,
    verdict: Verdict,
}

fn sum(members: &[Member]) -> Tally {
    let mut sum = Tally::default();
    members.iter().for_each(|member| sum.merge(member.verdict.calls));
    sum
}

fn weight(calls: Tally) -> Reverse<impl Ord> {
    Reverse((calls.time, calls.count))
}

/// The candidates of one kind among the watched files.
pub(super) fn candidates<'a>(
    (kind, test): (&'static Kind, Test),
    watched: &'a [Counters],
    files: &'a [FileSummary],
    bar: &Bar,
) -> Vec<Candidate<'a>> {
    let members = watched.iter().filter_map(|counters| {
        let judge = Judge { counters, file: &files[counters.file] };
        Some(Member { verdict: test(&judge)?, judge })
    });
    let mut members: Vec<Member> = members.collect();
    members.sort_by_key(|member| weight(member.verdict.calls));
    let mut groups = match kind.grouping {
        Grouping::All => vec![members],
        Grouping::Directory | Grouping::DirectoryOnly => by_directory(members),
    };
    groups.sort_by_key(|group| weight(sum(group)));
    let (mut named, mut rest) = (Vec::new(), Vec::new());
    for group in groups {
        let matters = bar.is_met(kind, sum(&group));
        if matters && named.len() < MOST_OF_A_KIND {
            named.push(group);
        } else if matters || kind.grouping != Grouping::DirectoryOnly {
            rest.extend(group);
        }
    }
    rest.sort_by_key(|member| weight(member.verdict.calls));
    named.into_iter().chain([rest]).filter_map(|group| join(kind, test, group)).collect()
}

fn by_directory(members: Vec<Member>) -> Vec<Vec<Member>> {
    let mut groups: Vec<Vec<Member>> = Vec::new();
    let mut places: HashMap<&[u8], Vec<usize>> = HashMap::default();
    for member in members {
        let nearby = places.entry(path::split(&member.judge.file.path).0).or_default();
        let is_akin = |&&at: &&usize| groups[at][0].verdict.who.are_akin(&member.verdict.who);
        match nearby.iter().find(is_akin) {
            Some(&at) => groups[at].push(member),
            None => {
                nearby.push(groups.len());
                groups.push(vec![member]);
            }
        }
    }
    groups
}

/// One candidate for files that are in order of their time.
fn join<'a>(
    kind: &'static Kind,
    test: Test,
    mut members: Vec<Member<'a>>,
) -> Option<Candidate<'a>> {
    let (calls, worst) = (sum(&members), members.first()?.judge);
    let paths: Vec<&Bytes> = members.iter().map(|member| &member.judge.file.path).collect();
    let path = worst.file.path.clone();
    if members.len() == 1 {
        return Some(Candidate {
            kind,
            verdict: members.pop()?.verdict,
            path,
            pattern: None,
            paths,
        });
    }
    let (mut counters, mut file) = (worst.counters.clone(), worst.file.clone());
    for Member { judge, .. } in &members[1..] {
        counters.merge(judge.counters);
        file.merge(judge.file);
    }
    let pattern = pattern::of_leading(
        members.iter().map(|one| (&one.judge.file.path, one.verdict.calls.time)),
    );
    let (number, name) =
        (counted(paths.len() as u64, "file"), escape(path::split(&path).1).to_string());
    let verdict = match test(&Judge { counters: &counters, file: &file }) {
        Some(all) => {
            let evidence = format!("{} That is on {number}, and most on {name}.", all.evidence);
            Verdict { calls, evidence, ..all }
        }
        None => {
            let one = members.swap_remove(0).verdict;
            let evidence =
                format!("{} That is on {name}, and the time is of {number}.", one.evidence);
            Verdict { calls, evidence, during: counters.during, who: one.who }
        }
    };
    Some(Candidate { kind, verdict, path, pattern, paths })
}

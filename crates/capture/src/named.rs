//! Finds a target by the name that people know it by: a process's, a service's or a container's.
//!
//! Only `/proc` and the cgroup tree are read, so no daemon has to be running or answering.

use crate::snapshot::{self, CgroupTree};
use iotape_model::{Bytes, Glob, Pid, container_id, path};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

const MOST_CANDIDATES: usize = 20;
const UNIT_TYPES: [&str; 3] = [".service", ".scope", ".slice"];

/// Why a name does not lead to one target.
#[derive(Debug, thiserror::Error)]
pub enum NameError {
    /// Nothing has it.
    #[error("no running {kind} matches; {}", Candidates(.kind, .candidates))]
    NoMatch {
        /// What was sought.
        kind: &'static str,
        /// What there is, the likeliest first.
        candidates: Vec<Bytes>,
    },
    /// Several have it.
    #[error("it is ambiguous; {}", Candidates(.kind, .candidates))]
    Ambiguous {
        /// What was sought.
        kind: &'static str,
        /// A longer name for each.
        candidates: Vec<Bytes>,
    },
    /// There is no tree to search.
    #[error("this needs cgroup v2, which is not mounted here; use --name or -p")]
    NoCgroups,
}

struct Candidates<'a>(&'a str, &'a [Bytes]);

impl fmt::Display for Candidates<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Candidates(kind, names) = self;
        if names.is_empty() {
            return write!(f, "there is no {kind} here at all");
        }
        write!(f, "give one of these:")?;
        names.iter().take(MOST_CANDIDATES).try_for_each(|name| write!(f, "\n  {name}"))?;
        match names.len().saturating_sub(MOST_CANDIDATES) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more"),
        }
    }
}

fn no_match(kind: &'static str, wanted: &[u8], names: impl Iterator<Item = Bytes>) -> NameError {
    let mut candidates = Vec::from_iter(names.collect::<BTreeSet<_>>());
    let wanted = wanted.to_ascii_lowercase();
    candidates.sort_by_cached_key(|name| {
        let name = name.to_ascii_lowercase();
        Reverse(wanted.windows(2).filter(|&pair| name.windows(2).any(|its| its == pair)).count())
    });
    NameError::NoMatch { kind, candidates }
}

/// The running processes whose name matches, each with that name. There is at least one.
pub fn processes(pattern: &Glob) -> Result<Vec<(Pid, Bytes)>, NameError> {
    let all = snapshot::process_names();
    let matching = all.iter().filter(|process| process.matches(pattern));
    let found: Vec<_> = matching.map(|process| (process.pid, process.whole.clone())).collect();
    if found.is_empty() {
        return Err(no_match("process", &pattern.0, all.into_iter().map(|process| process.whole)));
    }
    Ok(found)
}

/// The directory of a systemd unit's cgroup.
pub fn service(unit: &Bytes) -> Result<PathBuf, NameError> {
    find(unit, service_among)
}

/// The directory of a container's cgroup.
pub fn container(id: &Bytes) -> Result<PathBuf, NameError> {
    find(id, container_among)
}

type Search = fn(&[u8], &[Bytes]) -> Result<Bytes, NameError>;

fn find(wanted: &[u8], search: Search) -> Result<PathBuf, NameError> {
    let tree = CgroupTree::mounted().ok_or(NameError::NoCgroups)?;
    let cgroups: Vec<Bytes> = tree.cgroups().into_iter().map(|(path, _)| path).collect();
    Ok(tree.directory(&search(wanted, &cgroups)?))
}

/// As for `systemctl`, `.service` can be left out. A template's name stands for its one instance,
/// and the end of a cgroup's path tells units of one name apart.
fn service_among(wanted: &[u8], cgroups: &[Bytes]) -> Result<Bytes, NameError> {
    let has_type = UNIT_TYPES.iter().any(|suffix| wanted.ends_with(suffix.as_bytes()));
    let unit = [wanted, if has_type { b"" } else { b".service" }].concat();
    let is_unit = |cgroup: &&Bytes| match cgroup.strip_suffix(&unit[..]) {
        Some(above) if unit.starts_with(b"/") => above.is_empty(),
        Some(above) => above.ends_with(b"/"),
        None => false,
    };
    let stem = unit.strip_suffix(b".service").unwrap_or(&unit);
    let template = [stem.strip_suffix(b"@").unwrap_or(stem), b"@"].concat();
    let services = cgroups.iter().filter(|cgroup| cgroup.ends_with(b".service"));
    let mut found: Vec<Bytes> = cgroups.iter().filter(is_unit).cloned().collect();
    if found.is_empty() {
        let is_instance = |cgroup: &&Bytes| path::split(cgroup).1.starts_with(&template);
        found.extend(services.clone().filter(is_instance).cloned());
    }
    match found.len() {
        0 => Err(no_match("service", stem, services.map(|cgroup| path::split(cgroup).1.into()))),
        1 => Ok(found.remove(0)),
        _ => Err(NameError::Ambiguous { kind: "service", candidates: found }),
    }
}

/// The start of an id will do, also as `kubectl` writes it, after `containerd://`.
fn container_among(wanted: &[u8], cgroups: &[Bytes]) -> Result<Bytes, NameError> {
    let wanted = path::split(wanted).1;
    let mut containers: Vec<(Bytes, &Bytes)> = Vec::new();
    for cgroup in cgroups {
        let (above, name) = path::split(cgroup);
        // A container that runs systemd repeats its own path inside itself.
        if let Some(id) = container_id(path::split(above).1, name)
            && containers.iter().all(|(known, _)| *known != id)
        {
            containers.push((id, cgroup));
        }
    }
    let is_exact = containers.iter().any(|(id, _)| &**id == wanted);
    let is_start = |id: &Bytes| {
        !is_exact
            && !wanted.is_empty()
            && id.starts_with(wanted)
            && id.iter().all(u8::is_ascii_hexdigit)
    };
    let found: Vec<_> =
        containers.iter().filter(|(id, _)| &**id == wanted || is_start(id)).collect();
    match found[..] {
        [] => Err(no_match("container", wanted, containers.iter().map(|(id, _)| id.clone()))),
        [(_, cgroup)] => Ok((*cgroup).clone()),
        _ => {
            let candidates = found.iter().map(|(id, _)| id.clone()).collect();
            Err(NameError::Ambiguous { kind: "container", candidates })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(search: Search, wanted: &str) -> String {
        let cgroups = [
            "/system.slice/dbus.service",
            "/system.slice/my-nginx.service",
            "/system.slice/nginx.service",
            "/system.slice/system-postgresql.slice/postgresql@15-main.service",
            "/system.slice/system-web.slice/web@1.service",
            "/system.slice/system-web.slice/web@2.service",
            "/user.slice/user@0.service/session.slice/dbus.service",
            "/system.slice/docker-abc111111111.scope",
            "/docker/abc222222222",
            "/docker/abc222222222/docker/abc222222222",
            "/lxc.payload.abc-mail",
        ];
        search(wanted.as_bytes(), &cgroups.map(Bytes::from))
            .map_or_else(|error| error.to_string().replace("\n ", ""), |found| found.lossy())
    }

    #[test]
    fn a_service_is_found_by_what_systemctl_takes() {
        for (wanted, expected) in [
            ("nginx", "/system.slice/nginx.service"),
            ("nginx.service", "/system.slice/nginx.service"),
            ("postgresql", "/system.slice/system-postgresql.slice/postgresql@15-main.service"),
            ("web@2", "/system.slice/system-web.slice/web@2.service"),
            ("/system.slice/dbus.service", "/system.slice/dbus.service"),
            ("session.slice/dbus", "/user.slice/user@0.service/session.slice/dbus.service"),
            ("dbus", "it is ambiguous; give one of these: /system.slice/dbus.service /user.slice/"),
            ("web", "it is ambiguous; give one of these: /system.slice/system-web.slice/web@1."),
            ("postgres", "no running service matches; give one of these: postgresql@15-main."),
            ("", "no running service matches"),
        ] {
            let found = answer(service_among, wanted);
            assert!(found.starts_with(expected), "{wanted}: {found}");
        }
    }

    #[test]
    fn a_container_is_found_by_the_start_of_its_id() {
        for (wanted, expected) in [
            ("abc1", "/system.slice/docker-abc111111111.scope"),
            ("docker://abc222222222", "/docker/abc222222222"),
            ("abc-mail", "/lxc.payload.abc-mail"),
            ("abc", "it is ambiguous; give one of these: abc111111111 abc222222222"),
            (
                "",
                "no running container matches; give one of these: abc-mail abc111111111 abc222222222",
            ),
        ] {
            assert_eq!(answer(container_among, wanted), expected);
        }
    }
}

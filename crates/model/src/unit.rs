//! The container or systemd service that a cgroup stands for, going by its path alone.

use crate::{Bytes, path};
use std::fmt;

/// The digits of a container's id that Docker and its relatives show.
const SHORT_ID: usize = 12;
const FULL_ID: usize = 64;
const RUNTIMES: [&str; 6] = ["docker", "cri-containerd", "containerd", "crio", "libpod", "nerdctl"];

/// What a process runs in, as people name it. `Display` gives its [`Unit::name`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Unit {
    /// A container, by its whole id; for LXC and systemd-machined, by its name.
    Container(Bytes),
    /// A systemd service, such as `nginx.service`.
    Service(Bytes),
}

impl Unit {
    /// The innermost container on a cgroup's path, or else the innermost service.
    pub fn of(cgroup: &[u8]) -> Option<Unit> {
        let names: Vec<&[u8]> = path::components(cgroup).collect();
        let container = (0..names.len())
            .rev()
            .find_map(|at| container_id(at.checked_sub(1).map_or(b"", |up| names[up]), names[at]));
        let service = || names.iter().rfind(|name| name.ends_with(b".service"));
        container.map(Unit::Container).or_else(|| Some(Unit::Service((*service()?).into())))
    }

    /// The service's name, or the container's id as `docker ps` shortens it.
    pub fn name(&self) -> Bytes {
        match self {
            Unit::Container(id) if is_id(id, FULL_ID) => id[..SHORT_ID].into(),
            Unit::Container(name) | Unit::Service(name) => name.clone(),
        }
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}

fn is_id(word: &[u8], shortest: usize) -> bool {
    word.len() >= shortest && word.iter().all(u8::is_ascii_hexdigit)
}

/// The id of the container whose own cgroup has this name, under a cgroup named `parent`.
pub fn container_id(parent: &[u8], name: &[u8]) -> Option<Bytes> {
    let is_runtime =
        |word: &[u8]| RUNTIMES.iter().any(|runtime| word.ends_with(runtime.as_bytes()));
    let stem = name.strip_suffix(b".scope");
    let word = stem.unwrap_or(name);
    // The systemd driver gives `docker-ID.scope`, and the cgroupfs driver `docker/ID`.
    if let Some(dash) = word.iter().rposition(|byte| b"-:".contains(byte))
        && is_runtime(&word[..dash])
        && is_id(&word[dash + 1..], SHORT_ID)
    {
        return Some(word[dash + 1..].into());
    }
    if is_id(name, if is_runtime(parent) { SHORT_ID } else { FULL_ID }) {
        return Some(name.into());
    }
    let machine = || stem?.strip_prefix(b"machine-").map(unescaped);
    let lxc = name.strip_prefix(b"lxc.payload.").or((parent == b"lxc").then_some(name));
    lxc.map(Bytes::from).or_else(machine)
}

/// systemd writes a dash within a part of a unit's name as `\x2d`.
fn unescaped(name: &[u8]) -> Bytes {
    String::from_utf8_lossy(name).replace(r"\x2d", "-").as_str().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtime_and_driver_has_its_container_found() {
        let id = "3f2a9c1b7d10".to_owned() + &"e".repeat(52);
        let name = |path: &str| Some(Unit::of(path.replace("ID", &id).as_bytes())?.to_string());
        for path in [
            "/system.slice/docker-ID.scope",
            "/docker/ID",
            "/docker/ID/system.slice/inner.service",
            "/kubepods/burstable/pod0b7f-11/ID",
            "/kubepods.slice/kubepods-pod0b7f_11.slice/cri-containerd-ID.scope",
            "/kubepods.slice/kubepods-pod0b7f_11.slice/crio-ID.scope/container",
            "/system.slice/containerd.service/kubepods-pod0b7f.slice:cri-containerd:ID",
            "/user.slice/user@1000.service/user.slice/libpod-ID.scope/container",
        ] {
            assert_eq!(name(path).as_deref(), Some("3f2a9c1b7d10"), "{path}");
        }
        for (path, expected) in [
            ("/lxc.payload.web/system.slice/cron.service", Some("web")),
            (r"/machine.slice/machine-my\x2ddb.scope/payload", Some("my-db")),
            ("/system.slice/system-getty.slice/getty@tty1.service", Some("getty@tty1.service")),
            ("/user.slice/user@1000.service/app.slice/sync.service", Some("sync.service")),
            ("/system.slice/docker.service", Some("docker.service")),
            ("/machine.slice/libpod-conmon-ID.scope", None),
            ("/user.slice/user-0.slice/session-3.scope", None),
            ("/", None),
        ] {
            assert_eq!(name(path).as_deref(), expected, "{path}");
        }
    }
}

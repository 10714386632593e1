//! Targets by name, through restarts.

use crate::load::{self, Live, Load, sum};
use iotape_testkit::{Case, Guest, Run, Scratch, case};
use serde_json::Value;
use std::fs;
use std::path::Path;

pub fn cases() -> Vec<Case> {
    vec![
        case!(cgroups_are_followed_in_a_guest, Qemu, Program("cc")),
        case!(a_name_is_followed_through_restarts_and_renames, Bpf, Program("cc")),
        case!(in_guest_a_service_and_a_container_are_followed_through_restarts, InGuest),
        case!(in_guest_the_whole_host_is_shown_by_container_and_device, InGuest),
        case!(in_guest_a_wrong_or_ambiguous_name_lists_the_candidates, InGuest),
    ]
}

fn cgroups_are_followed_in_a_guest() {
    load::leave_for_guest();
    Guest(&["--kernel", "6.12", "--disk", "64M"]).run_cases("::in_guest_");
}

const ID: &str = "3f2a9c1b7d10aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";

fn top(scratch: &Scratch, target: &[&str]) -> Live {
    Live::start(scratch.iotape(["top", "--json", "--interval", "1h"]).args(target))
}

fn written(lines: &[Value], file: &Path) -> f64 {
    sum(lines, "files", ("path", file.to_str().unwrap()), "bytes_written")
}

fn a_name_is_followed_through_restarts_and_renames() {
    let scratch = Scratch::new();
    let program = load::program(&scratch);
    // No other process on the machine has these names. The kernel cuts the long ones short alike.
    let short = format!("w{}", std::process::id());
    let [long, decoy] = ["a", "b"].map(|end| format!("{short}-with-a-long-name-{end}"));
    let start = |name: &str, words: &[&str]| {
        _ = std::os::unix::fs::symlink(&program, scratch.join(name));
        Load::serving(scratch.run(scratch.join(name)).arg("serve").args(words))
    };
    let mut first = [start(&short, &["short"]), start(&long, &["long"]), start(&decoy, &["decoy"])];
    let tops = [&short, &long, &format!("{short}-*")].map(|name| top(&scratch, &["--name", name]));
    first.iter_mut().for_each(|server| server.ask(2));
    drop(first);
    for (name, file) in [(&short, "short"), (&long, "long"), (&decoy, "decoy")] {
        start(name, &[file]).ask(3);
    }
    start("other", &["renamed", &short]).ask(4);

    let files = ["short", "long", "decoy", "renamed"].map(|name| scratch.join(name));
    let seen = tops
        .map(|top| top.stop().1)
        .map(|lines| files.each_ref().map(|file| written(&lines, file)));
    assert_eq!(seen, [[600.0, 0.0, 0.0, 500.0], [0.0, 600.0, 0.0, 0.0], [0.0, 600.0, 600.0, 0.0]]);

    let _running = start(&long, &["long"]);
    scratch
        .iotape(["latency", "--name", &short])
        .refused(&format!("give one of these:\n  {long}\n"));
}

/// Starts a server in a cgroup, as a service manager does.
fn start_in(scratch: &Scratch, cgroup: &str, file: &str) -> Load {
    let script =
        format!("mkdir -p {cgroup}; echo $$ > {cgroup}/cgroup.procs; exec \"$0\" serve {file}");
    Load::serving(scratch.run("sh").args(["-ec", &script]).arg(load::program(scratch)))
}

fn in_guest_a_service_and_a_container_are_followed_through_restarts() {
    let scratch = Scratch::new();
    let service = "/sys/fs/cgroup/db.slice/db.service";
    let container = &format!("/sys/fs/cgroup/docker/{ID}");
    let start_all = |below: &str| {
        let places =
            [(service, "db"), (container, "box"), ("/sys/fs/cgroup/db.slice/db2.service", "other")];
        places.map(|(cgroup, file)| start_in(&scratch, &format!("{cgroup}{below}"), file))
    };
    let mut servers = start_all("");
    let by_service = Live::start(scratch.iotape(["record", "-o", "t.iot", "--service", "db"]));
    let by_id = top(&scratch, &["--container", &ID[..6]]);
    servers.iter_mut().for_each(|server| server.ask(2));
    drop(servers);
    scratch.shell("cd /sys/fs/cgroup; rmdir db.slice/*/ db.slice docker/*/").ok();
    start_all("/below").iter_mut().for_each(|server| server.ask(3));

    let (files, lines) = (["db", "box", "other"].map(|name| scratch.join(name)), by_id.stop().1);
    assert_eq!(files.each_ref().map(|file| written(&lines, file)), [0.0, 600.0, 0.0]);
    assert_eq!(sum(&lines, "processes", ("container", ID), "bytes_written"), 600.0);
    assert_eq!(by_service.stop().0, 0);
    let stats = [scratch.iotape(["stats", "t.iot", "--json"]).ok().json()];
    assert_eq!(files.each_ref().map(|file| written(&stats, file)), [600.0, 0.0, 0.0]);
    assert!(scratch.iotape(["stats", "t.iot"]).ok().stdout.contains("watch-load in db.service"));
    let rows = |by| {
        [scratch.iotape(["latency", "t.iot", "--json", "--path", "*/db", "--by", by]).ok().json()]
    };
    assert_eq!(sum(&rows("container"), "rows", ("path", "db.service"), "bytes"), 600.0);
    assert_eq!(sum(&rows("process"), "rows", ("service", "db.service"), "bytes"), 600.0);
}

fn in_guest_the_whole_host_is_shown_by_container_and_device() {
    let scratch = Scratch::new();
    let mut server = start_in(&scratch, "/sys/fs/cgroup/first.service", "file");
    fs::create_dir("/sys/fs/cgroup/second.service").unwrap();
    let top = top(&scratch, &[]);
    server.ask(2);
    fs::write("/sys/fs/cgroup/second.service/cgroup.procs", server.pid()).unwrap();
    server.ask(3);
    Run::new("dd").args(["if=/dev/zero", "of=/dev/vda", "bs=4k", "count=7", "oflag=direct"]).ok();
    let lines = top.stop().1;
    let of = |list, name| sum(&lines, list, ("name", name), "bytes_written");
    assert_eq!(
        [of("containers", "first.service"), of("containers", "second.service")],
        [200.0, 300.0]
    );
    assert_eq!([of("processes", "dd"), of("devices", "vda")], [7.0 * 4096.0; 2]);
}

fn in_guest_a_wrong_or_ambiguous_name_lists_the_candidates() {
    let scratch = Scratch::new();
    let [one, other] =
        ["be0111111111", "be0222222222"].map(|start| format!("{start}{}", &ID[12..]));
    let cgroups = format!("web@1.service web@2.service docker-{one}.scope libpod-{other}.scope");
    scratch
        .shell(&format!("mkdir /sys/fs/cgroup/x.slice; cd /sys/fs/cgroup/x.slice; mkdir {cgroups}"))
        .ok();
    let listed = |flags: &[&str], message: &str, candidates: [&str; 2]| {
        let refusal = scratch.iotape(flags).refused(message).stderr;
        assert!(candidates.iter().all(|candidate| refusal.contains(candidate)), "{refusal}");
    };
    listed(&["top", "--service", "web"], "ambiguous", ["/x.slice/web@1.service", "web@2.service"]);
    listed(
        &["print", "--service", "wed"],
        "no running service",
        ["web@1.service", "web@2.service"],
    );
    listed(&["watch", "--dir", "d", "--container", "be0"], "ambiguous", [&one, &other]);
    listed(&["dcstat", "--container", "ff"], "no running container", [&one, &other]);
}

//! Outputs and roots on NFS, which reports a full disk late and keeps a directory's lock local.

use crate::traces::{program, slow_program, strace, text};
use iotape_testkit::{Case, Guest, Scratch, case, checkout};

pub fn cases() -> Vec<Case> {
    vec![case!(nfs_is_tried_in_a_guest, Qemu), case!(inside_nothing_is_lost, InGuest)]
}

fn nfs_is_tried_in_a_guest() {
    Guest(&[]).run_cases("nfs::inside_");
}

fn inside_nothing_is_lost() {
    let scratch = Scratch::new();
    scratch.run(checkout("tests/safety/serve-nfs.sh")).arg(scratch.path()).ok();
    a_second_client_is_refused_a_root_in_use(&scratch);
    a_full_server_costs_no_earlier_file(&scratch);
}

fn a_second_client_is_refused_a_root_in_use(scratch: &Scratch) {
    scratch.write("trace", program());
    scratch.write("slow", slow_program());
    let script = r#""$IOTAPE" replay slow --root a/root & first=$!
        until [ -d export/root/data/done ]; do kill -0 $first; sleep 0.1; done
        "$IOTAPE" replay trace --root b/root || status=$?; kill $first; wait; exit $status"#;
    scratch.shell(script).refused("in use by another iotape");
    assert!(scratch.join("export/root/data/done/out").exists());
    for root in ["b/root", "a/root"] {
        scratch.iotape(["replay", "trace", "--root", root]).ok();
    }
}

fn a_full_server_costs_no_earlier_file(scratch: &Scratch) {
    scratch.write("long", strace(vec!["sync() = 0"; 999]));
    for name in ["out.csv", "t.iot"] {
        scratch.write(format!("export/{name}"), "earlier");
    }
    // A page is left for the tape's start, and the command takes the rest.
    let fill = "cat /dev/zero >> export/fill 2> /dev/null || true";
    scratch.shell(&format!("{fill}; truncate -s -8K export/fill")).ok();
    scratch.iotape(["convert", "long", "-o", "a/out.csv"]).refused("No space left");
    assert_eq!(text(scratch, "export/out.csv"), "earlier");
    let job = format!("{fill}; ls -lR /usr/share/doc/base-files /etc/apt /etc/default");
    let record = ["record", "--backend", "ptrace", "-o", "a/t.iot", "--", "sh", "-c", &job];
    scratch.iotape(record).refused("No space left");
    let kept =
        ["export/t.iot", "export/t.iot.earlier"].map(|name| std::fs::read(scratch.join(name)));
    assert!(kept.into_iter().flatten().any(|content| content == b"earlier"));
}

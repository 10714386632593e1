//! Real programs, with `strace -y` inside the recording as the witness of their bytes.

use iotape_testkit::workload::{self, Workload};
use iotape_testkit::{Case, Need, Scratch};

pub fn cases() -> Vec<Case> {
    let case = |workload: &'static Workload| {
        let name = format!("witness::the_bytes_are_those_that_strace_sees::{}", workload.name);
        let needs = [workload.needs, &[Need::Bpf, Need::Program("strace")]].concat();
        Case::new(name, &needs, || the_bytes_are_those_that_strace_sees(workload))
    };
    workload::ALL.iter().map(case).collect()
}

/// strace gives a file's name at each call and iotape the one at its open, so sums are compared.
fn the_bytes_are_those_that_strace_sees(workload: &Workload) {
    let scratch = Scratch::new();
    let (data, seen) = (scratch.join("data"), scratch.join("seen"));
    workload.set_up(&scratch, &data, 1);
    std::fs::create_dir(&seen).unwrap();
    let strace = ["strace", "-ff", "--seccomp-bpf", "-y", "-s0", "-z", "-o", "../seen/thread"];
    let record = scratch.iotape(["record", "-o", "../t.iot", "--"]).args(strace);
    let record = record.args(["-e", "trace=/^p?(read|write)(v|v2|64)?$"]);
    record.args(workload.command(&scratch, 1)).current_dir(&data).ok();

    let directory = format!("{}/", data.display());
    let mut witnessed = [0; 4];
    for thread in seen.read_dir().unwrap() {
        let text = std::fs::read_to_string(thread.unwrap().path()).unwrap();
        for line in text.lines().filter(|line| line.contains(&format!("<{directory}"))) {
            let writes = usize::from(line.split('(').next().unwrap().contains("write"));
            witnessed[writes] += 1;
            witnessed[2 + writes] += line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
        }
    }
    let stats = scratch.iotape(["stats", "--json", "t.iot"]).ok().json();
    let files = stats["files"].as_array().unwrap().iter();
    let files = files.filter(|file| file["path"].as_str().unwrap().starts_with(&directory));
    let recorded = ["reads", "writes", "bytes_read", "bytes_written"]
        .map(|key| files.clone().map(|file| file[key].as_u64().unwrap()).sum::<u64>());
    assert!(witnessed.iter().all(|&sum| sum > 0));
    assert_eq!(recorded, witnessed);
    let audit = &stats["audit"];
    assert_eq!(audit["shortfall"], false, "{audit}");
    assert!(audit["tasks"]["bytes_written"]["kernel"].as_u64().unwrap() >= witnessed[3]);
}

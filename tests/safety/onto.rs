//! A block replay writes only over what is blank, or what a replay wrote.

use crate::traces::block_writes;
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Run, Scratch, case};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

pub fn cases() -> Vec<Case> {
    vec![
        case!(an_image_is_written_until_it_holds_other_data),
        case!(a_device_is_written_until_it_holds_other_data, Root, Program("losetup")),
        case!(a_large_target_is_checked_wherever_the_replay_would_write),
    ]
}

fn replay(scratch: &Scratch, target: &str) -> Run {
    scratch.iotape(["replay", "disk.txt", "--onto", target, "--allow-writes"])
}

fn plant(scratch: &Scratch, target: &str, offset: u64) {
    let file = File::options().write(true).open(scratch.join(target)).unwrap();
    file.write_all_at(b"precious", offset).and_then(|()| file.sync_all()).unwrap();
}

fn is_written_until_it_holds_other_data(scratch: &Scratch, target: &str) {
    scratch.write("disk.txt", block_writes(&[0, 808, 2040]));
    replay(scratch, target).ok();
    replay(scratch, target).ok();
    plant(scratch, target, 3_000_000);
    let before = fs::read(scratch.join(target)).unwrap();
    assert_ne!(before[..512], [0; 512]);
    replay(scratch, target).refused("did not write, from byte 2999808");
    assert!(fs::read(scratch.join(target)).unwrap() == before);
    replay(scratch, target).arg("--destroy").ok();
}

fn an_image_is_written_until_it_holds_other_data() {
    let scratch = Scratch::new();
    scratch.write("disk.img", vec![0; 4 << 20]);
    is_written_until_it_holds_other_data(&scratch, "disk.img");
    // Data within a sector that a replay wrote counts too.
    scratch.write("disk.img", vec![0; 4 << 20]);
    replay(&scratch, "disk.img").ok();
    plant(&scratch, "disk.img", 808 * 512 + 100);
    replay(&scratch, "disk.img").refused("from byte 413696");
}

fn a_device_is_written_until_it_holds_other_data() {
    let scratch = Scratch::new();
    let device = LoopDevice::new(&scratch, "disk.img", 4);
    is_written_until_it_holds_other_data(&scratch, &device.path);
}

fn a_large_target_is_checked_wherever_the_replay_would_write() {
    let scratch = Scratch::new();
    File::create(scratch.join("disk.img")).unwrap().set_len(64 << 30).unwrap();
    let between_samples = (10 << 30) + (5 << 20);
    plant(&scratch, "disk.img", between_samples);
    scratch.write("disk.txt", block_writes(&[0, between_samples / 512]));
    replay(&scratch, "disk.img").refused(&format!("from byte {between_samples}"));
    let mut first = [1; 512];
    File::open(scratch.join("disk.img")).unwrap().read_exact_at(&mut first, 0).unwrap();
    assert_eq!(first, [0; 512]);
}

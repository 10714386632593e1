//! Large tapes with known totals, for the tests and the benchmark.

use iotape_formats::tape::Writer;
use iotape_model::{Call, Damage, Event, EventKind, Field, Header, Nanos, Pid, Sys, Text, Tid};
use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

/// Calls start this far apart.
const GAP: u64 = 10_000;
const THREADS: u64 = 4;
/// The one slow call, which is in the middle of its tape.
const SLOWEST: Nanos = Nanos(750_000_000);

/// Writes a tape in which each of `files` files is opened, then `transfers` calls of 4 KiB fall on
/// random files and offsets, every fourth a write, and then each file is closed.
pub fn write_tape(path: &Path, files: u64, transfers: u64) {
    let header = Header { cwd: Some("/srv".into()), ..Header::default() };
    let file = BufWriter::new(File::create(path).expect("a tape"));
    let mut writer = Writer::new(file, &header).expect("a header");
    let mut random = fastrand::Rng::with_seed(7);
    let mut clock = 0;
    let mut put = |tid: u64, call: Call, duration: Nanos| {
        clock += GAP.max(duration.0);
        let mut call = call;
        call.duration = Some(duration);
        let (tid, pid) = (Tid(100 + tid as u32), Some(Pid(100)));
        writer
            .write(&Event { time: Nanos(clock), tid, pid, kind: EventKind::Call(call) })
            .expect("room");
    };
    let descriptor = |file: u64| 3 + file as i64;
    for file in 0..files {
        let name = format!("/srv/data/{:03}/{:012x}.sst", file % 500, random.u64(..1 << 48));
        let open =
            Call::new(Sys::Open).with_text(Text::Path, name.into_bytes()).with(Field::Flags, 2);
        put(0, open.returning(descriptor(file)), Nanos(random.u64(2000..9000)));
    }
    for at in 0..transfers {
        let call = Call::new(if at % 4 == 3 { Sys::Pwrite64 } else { Sys::Pread64 })
            .with(Field::Fd, descriptor(random.u64(..files)))
            .with(Field::Offset, random.i64(0..1 << 18) * 4096)
            .with(Field::Count, 4096);
        let usual = Nanos(random.u64(500..1000) << random.u32(..4));
        put(
            random.u64(..THREADS),
            call.returning(4096),
            if at == transfers / 2 { SLOWEST } else { usual },
        );
    }
    for file in 0..files {
        put(0, Call::new(Sys::Close).with(Field::Fd, descriptor(file)).returning(0), Nanos(700));
    }
    writer.finish(&Damage::default()).expect("room");
}

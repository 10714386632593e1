//! Real programs that do a fixed amount of work in a data directory.

use crate::{Need, Run, Scratch};
use std::path::Path;

/// A workload's scripts. They run in the data directory, and take their size from `$SIZE`: 1 is
/// enough for a test, and 10 takes some tenths of a second.
pub struct Workload {
    /// Its name.
    pub name: &'static str,
    /// What it cannot run without.
    pub needs: &'static [Need],
    /// Makes the data that it starts from.
    pub setup: &'static str,
    /// The work.
    pub work: &'static str,
}

macro_rules! with_files {
    ($script:literal) => {
        concat!(
            "mkdir tree; for d in $(seq $((SIZE * 3))); do mkdir tree/$d; ",
            "head -c $((d % 4 * 90000 + 30000)) /dev/urandom | base64 | split -n r/40 - tree/$d/f; done; ",
            $script
        )
    };
}

macro_rules! db_bench {
    ($flags:literal) => {
        concat!(
            "exec db_bench --db=db --compression_type=none --write_buffer_size=1048576 --seed=1 ",
            "--target_file_size_base=1048576 --cache_size=262144 --num=$((SIZE * 6000)) ",
            $flags
        )
    };
}

macro_rules! postgres {
    ($script:literal) => {
        concat!(
            "PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH; export PGHOST=$SOCKETS LC_ALL=C; ",
            // The server's own report that it is ready ends the wait, where pg_ctl would poll.
            "serve() { coproc { exec postgres -D db -k $SOCKETS -h '' -c autovacuum=off ",
            "-c shared_buffers=16MB 2>&1; }; server=$COPROC_PID; exec 7<&${COPROC[0]}; ",
            "while read -r -u 7 line; [[ $line != *'ready to accept'* ]]; do [ -n \"$line\" ]; done; ",
            "\"$@\" || status=$?; kill -INT $server; wait $server; return ${status:-0}; }; ",
            $script
        )
    };
}

/// The workloads.
pub const ALL: &[Workload] = &[
    Workload {
        name: "sqlite",
        needs: &[Need::Program("sqlite3")],
        setup: "sqlite3 db 'create table t(k integer primary key, v); create index i on t(v)'
                seq $((SIZE * 30)) | sed 's/.*/insert into t values(&, hex(zeroblob(200)) || &);/' > sql",
        work: "exec sqlite3 db < sql",
    },
    Workload {
        name: "db_bench",
        needs: &[Need::Program("db_bench")],
        setup: db_bench!("--benchmarks=fillseq"),
        work: db_bench!("--use_existing_db --benchmarks=overwrite,compact,readrandom --reads=$((SIZE * 2000))"),
    },
    Workload {
        name: "git",
        needs: &[Need::Program("git")],
        setup: with_files!(
            "git init -q -b empty; git config user.name test; git config user.email test@example.org
             git config gc.auto 0; git commit -q --allow-empty -m empty; git checkout -q -b full
             git add tree; git commit -q -m full; git repack -adq; git checkout -q empty"
        ),
        work: "exec git checkout -q full",
    },
    Workload {
        name: "tar",
        needs: &[Need::Program("tar")],
        setup: with_files!("tar cf in.tar tree; rm -r tree"),
        work: "tar xf in.tar; exec tar cf out.tar tree",
    },
    Workload {
        name: "make",
        needs: &[Need::Program("make"), Need::Program("cc")],
        setup: r#"mkdir tmp; for n in $(seq $((SIZE + 2))); do
                    printf '#include <stdio.h>\nint f%s(int x) { return printf("%%d", x); }\n' $n > $n.c
                  done
                  printf 'all.a: $(patsubst %%.c,%%.o,$(wildcard *.c))\n\tar rcs $@ $^\n' > Makefile"#,
        work: "TMPDIR=$PWD/tmp exec make -s -j2",
    },
    Workload {
        name: "postgres",
        needs: &[Need::File("/usr/lib/postgresql")],
        setup: postgres!("initdb -N -D db --wal-segsize=1; serve pgbench -i -I dtgp -q postgres"),
        work: postgres!("serve pgbench -n -c 2 -t $((SIZE * 25)) --random-seed=1 postgres"),
    },
];

/// The user that workloads run as under root, since PostgreSQL refuses to.
const NOBODY: &str = "65534";

impl Workload {
    /// Makes `directory`, with the data that the work starts from.
    pub fn set_up(&self, scratch: &Scratch, directory: &Path, size: u32) {
        std::fs::create_dir_all(directory).expect("the data directory");
        std::fs::create_dir_all(scratch.join("sockets")).expect("a directory for sockets");
        if rustix::process::geteuid().is_root() {
            scratch
                .run("chown")
                .args([NOBODY.as_ref(), directory.as_os_str(), "sockets".as_ref()])
                .ok();
        }
        let words = command(self.setup, scratch, size);
        Run::new(&words[0]).args(&words[1..]).current_dir(directory).ok();
    }

    /// The command that does the work, to be run in the data directory.
    pub fn command(&self, scratch: &Scratch, size: u32) -> Vec<String> {
        command(self.work, scratch, size)
    }
}

fn command(script: &str, scratch: &Scratch, size: u32) -> Vec<String> {
    let user = ["setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"];
    let user = if rustix::process::geteuid().is_root() { &user[..] } else { &[] };
    let sockets = scratch.join("sockets");
    let script =
        format!("export HOME=/nonexistent; SIZE={size}; SOCKETS='{}'; {script}", sockets.display());
    [user, &["bash", "-ec", &script]].concat().into_iter().map(String::from).collect()
}

//! The programs of the experiment: the kit's workloads, and more.

use iotape_testkit::Need::{File, Program as Needs};
use iotape_testkit::workload::{self, Workload};

/// A program, and for a server the client that drives it. The client is never traced.
pub struct Program {
    pub workload: &'static Workload,
    pub client: Option<&'static Workload>,
}

const fn script(name: &'static str, work: &'static str) -> Workload {
    Workload { name, needs: &[], setup: "", work }
}

const FILES: &str = "mkdir tree; for d in $(seq $((SIZE * 2))); do mkdir tree/$d
    head -c $((d % 4 * 900000 + 300000)) /dev/urandom | split -n r/40 - tree/$d/f; done";

const BATCH: &[Workload] = &[
    Workload {
        name: "loader",
        needs: &[File("/usr/bin/python3")],
        setup: FILES,
        work: r#"exec /usr/bin/python3 -c '
import glob, pathlib, random, zlib
from concurrent.futures import ThreadPoolExecutor
names = sorted(glob.glob("tree/*/*"))
with ThreadPoolExecutor(2) as pool:
    for epoch in range(2):
        random.Random(epoch).shuffle(names)
        sum(pool.map(lambda name: zlib.crc32(pathlib.Path(name).read_bytes()), names))'"#,
    },
    Workload {
        name: "jvm",
        needs: &[Needs("java")],
        setup: r#"home=$(dirname "$(readlink -f "$(command -v java)")")/..
            mkdir jdk; cp -rL "$home"/{bin,conf,lib} jdk 2> /dev/null || [ -f jdk/lib/modules ]
            echo 'class Hello { public static void main(String[] words) {} }' > Hello.java"#,
        work: "exec jdk/bin/java -XX:-UsePerfData -XX:TieredStopAtLevel=1 Hello.java",
    },
    Workload {
        name: "rsync",
        needs: &[Needs("rsync")],
        setup: FILES,
        work: "rsync -a tree/ copy/; exec sync -f .",
    },
    Workload {
        name: "du",
        needs: &[],
        setup: "for d in $(seq $((SIZE * 60))); do mkdir $d; echo $d/{a..j}; done | xargs touch",
        work: "exec du -s .",
    },
    Workload {
        name: "sqlite-lookups",
        needs: &[Needs("sqlite3")],
        setup: r#"sqlite3 db "create table t(k integer primary key, v);
            insert into t select value, randomblob(900) from generate_series(1, $((SIZE * 4000)))""#,
        work: r#"exec sqlite3 db "select sum(unicode(hex(v))) from generate_series(1, $((SIZE * 150)))
            join t on k = value * 7919 % $((SIZE * 4000))""#,
    },
    Workload {
        name: "fio-thin-image",
        needs: &[Needs("fio")],
        setup: "dd if=/dev/urandom of=image bs=1M count=16 seek=16 status=none; fallocate -o 32M -l 16M image",
        work: "exec fio --name=image --filename=image --thread --rw=randrw --size=48M --fdatasync=2 \
               --invalidate=0 --number_ios=$((SIZE * 60)) --fallocate=none",
    },
];

const SERVERS: &[[Workload; 2]] = &[
    [
        Workload {
            name: "etcd",
            needs: &[Needs("etcd"), File("/usr/bin/python3")],
            setup: "",
            work: "url=http://127.0.0.1:$PORT peer=http://127.0.0.1:$PEER_PORT
                exec etcd --data-dir etcd --listen-client-urls $url --advertise-client-urls $url \
                --listen-peer-urls $peer --initial-advertise-peer-urls $peer --initial-cluster default=$peer \
                --heartbeat-interval 50 --election-timeout 250 2> /dev/null",
        },
        script(
            "etcd",
            r#"exec /usr/bin/python3 -c '
import base64, json, os, sys, time, urllib.request
def put(key):
    key, value = (base64.b64encode(text).decode() for text in (b"%d" % key, os.urandom(1024)))
    url = "http://127.0.0.1:%s/v3/kv/put" % os.environ["PORT"]
    opener.open(url, json.dumps({"key": key, "value": value}).encode()).read()
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
for key in range(int(sys.argv[1])):
    put(key)
    time.sleep(0.002)' $((PROBE ? 1 : SIZE * 30))"#,
        ),
    ],
    [
        Workload {
            name: "postgres-server",
            needs: &[File("/usr/lib/postgresql")],
            setup: r#"PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH; export LC_ALL=C
                initdb -N -D db --wal-segsize=1; pg_ctl -D db -o "-k $SOCKETS -h '' -F" -l /dev/null start
                pgbench -h $SOCKETS -i -q postgres; pg_ctl -D db stop"#,
            work: "PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH; export LC_ALL=C
                exec postgres -D db -k $SOCKETS -h '' -c autovacuum=off -c shared_buffers=4MB 2> /dev/null",
        },
        script(
            "postgres-server",
            "exec pgbench -h $SOCKETS -n -t $((PROBE ? 1 : SIZE * 25)) --random-seed=1 postgres",
        ),
    ],
    [
        Workload {
            name: "redis",
            needs: &[Needs("redis-server"), Needs("redis-benchmark")],
            setup: "",
            work: "exec redis-server --port 0 --unixsocket $SOCKETS/redis --save '' --appendonly yes --appendfsync always",
        },
        script(
            "redis",
            "redis-cli -e -s $SOCKETS/redis ping
            ((PROBE)) || exec redis-benchmark -s $SOCKETS/redis -t set -c 1 -d 1000 -n $((SIZE * 30))",
        ),
    ],
];

pub fn all() -> Vec<Program> {
    // The kit's PostgreSQL is traced with its client, and the one here without.
    let batch = workload::ALL.iter().filter(|workload| workload.name != "postgres").chain(BATCH);
    let servers =
        SERVERS.iter().map(|[server, client]| Program { workload: server, client: Some(client) });
    batch.map(|workload| Program { workload, client: None }).chain(servers).collect()
}

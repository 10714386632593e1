#!/bin/bash
# Records splits, merges, flushes and discards on a striped device and its two disks, with the real
# blktrace, ftrace, perf and iotape at once, between two copies of /proc/diskstats. It overwrites
# both disks: run it only in a guest.
set -euo pipefail
[ -n "${IOTAPE_TEST_GUEST:-}" ] || { echo "this overwrites disks; run it in a guest" >&2; exit 2; }

modprobe dm_mod
modprobe ext4
dmsetup create --noudevsync stripes --table '0 131072 striped 2 128 /dev/vda 0 /dev/nvme0n1 0'
mkfs.ext4 -q -E nodiscard,lazy_itable_init=0,lazy_journal_init=0 /dev/dm-0
echo 32 > /sys/block/vda/queue/max_sectors_kb
mkdir mounted
sync

blktrace -b 1024 /dev/dm-0 /dev/vda /dev/nvme0n1 > /dev/null &
tracer=$!
for disk in dm-0 vda nvme0n1; do
    until [ -e "/sys/kernel/debug/block/$disk/trace1" ]; do sleep 0.1; done
done
"$IOTAPE" record --device /dev/dm-0 --device /dev/vda --device /dev/nvme0n1 -o own.iot 2> said &
recorder=$!
until grep -q tracing said; do kill -0 $recorder; sleep 1; done
# blktrace does not say when it has started.
sleep 10
cp /proc/diskstats before

job() {
    set -e
    mount /dev/dm-0 mounted
    for file in 1 2 3; do dd if=/dev/zero of="mounted/$file" bs=700k count=2 conv=fsync status=none; done
    dd if=mounted/1 of=/dev/null bs=1M iflag=direct status=none
    umount mounted
    blkdiscard -f -l 8M /dev/dm-0 2> /dev/null
    blkdiscard -f -z -l 1M /dev/dm-0 2> /dev/null
}
export -f job
echo 1 > /sys/kernel/tracing/events/block/enable
perf record -q -a -B -N --no-bpf-event --synth=no -e 'block:*' -o perf.data -- bash -c job
echo 0 > /sys/kernel/tracing/events/block/enable
cat /sys/kernel/tracing/trace > ftrace.txt
perf script -i perf.data > perf.txt

cp /proc/diskstats after
kill -INT $tracer $recorder
wait $tracer
wait $recorder

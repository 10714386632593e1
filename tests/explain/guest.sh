#!/bin/sh
# guest.sh IOTAPE: plants the causes that need the machine's settings, each beside a twin, in one
# run of `profile`. It is for a throw-away guest alone, in a directory with the programs of load.c.
set -eu

# disk NAME MILLISECONDS: a device that serves one request at a time
disk() {
    mkdir "/sys/kernel/config/nullb/$1"
    for setting in size=64 memory_backed=1 irqmode=2 hw_queue_depth=1 "completion_nsec=${2}000000" power=1; do
        echo "${setting#*=}" > "/sys/kernel/config/nullb/$1/${setting%=*}"
    done
    # Older kernels go by the number alone.
    [ -e "/dev/$1" ] || mv "/dev/nullb$(cat "/sys/kernel/config/nullb/$1/index")" "/dev/$1"
}

# within CGROUP COMMAND...
within() {
    cgroup=$1
    shift
    # shellcheck disable=SC2016
    sh -c 'echo $$ > "/sys/fs/cgroup/$0/cgroup.procs"; exec "$@"' "$cgroup" "$@"
}

if [ "$1" = recorded ]; then
    ./app direct-read /dev/queue-twin 4096 2
    echo 1 > /run/go
    read -r _ < /run/ready
    ./app direct-read /dev/queue-planted 4096 3
    echo 1 > /run/stop

    ./app direct-read /dev/limit-twin 65536 2
    ./app direct-read /dev/limit-planted 4096 1
    within limited ./app direct-read /dev/limit-planted 65536 2

    ./app write /dev/shm/reclaim-twin 1048576 1
    within small ./app write /dev/shm/reclaim-planted 6291456 1

    ./app write /dev/dirty-twin 65536 1
    echo 524288 > /proc/sys/vm/dirty_bytes
    ./app write /dev/dirty-planted 8388608 1
    exit
fi

modprobe null_blk nr_devices=0
disk queue-planted 30
disk queue-twin 500
disk limit-planted 1
disk limit-twin 1
disk dirty-planted 100
disk dirty-twin 100
disk swap 80
mkswap /dev/swap > /dev/null
swapon /dev/swap

echo +io +memory > /sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/limited /sys/fs/cgroup/small /sys/fs/cgroup/nightly.service
echo "$(stat -c %Hr:%Lr /dev/limit-planted) rbps=65536" > /sys/fs/cgroup/limited/io.max
echo 10M > /sys/fs/cgroup/small/memory.max

mkfifo /run/go /run/ready /run/stop
# shellcheck disable=SC2016
within nightly.service sh -c 'read -r _ < /run/go
    ./backup direct-read /dev/queue-planted 4096 0 24 > /run/ready &
    read -r _ < /run/stop
    kill $!' &
"$1" profile -o t -- sh "$0" recorded > profile.txt

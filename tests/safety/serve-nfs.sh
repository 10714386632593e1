#!/bin/sh
# usage: serve-nfs.sh DIR
# Only for a throw-away guest. Serves a 16 MiB tmpfs at DIR/export by NFS 4.2 on loopback, without
# nfs-utils, and mounts it as two clients at DIR/a and DIR/b.
set -e
modprobe -a nfsd nfsv4
busybox ip link set lo up
mkdir -p "$1/export" "$1/a" "$1/b"
mount -t tmpfs -o size=16M export "$1/export"

server=/proc/fs/nfsd
mount -t nfsd nfsd $server
echo '-3 +4' > $server/versions
echo 10 > $server/nfsv4gracetime
echo 'tcp 2049' > $server/portlist
echo 2 > $server/threads

# Fill the kernel's caches with the answers that mountd would give.
caches=/proc/net/rpc
for_ever=2147483647
echo "nfsd 127.0.0.1 $for_ever me" > $caches/auth.unix.ip/channel
echo "me $1/export $for_ever $((0x2402)) 65534 65534 0" > $caches/nfsd.export/channel
printf '%s\n' "me 1 \\x00000000 $for_ever $1/export" > $caches/nfsd.fh/channel

for client in a b; do
    busybox mount -t nfs4 -o vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1,nosharecache \
        127.0.0.1:/ "$1/$client"
done

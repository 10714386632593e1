"""Stores a checksum beside each file of ./tree, with a pool of threads or of processes."""

import concurrent.futures
import glob
import os
import sys
import zlib


def store(path: str) -> None:
    with open(path, "rb") as source:
        checksum = zlib.crc32(source.read())
    with open(path + ".sum", "w") as out:
        out.write(f"{checksum}\n")
        out.flush()
        os.fsync(out.fileno())


pools = {
    "threads": concurrent.futures.ThreadPoolExecutor,
    "processes": concurrent.futures.ProcessPoolExecutor,
}
with pools[sys.argv[1]](8) as pool:
    list(pool.map(store, sorted(glob.glob("tree/*/*"))))

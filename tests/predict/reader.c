// Reads a file whose pages it has first dropped from the cache, and prints the share of the bytes
// read that came from the disk.
//
// usage: reader scan|skewed FILE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { PAGE = 4096, SCANS = 3, READS = 16000 };
static char buffer[16 * PAGE];

static long fetched(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_inblock * 512;
}

int main(int argc, char **argv) {
    int fd = argc == 3 ? open(argv[2], O_RDONLY) : -1;
    if (fd < 0) return 2;
    long size = lseek(fd, 0, SEEK_END), bytes = 0;
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    long before = fetched();
    if (!strcmp(argv[1], "scan")) {
        for (long at = 0; at < SCANS * size; at += sizeof buffer)
            bytes += pread(fd, buffer, sizeof buffer, at % size);
    } else {
        posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
        uint64_t state = 1;
        for (int i = 0; i < READS; i++) {
            state = state * 6364136223846793005 + 1442695040888963407;
            // Half of the reads go to an eighth of the pages, which are spread over the file.
            double uniform = (state >> 11) / 0x1p53;
            long rank = uniform * uniform * uniform * (size / PAGE);
            bytes += pread(fd, buffer, PAGE, rank * 7919 % (size / PAGE) * PAGE);
        }
    }
    printf("%f\n", (double)(fetched() - before) / bytes);
    return 0;
}

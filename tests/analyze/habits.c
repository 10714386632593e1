// habits HABIT bad|good: a program with one costly habit, and its near twin without it.
// It works on the file `data`, which holds 16 MiB.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BLOCK = 4096, BLOCKS = 4096, THREADS = 8 };

static _Alignas(BLOCK) char buffer[1 << 16];
static int bad;

static long must(long result) {
    if (result < 0) {
        perror("habits");
        exit(1);
    }
    return result;
}

static int data(int flags) { return must(open("data", flags)); }

static void small_reads(void) {
    int fd = data(O_RDONLY), size = bad ? 64 : 65536;
    for (int done = 0; done < 1 << 18; done += size) must(read(fd, buffer, size));
}

static void small_writes(void) {
    int fd = data(O_WRONLY), size = bad ? 64 : 65536;
    for (int done = 0; done < 1 << 18; done += size) must(write(fd, buffer, size));
}

static void sync_every_write(void) {
    int fd = data(O_WRONLY);
    for (int at = 1; at <= 200; at++) {
        must(write(fd, buffer, BLOCK));
        if (bad || at % 100 == 0) must(fdatasync(fd));
    }
}

static void random_access(void) {
    int fd = data(O_RDONLY);
    for (long at = 0; at < BLOCKS; at++)
        must(pread(fd, buffer, BLOCK, (bad ? at * 1237 % BLOCKS : at) * BLOCK));
}

static void repeated_reads(void) {
    int fd = data(O_RDONLY);
    for (long at = 0; at < BLOCKS; at++) must(pread(fd, buffer, BLOCK, (bad ? at % 64 : at) * BLOCK));
}

// Whether the kernel refuses these or serves them depends on the file system.
static void misaligned_direct_io(void) {
    int fd = data(O_RDONLY | O_DIRECT);
    for (long at = 0; at < 1000; at++)
        if (pread(fd, buffer, BLOCK, at * BLOCK + (bad ? 100 : 0)) < 0 && !bad) must(-1);
}

static void repeated_opens(void) {
    int fd = data(O_RDONLY);
    for (long at = 0; at < 2000; at++) {
        must(pread(fd, buffer, BLOCK, at * BLOCK));
        if (bad) {
            must(close(fd));
            fd = data(O_RDONLY);
        }
    }
}

static void failed_lookups(void) {
    struct stat facts;
    for (int at = 0; at < 20000; at++) {
        snprintf(buffer, sizeof buffer, "plugin-%d", at % 50);
        stat(bad ? buffer : "data", &facts);
    }
}

static void *read_a_share(void *share) {
    int fd = data(O_RDONLY | O_DIRECT);
    for (long at = (long)share; at < 800; at += THREADS)
        must(pread(fd, buffer + (long)share * BLOCK, BLOCK, at * BLOCK));
    return NULL;
}

static void queue_depth_one(void) {
    pthread_t threads[THREADS];
    for (long at = 0; at < THREADS; at++) {
        pthread_create(&threads[at], NULL, read_a_share, (void *)at);
        if (bad) pthread_join(threads[at], NULL);
    }
    for (int at = 0; at < THREADS && !bad; at++) pthread_join(threads[at], NULL);
}

static void lock_waits(void) {
    int fd = data(O_RDONLY), kind = bad ? LOCK_EX : LOCK_SH;
    must(flock(fd, kind));
    if (must(fork()) == 0) {
        must(flock(data(O_RDONLY), kind));
        _exit(0);
    }
    usleep(600000);
    must(flock(fd, LOCK_UN));
    wait(NULL);
}

int main(int count, char **words) {
#define HABIT(name) if (count == 3 && !strcmp(words[1], #name)) return name(), 0
    bad = count == 3 && !strcmp(words[2], "bad");
    HABIT(small_reads);
    HABIT(small_writes);
    HABIT(sync_every_write);
    HABIT(random_access);
    HABIT(repeated_reads);
    HABIT(misaligned_direct_io);
    HABIT(repeated_opens);
    HABIT(failed_lookups);
    HABIT(queue_depth_one);
    HABIT(lock_waits);
    return 2;
}

// The load of the replay benchmarks, and their limits.
//   replay_load read FILE THREADS COUNT    cached 4 KiB reads, COUNT in all
//   replay_load tick FILE COUNT            a read each millisecond; prints median and p99 lateness in µs
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { BLOCK = 4096, BLOCKS = 4096, MOST_THREADS = 2 };

static const char *path;
static long count;

static void read_block(int fd, long turn) {
    _Alignas(BLOCK) char buffer[BLOCK];
    if (pread(fd, buffer, BLOCK, turn * 1237 % BLOCKS * BLOCK) != BLOCK)
        exit(1);
}

static void *reader(void *first) {
    int fd = open(path, O_RDONLY);
    for (long turn = 0; turn < count; turn++)
        read_block(fd, turn + (long)first);
    return NULL;
}

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static int by_value(const void *a, const void *b) {
    return (*(const long *)a > *(const long *)b) - (*(const long *)a < *(const long *)b);
}

static void tick(void) {
    int fd = open(path, O_RDONLY);
    long *late = calloc(count, sizeof *late), due = now();
    prctl(PR_SET_TIMERSLACK, 1);
    for (long turn = 0; turn < count; turn++) {
        due += 1000000;
        long wake = due - 200000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
                        &(struct timespec){wake / 1000000000, wake % 1000000000}, NULL);
        while ((late[turn] = now() - due) < 0) {
        }
        read_block(fd, turn);
    }
    qsort(late, count, sizeof *late, by_value);
    printf("%f %f\n", late[count / 2] / 1e3, late[count * 99 / 100] / 1e3);
}

int main(int argc, char **argv) {
    path = argv[2];
    count = atol(argv[argc - 1]);
    if (strcmp(argv[1], "tick") == 0) {
        tick();
        return 0;
    }
    pthread_t other;
    int threads = atoi(argv[3]);
    count /= threads;
    if (threads == MOST_THREADS)
        pthread_create(&other, NULL, reader, (void *)(long)(BLOCKS / 2));
    reader(NULL);
    if (threads == MOST_THREADS)
        pthread_join(other, NULL);
}

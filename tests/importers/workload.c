// Moves known numbers of bytes from a thread, a child and the main thread, and talks on stderr.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static char data[1000] = "a\", 9) = 3 <0.1>\n <unfinished ...>";
static int shared;

static void check(long result) {
    if (result < 0)
        exit(1);
}

static void *thread(void *unused) {
    for (int i = 0; i < 50; i++) {
        check(pwrite(shared, data, 100, i * 100));
        fprintf(stderr, "%d done, f(x) = \"%d%s", i, i, i % 3 ? "\n" : "...");
    }
    return unused;
}

int main(void) {
    pthread_t other;
    check(shared = open("a \"b\" <c>, é", O_RDWR | O_CREAT | O_TRUNC, 0644));
    check(write(shared, data, 1000));
    check(-pthread_create(&other, NULL, thread, NULL));
    for (int i = 0; i < 50; i++)
        check(pread(shared, data + 500, 10, i));
    check(-pthread_join(other, NULL));
    int log = open("log", O_WRONLY | O_CREAT | O_TRUNC, 0644);
    if (fork() == 0) {
        struct iovec parts[] = {{data, 30}, {data, 40}};
        check(writev(log, parts, 2));
        return 0;
    }
    check(wait(NULL));
    check(write(log, data, 7));
    return 0;
}

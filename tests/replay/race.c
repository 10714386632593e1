// Four processes make and remove the same names as fast as they can, and ignore every error.
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROUNDS 500

static void put(const char *path, int flags, int bytes) {
    int fd = open(path, O_WRONLY | O_CREAT | flags, 0644);
    if (fd >= 0 && (write(fd, "xxxx", bytes) != bytes || close(fd))) _exit(1);
}

static void work(int worker, int round) {
    char directory[32], file[64], job[32];
    // A cache whose directories come and go.
    sprintf(directory, "cache%d", round % 3);
    sprintf(file, "%s/%d", directory, worker);
    mkdir(directory, 0755);
    put(file, O_TRUNC, 1);
    unlink(file);
    rmdir(directory);
    // A lock file that becomes the new version.
    put("lock", O_EXCL, worker + 1);
    rename("lock", "current");
    // A queue of jobs, each claimed by one worker.
    sprintf(job, "job%d", round);
    sprintf(file, "claimed%d", worker);
    if (rename(job, file) == 0) unlink(file);
}

int main(void) {
    char job[32];
    int status, failed = 0;
    for (int round = 0; round < ROUNDS; round++) sprintf(job, "job%d", round), put(job, O_EXCL, 4);
    for (int worker = 0; worker < 4; worker++) {
        if (fork()) continue;
        for (int round = 0; round < ROUNDS; round++) work(worker, round);
        _exit(0);
    }
    while (wait(&status) > 0) failed |= status;
    return failed != 0;
}

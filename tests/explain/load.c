// load ACTION PATH BYTES TIMES [THREADS]: does one thing to a file, again and again.
//
// With TIMES 0 it is a neighbour: it goes on without a pause until it is killed, and prints a line
// after its first turn. Otherwise it pauses before each turn.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *action, *path;
static long bytes, times;

static int is(const char *name) { return !strcmp(action, name); }

static void check(long result)
{
	if (result < 0)
		err(1, "%s %s", action, path);
}

static void act(int fd, char *buffer, long turn)
{
	char name[4096];
	if (is("read") || is("direct-read")) {
		check(pread(fd, buffer, bytes, 0));
	} else if (is("cold-read")) {
		posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
		check(pread(fd, buffer, bytes, 0));
	} else if (is("write") || is("direct-write")) {
		check(pwrite(fd, buffer, bytes, 0));
	} else if (is("direct-append")) {
		// A write that extends the file holds the inode's lock until the device is done.
		check(pwrite(fd, buffer, bytes, lseek(fd, 0, SEEK_END)));
	} else if (is("sync")) {
		check(pwrite(fd, buffer, bytes, 0));
		check(fdatasync(fd));
	} else if (is("write-behind")) {
		check(pwrite(fd, buffer, bytes, 0));
		check(syncfs(fd));
	} else if (is("write-once")) {
		if (turn)
			pause();
		check(pwrite(fd, buffer, bytes, 0));
	} else if (is("commit")) {
		check(fchmod(fd, turn % 2 ? 0600 : 0640));
		check(fsync(fd));
	} else if (is("create")) {
		for (long i = 0; i < bytes; i++) {
			snprintf(name, sizeof name, "%s.%ld.%ld", path, turn, i);
			check(mkdir(name, 0700));
		}
		check(syncfs(fd));
	} else {
		errx(2, "no such action: %s", action);
	}
}

static void *work(void *is_first)
{
	int flags = (strstr(action, "read") ? O_RDONLY : O_RDWR | O_CREAT) | (strstr(action, "direct") ? O_DIRECT : 0);
	int fd = open(path, flags, 0600);
	check(fd);
	char *buffer = aligned_alloc(4096, (bytes + 4096) & ~4095L);
	memset(buffer, 1, bytes);
	for (long turn = 0; !times || turn < times; turn++) {
		if (times)
			usleep(20000);
		act(fd, buffer, turn);
		if (!times && !turn && is_first)
			dprintf(1, "ready\n");
	}
	return 0;
}

int main(int argc, char **argv)
{
	if (argc < 5)
		errx(2, "usage: load ACTION PATH BYTES TIMES [THREADS]");
	action = argv[1], path = argv[2], bytes = atol(argv[3]), times = atol(argv[4]);
	pthread_t thread;
	for (int i = 1; argc > 5 && i < atoi(argv[5]); i++)
		pthread_create(&thread, 0, work, 0);
	work(&thread);
}

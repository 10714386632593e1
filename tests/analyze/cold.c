// Ways to use a file that is not in the page cache. Usage: cold MODE FILE [OTHER_FILE]
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE 4096

static _Alignas(PAGE) char buffer[1 << 16];

static void reap_late(int fd)
{
	aio_context_t context = 0;
	struct iocb request = { .aio_fildes = fd, .aio_buf = (long)buffer, .aio_nbytes = PAGE };
	struct iocb *requests[] = { &request };
	struct io_event event;
	assert(syscall(SYS_io_setup, 1, &context) == 0);
	assert(syscall(SYS_io_submit, context, 1, requests) == 1);
	// The data's arrival shows that the request is done, without a call.
	while (!*(volatile char *)buffer)
		usleep(1000);
	usleep(400000);
	assert(syscall(SYS_io_getevents, context, 1, 1, &event, NULL) == 1 && event.res == PAGE);
}

static void touch(int fd, long size, int advice, long count, long stride)
{
	volatile char *map = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
	assert(map != MAP_FAILED && madvise((void *)map, size, advice) == 0);
	for (long at = 0; at < count; at++)
		assert(map[at * stride % size]);
}

static void serve(int fd, long size)
{
	int ends[2], on = 1;
	assert(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && ioctl(ends[0], FIONBIO, &on) == 0);
	for (long at = 0; at < 50; at++) {
		off_t offset = at * 1237 * PAGE % size;
		assert(sendfile(ends[0], fd, &offset, PAGE) == PAGE);
		assert(read(ends[1], buffer, PAGE) == PAGE);
	}
}

// Small synced records beside bulk data.
static void log_records(int fd, int bulk)
{
	for (int record = 0; record < 60; record++) {
		assert(write(fd, buffer, 100) == 100 && fdatasync(fd) == 0);
		assert(write(bulk, buffer, sizeof buffer) == sizeof buffer);
	}
	assert(fsync(bulk) == 0);
}

int main(int count, char **words)
{
	assert(count >= 3);
	const char *mode = words[1];
	int fd = open(words[2], O_RDWR | O_CREAT | (strcmp(mode, "direct-aio") ? 0 : O_DIRECT), 0600);
	long size = lseek(fd, 0, SEEK_END);
	assert(size >= 0 && posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0);
	if (!strcmp(mode, "aio") || !strcmp(mode, "direct-aio"))
		reap_late(fd);
	else if (!strcmp(mode, "jump"))
		touch(fd, size, MADV_NORMAL, 200, 1237 * PAGE);
	else if (!strcmp(mode, "jump-advised"))
		touch(fd, size, MADV_RANDOM, 200, 1237 * PAGE);
	else if (!strcmp(mode, "scan"))
		touch(fd, size, MADV_NORMAL, size / PAGE, PAGE);
	else if (!strcmp(mode, "serve"))
		serve(fd, size);
	else if (!strcmp(mode, "log"))
		log_records(fd, open(words[3], O_WRONLY | O_CREAT, 0600));
	else if (!strcmp(mode, "reread"))
		for (int time = 0; time < 100; time++)
			assert(pread(fd, buffer, 100, 0) == 100);
	else
		abort();
}

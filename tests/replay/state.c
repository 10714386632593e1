// Loads whose I/O depends on what is cached, what is allocated and who is asleep.
// usage: state LOAD FILE. It opens FILE, prints a line, and starts once its standard input ends.
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE 4096
#define ACCESSES 300

static int file;
static long pages;
static char buffer[16 * PAGE];

// Each page at most once, and no two neighbours in a row.
static long scattered(long n) { return n * 1237 % pages * PAGE; }

// Another process takes the file out of the cache, as a lack of memory would.
static void lose_pages(void)
{
	char answer;
	assert(write(1, "evict\n", 6) == 6 && read(3, &answer, 1) == 1);
}

static void *map_code(void)
{
	void *code = mmap(0, pages * PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
	assert(code != MAP_FAILED);
	return code;
}

static void *sleep_then_write(void *place)
{
	usleep(1500000);
	assert(pwrite(file, "x", 1, (long)place) == 1);
	return 0;
}

int main(int count, char **words)
{
	const char *load = words[1];
	pthread_t threads[4];
	file = open(words[2], O_RDWR);
	assert(file >= 0);
	pages = lseek(file, 0, SEEK_END) / PAGE;
	for (long n = 0; n < 4 && !strcmp(load, "idle-threads"); n++)
		pthread_create(&threads[n], 0, sleep_then_write, (void *)(n * PAGE));
	volatile char *code = 0;
	if (!strcmp(load, "old-code"))
		code = map_code();
	assert(write(1, "ready\n", 6) == 6 && read(0, buffer, 1) == 0);

	if (!strcmp(load, "idle-threads")) {
		for (int n = 0; n < 4; n++)
			pthread_join(threads[n], 0);
	} else if (!strcmp(load, "small-writes")) {
		for (long n = 0; n < ACCESSES; n++)
			assert(pwrite(file, buffer, 12, scattered(n) + 100) == 12);
	} else if (!strcmp(load, "prefetch")) {
		for (long n = 0; n < ACCESSES; n++) {
			posix_fadvise(file, scattered(n), PAGE, POSIX_FADV_WILLNEED);
			assert(pread(file, buffer, PAGE, scattered(n)) == PAGE);
		}
	} else if (!strcmp(load, "random-reads")) {
		for (long n = 0; n < ACCESSES; n++)
			assert(pread(file, buffer, PAGE, scattered(n)) == PAGE);
	} else if (!strcmp(load, "rescans")) {
		for (int pass = 0; pass < 3; pass++) {
			lose_pages();
			lseek(file, 0, SEEK_SET);
			while (read(file, buffer, sizeof buffer) > 0)
				;
		}
	} else if (!strcmp(load, "rereads")) {
		for (long n = 0; n < 3 * ACCESSES; n++) {
			if (n % ACCESSES == 0)
				lose_pages();
			assert(pread(file, buffer, PAGE, scattered(n % ACCESSES)) == PAGE);
		}
	} else if (!strcmp(load, "async-rereads")) {
		aio_context_t context = 0;
		assert(syscall(SYS_io_setup, 4, &context) == 0);
		for (long n = 0; n < 3 * ACCESSES; n += 2) {
			struct iocb reads[2], *batch[2] = { reads, reads + 1 };
			struct io_event done[2];
			if (n % ACCESSES == 0)
				lose_pages();
			for (int at = 0; at < 2; at++)
				reads[at] = (struct iocb){ .aio_fildes = file, .aio_buf = (long)buffer, .aio_nbytes = PAGE, .aio_offset = scattered(n % ACCESSES + at) };
			assert(syscall(SYS_io_submit, context, 2, batch) == 2);
			assert(syscall(SYS_io_getevents, context, 2, 2, done, 0) == 2);
		}
	} else if (!strcmp(load, "refaults")) {
		volatile char *map = mmap(0, pages * PAGE, PROT_READ, MAP_SHARED, file, 0);
		madvise((void *)map, pages * PAGE, MADV_RANDOM);
		for (int pass = 0; pass < 3; pass++) {
			for (long n = 0; n < ACCESSES; n++)
				(void)map[scattered(n)];
			madvise((void *)map, pages * PAGE, MADV_DONTNEED);
			lose_pages();
		}
	} else if (!strcmp(load, "old-code") || !strcmp(load, "new-code")) {
		code = code ?: map_code();
		// Short runs: in data, but not in code, each starts the readahead of pages that none uses.
		for (long run = 0; run < pages; run += 128)
			for (long n = 0; n < 32; n++)
				(void)code[(run + n) * PAGE];
	} else if (!strcmp(load, "warm-up")) {
		lseek(file, 0, SEEK_SET);
		while (read(file, buffer, sizeof buffer) > 0)
			;
		for (long n = 0; n < 50; n++)
			assert(pwrite(file, buffer, PAGE, n * PAGE) == PAGE);
		fdatasync(file);
		for (long n = 0; n < 64; n++)
			assert(pwrite(file, buffer, sizeof buffer, (4 << 20) + n * sizeof buffer) == sizeof buffer);
		// The test finds its window by this call.
		syscall(SYS_umask, 0);
		for (long n = 0; n < ACCESSES; n++)
			assert(pread(file, buffer, PAGE, scattered(n)) == PAGE);
		for (long n = 0; n < 100; n++)
			assert(pwrite(file, buffer, PAGE, n * PAGE) == PAGE && !fdatasync(file));
	} else {
		abort();
	}
}

// Small io_uring programs for the replay's tests; the first argument picks one. The file `old` has
// ten bytes.
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <liburing.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

static struct io_uring ring;
static struct io_uring_sqe *entry;
static char data[8192];

#define ADD(how, operation, ...) (entry = io_uring_get_sqe(&ring), io_uring_prep_##operation(entry, ##__VA_ARGS__), entry->flags |= (how))

static void run(int count)
{
	struct io_uring_cqe *result;
	assert(io_uring_submit_and_wait(&ring, count) == count);
	while (count--) {
		assert(io_uring_wait_cqe(&ring, &result) == 0);
		assert(result->res >= 0 || result->res == -ECANCELED);
		io_uring_cqe_seen(&ring, result);
	}
}

static void publish(void)
{
	assert(io_uring_register_files_sparse(&ring, 2) == 0);
	ADD(IOSQE_IO_LINK, openat_direct, AT_FDCWD, "draft", O_CREAT | O_WRONLY, 0600, 1);
	ADD(IOSQE_IO_LINK | IOSQE_FIXED_FILE, write, 1, data, 100, 0);
	ADD(IOSQE_IO_LINK | IOSQE_FIXED_FILE, fsync, 1, 0);
	ADD(IOSQE_IO_LINK, close_direct, 1);
	ADD(0, renameat, AT_FDCWD, "draft", AT_FDCWD, "final", 0);
	run(5);
}

static void apart(void)
{
	int fd = open("old", O_RDWR);
	ADD(IOSQE_IO_LINK, read, fd, data, 100, 0);
	ADD(0, nop);
	ADD(0, read, fd, data, 5, 0);
	run(3);
	ADD(IOSQE_IO_LINK, fallocate, fd, 0, 0, 8192);
	ADD(0, read, fd, data, 4096, 4096);
	run(2);
}

static void *read_back(void *fd)
{
	assert(pread((long)fd, data, 200, 0) == 110 && close((long)fd) == 0);
	return 0;
}

// The write is reaped without a call that waits, so the replay first needs it in the other thread.
static void shared(void)
{
	pthread_t thread;
	long fd = open("old", O_RDWR);
	ADD(0, write, fd, data, 100, 10);
	assert(io_uring_submit(&ring) == 1);
	while (!io_uring_cq_ready(&ring))
		io_uring_get_events(&ring);
	pthread_create(&thread, 0, read_back, (void *)fd);
	pthread_join(thread, 0);
}

// The ring chooses buffers of 3 bytes, whether the request gives no length or a larger one.
static void chosen(void)
{
	int fd = open("old", O_RDONLY);
	ADD(0, provide_buffers, data, 3, 2, 0, 0);
	run(1);
	ADD(IOSQE_BUFFER_SELECT, read, fd, 0, 0, 0);
	ADD(IOSQE_BUFFER_SELECT, read, fd, 0, 100, 3);
	run(2);
}

int main(int count, char **words)
{
	assert(count == 2 && io_uring_queue_init(8, &ring, IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN) == 0);
#define MODE(function) if (!strcmp(words[1], #function)) return function(), 0;
	MODE(publish) MODE(apart) MODE(shared) MODE(chosen)
	return 2;
}

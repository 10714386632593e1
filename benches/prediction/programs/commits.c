// Eight threads that write to the file argv[2] and sync it, in one of three ways (argv[1]):
//
//   group   whoever finds the log idle writes and syncs for all who are waiting
//   serial  each writes and syncs under a mutex
//   pool    each takes the next block from a queue that is full from the start
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#ifndef COMMITS
#define COMMITS 100
#endif
#ifndef PAUSE_US
#define PAUSE_US 200
#endif

enum { THREADS = 8, RECORD = 100, BLOCK = 4096 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t synced = PTHREAD_COND_INITIALIZER;
static const char bytes[BLOCK];
static long requested, durable, blocks = THREADS * COMMITS;
static bool is_syncing;
static int fd;

static void append(long records)
{
	if (write(fd, bytes, RECORD * records) < 0 || fdatasync(fd))
		_exit(1);
}

static void commit_in_group(void)
{
	for (long own = ++requested; durable < own;) {
		if (is_syncing) {
			pthread_cond_wait(&synced, &mutex);
			continue;
		}
		long last = requested, records = requested - durable;
		is_syncing = true;
		pthread_mutex_unlock(&mutex);
		append(records);
		pthread_mutex_lock(&mutex);
		is_syncing = false;
		durable = last;
		pthread_cond_broadcast(&synced);
	}
}

static void *run(void *mode)
{
	if (!strcmp(mode, "pool")) {
		for (long block; (block = __atomic_sub_fetch(&blocks, 1, __ATOMIC_RELAXED)) >= 0;)
			if (pwrite(fd, bytes, BLOCK, block * BLOCK) < 0 || fdatasync(fd))
				_exit(1);
		return NULL;
	}
	for (int i = 0; i < COMMITS; i++) {
		usleep(PAUSE_US);
		pthread_mutex_lock(&mutex);
		if (!strcmp(mode, "group"))
			commit_in_group();
		else
			append(1);
		pthread_mutex_unlock(&mutex);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[THREADS];
	if (argc != 3 || (fd = open(argv[2], O_CREAT | O_WRONLY | O_TRUNC, 0600)) < 0)
		return 2;
	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, run, argv[1]);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

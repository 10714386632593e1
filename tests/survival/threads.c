// 5,000 threads, all alive at once, that each write their own 10 bytes of one file.
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

enum { THREADS = 5000 };

static int file;
static pthread_barrier_t all;

static void *work(void *number)
{
	pthread_barrier_wait(&all);
	assert(pwrite(file, "0123456789", 10, (long)number * 10) == 10);
	pthread_barrier_wait(&all);
	return NULL;
}

int main(void)
{
	static pthread_t threads[THREADS];
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 128 << 10);
	pthread_barrier_init(&all, NULL, THREADS);
	file = creat("log", 0600);
	for (long i = 0; i < THREADS; i++)
		assert(pthread_create(&threads[i], &small, work, (void *)i) == 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	return 0;
}

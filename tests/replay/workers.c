// Threads that share work in the working directory, in the way that argv[1] names:
//
//   pool    each job makes a file, reads it back, renames it, and appends to a log that is read too
//   server  each thread answers the requests on one connection to ./socket, after a sync under a mutex
//   client  sends that server a request on each of its connections every 20 ms, for ever
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { THREADS = 4, JOBS = 120 };

static const struct sockaddr_un address = { AF_UNIX, "socket" };
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t started;
static int next_job, log_fd, listener;

static void check(int is_fine)
{
	if (!is_fine)
		_exit(1);
}

static void *work(void *unused)
{
	char name[32], final[32], bytes[4096] = {};
	pthread_barrier_wait(&started);
	for (int job; (job = __atomic_fetch_add(&next_job, 1, __ATOMIC_RELAXED)) < JOBS;) {
		sprintf(name, "%d.tmp", job);
		sprintf(final, "result-%d", job % 50);
		int fd = open(name, O_CREAT | O_EXCL | O_RDWR, 0600), size = 100 + 30 * job;
		check(write(fd, bytes, size) == size && !fsync(fd) && pread(fd, bytes, sizeof bytes, 0) == size);
		check(!close(fd) && !rename(name, final));
		pthread_mutex_lock(&mutex);
		check(write(log_fd, bytes, 1 + job) > 0 && (job % 30 || pread(log_fd, bytes, sizeof bytes, 15 * job) >= 0));
		pthread_mutex_unlock(&mutex);
	}
	return NULL;
}

static void *serve(void *unused)
{
	char byte;
	for (int fd = accept(listener, NULL, NULL); read(fd, &byte, 1) == 1;) {
		pthread_mutex_lock(&mutex);
		check(write(log_fd, &byte, 1) == 1 && !fdatasync(log_fd));
		pthread_mutex_unlock(&mutex);
		check(write(fd, &byte, 1) == 1);
	}
	return NULL;
}

static void *ask(void *unused)
{
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	while (connect(fd, (const void *)&address, sizeof address))
		usleep(1000);
	for (char byte = 0; write(fd, &byte, 1) == 1 && read(fd, &byte, 1) == 1;)
		usleep(20000);
	return NULL;
}

int main(int argc, char **argv)
{
	check(argc == 2);
	void *(*run)(void *) = !strcmp(argv[1], "pool") ? work : !strcmp(argv[1], "server") ? serve : ask;
	if (run != ask)
		log_fd = open("log", O_CREAT | O_RDWR | O_TRUNC, 0600);
	if (run == serve) {
		listener = socket(AF_UNIX, SOCK_STREAM, 0);
		check(!bind(listener, (const void *)&address, sizeof address) && !listen(listener, THREADS));
	}
	pthread_t threads[THREADS];
	pthread_barrier_init(&started, NULL, THREADS);
	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, run, NULL);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

// Threads that share one CPU and preempt each other in the middle of their calls.
//
// `crowded_cpu reads N`: thread T (from 1) reads T bytes of `file`, N times.
// `crowded_cpu lookups N`: each thread looks up `file`, N times.
// `crowded_cpu children N`: each thread starts N children, which read as it would, once.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 6 };

static const char *mode;
static int file, rounds;

static void read_bytes(long count)
{
	char bytes[THREADS];
	if (pread(file, bytes, count, 0) != count)
		abort();
}

static void *work(void *number)
{
	for (int round = 0; round < rounds; round++) {
		if (!strcmp(mode, "reads")) {
			read_bytes((long)number);
		} else if (!strcmp(mode, "lookups")) {
			access("file", F_OK);
		} else {
			pid_t child = fork();
			if (child == 0)
				read_bytes((long)number), _exit(0);
			waitpid(child, 0, 0);
		}
		// A thread that wakes takes the CPU from whichever has it.
		if ((long)number <= 2 && round % 8 == 0)
			usleep(100);
	}
	return 0;
}

int main(int count, char **words)
{
	cpu_set_t one;
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	sched_setaffinity(0, sizeof one, &one);
	mode = words[1];
	rounds = atoi(words[2]);
	file = open("file", O_RDONLY);
	pthread_t threads[THREADS];
	for (long i = 0; i < THREADS; i++)
		pthread_create(&threads[i], 0, work, (void *)(i + 1));
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], 0);
}

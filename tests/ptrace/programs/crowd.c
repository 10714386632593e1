// Threads that fork and write at once: 8 threads, each with 25 children that write 3 bytes to
// one file. Then the process exits while other threads are in the middle of making more.
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static int file;

static void *breed(void *endless)
{
	for (int round = 0; endless || round < 25; round++) {
		pid_t child = round % 2 ? vfork() : fork();
		if (child == 0)
			_exit(!endless && write(file, "abc", 3) != 3);
		assert(waitpid(child, NULL, 0) == child);
	}
	return NULL;
}

int main(void)
{
	file = open("log", O_WRONLY | O_CREAT | O_APPEND, 0600);
	pthread_t threads[8], endless;
	for (int i = 0; i < 4; i++)
		pthread_create(&endless, NULL, breed, &file);
	for (int i = 0; i < 8; i++)
		pthread_create(&threads[i], NULL, breed, NULL);
	for (int i = 0; i < 8; i++)
		pthread_join(threads[i], NULL);
	return 0;
}

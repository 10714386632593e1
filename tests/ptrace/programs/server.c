// A program to attach to. It has a file open, and a thread that waits in epoll_wait and appends
// ten bytes to the file for each byte on standard input. It fails if a wait is ever interrupted.
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

static int file;

static void *serve(void *unused)
{
	int poller = epoll_create1(0);
	struct epoll_event event = {.events = EPOLLIN};
	assert(epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event) == 0);
	for (char order = '.';;) {
		assert(write(1, &order, 1) == 1);
		assert(epoll_wait(poller, &event, 1, -1) == 1);
		if (read(0, &order, 1) != 1)
			return NULL;
		if (order == 'f' && fork() == 0)
			_exit(write(file, "from child", 10) != 10);
		assert(order == 'f' ? wait(NULL) > 0 : write(file, "0123456789", 10) == 10);
	}
}

int main(void)
{
	file = open("log", O_WRONLY | O_CREAT, 0600);
	assert(write(file, "before", 6) == 6);
	pthread_t thread;
	pthread_create(&thread, NULL, serve, NULL);
	return pthread_join(thread, NULL);
}

// Syncs from functions that a test knows by name. Build it with -O2 -fomit-frame-pointer.
// With the argument "wait", it waits for a line on standard input first, and for its end last.
// With "reads", it reads instead.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// Neither inlined nor left by a jump, so that each has a frame.
#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static int fd;

FRAME void save_state(void)
{
	volatile char secret[64];
	strcpy((char *)secret, "hunter2-on-the-stack");
	if (write(fd, "x", 1) == 1)
		fsync(fd);
}

FRAME void save_log(void)
{
	if (write(fd, "y", 1) == 1)
		fsync(fd);
}

// Most of this frame's pages are never touched.
FRAME void with_large_frame(void)
{
	volatile char large[100000];
	large[0] = 0;
	fdatasync(fd + large[0]);
}

FRAME void *in_thread(void *unused)
{
	fdatasync(fd);
	return unused;
}

FRAME void in_handler(int signal)
{
	fdatasync(fd);
}

FRAME void interrupted(void)
{
	raise(SIGUSR1);
}

FRAME void in_child(void)
{
	fdatasync(fd);
}

FRAME void read_often(void)
{
	char byte;
	for (int i = 0; i < 300 && pread(fd, &byte, 1, 0) >= 0; i++)
		;
}

FRAME void read_seldom(void)
{
	char byte;
	for (int i = 0; i < 100 && pread(fd, &byte, 1, 0) >= 0; i++)
		;
}

FRAME int main(int count, char **words)
{
	const char *mode = count > 1 ? words[1] : "";
	fd = open("data", O_RDWR | O_CREAT, 0600);
	if (!strcmp(mode, "wait"))
		getchar();
	if (!strcmp(mode, "reads")) {
		for (int i = 0; i < 500; i++) {
			read_often();
			read_seldom();
		}
		return 0;
	}
	for (int i = 0; i < 30; i++)
		save_state();
	for (int i = 0; i < 10; i++)
		save_log();
	with_large_frame();
	pthread_t thread;
	pthread_create(&thread, NULL, in_thread, NULL);
	pthread_join(thread, NULL);
	signal(SIGUSR1, in_handler);
	interrupted();
	if (fork() == 0) {
		in_child();
		return 0;
	}
	wait(NULL);
	if (!strcmp(mode, "wait"))
		getchar();
	return fd < 0;
}

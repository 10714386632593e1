// Loads for `watch` and `top`. Each runs in the working directory until its standard input ends.
//
//   load sync         appends to `wal` and syncs it, every few milliseconds
//   load churn        makes files and processes that come and go
//   load serve FILE   appends 100 bytes to FILE for each byte of its input, and answers with one
//   load serve FILE NAME   the same from a second thread, after the first has taken this name
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static char block[4096];

static long must(long result)
{
	if (result < 0) {
		perror("load");
		exit(1);
	}
	return result;
}

static int goes_on(int pause_ms)
{
	struct pollfd input = { .fd = 0, .events = POLLIN };
	return poll(&input, 1, pause_ms) == 0;
}

static void sync_log(void)
{
	int wal = must(open("wal", O_WRONLY | O_CREAT | O_APPEND, 0644));
	must(write(1, "", 1));
	while (goes_on(5)) {
		must(write(wal, block, 512));
		must(fdatasync(wal));
	}
}

// No name is used twice, and every child runs a program.
static void churn(void)
{
	char name[64], renamed[64];
	for (long round = 0; goes_on(10); round++) {
		for (int i = 0; i < 10; i++) {
			snprintf(name, sizeof name, "file-%ld-%d.tmp", round, i);
			snprintf(renamed, sizeof renamed, "file-%ld-%d", round, i);
			int file = must(open(name, O_RDWR | O_CREAT, 0644));
			must(write(file, block, sizeof block));
			must(close(file));
			must(rename(name, renamed));
			must(unlink(renamed));
		}
		if (must(fork()) == 0)
			must(execl("/bin/true", "true", NULL));
		must(wait(NULL));
	}
}

static void *serve(void *file)
{
	char byte;
	while (must(read(0, &byte, 1)) > 0) {
		must(write((long)file, block, 100));
		must(write(1, &byte, 1));
	}
	exit(0);
}

static pthread_barrier_t renamed;

static void *serve_once_renamed(void *file)
{
	pthread_barrier_wait(&renamed);
	return serve(file);
}

int main(int count, char **words)
{
	if (strcmp(words[1], "sync") == 0) {
		sync_log();
	} else if (strcmp(words[1], "churn") == 0) {
		churn();
	} else {
		void *file = (void *)must(open(words[2], O_WRONLY | O_CREAT | O_APPEND, 0644));
		if (count == 3)
			serve(file);
		pthread_t thread;
		pthread_barrier_init(&renamed, NULL, 2);
		pthread_create(&thread, NULL, serve_once_renamed, file);
		must(prctl(PR_SET_NAME, words[3]));
		pthread_barrier_wait(&renamed);
		pthread_join(thread, NULL);
	}
	return 0;
}

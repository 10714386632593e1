// `terminal shell CMD...` runs CMD as a job on a terminal of its own, types at it as a user would,
// and prints what a shell would see. `terminal job` is a job for it, which reports what it gets.
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { REPORTS = 9 };

static void report(char letter)
{
	assert(write(REPORTS, &letter, 1) == 1);
}

static void on_interrupt(int number)
{
	report('I');
}

// As an editor does: tidy up, then stop.
static void on_suspend(int number)
{
	report('Z');
	signal(SIGTSTP, SIG_DFL);
	raise(SIGTSTP);
}

static int job(void)
{
	signal(SIGINT, on_interrupt);
	char line[16];
	for (report('R'); read(0, line, sizeof line) > 0; report(line[0]))
		signal(SIGTSTP, line[0] == 'h' ? on_suspend : line[0] == 'i' ? SIG_IGN : SIG_DFL);
	return 0;
}

static int keyboard, reports;
static pid_t child;

static void type(const char *keys)
{
	assert(write(keyboard, keys, strlen(keys)) > 0);
}

static void hear(void)
{
	char letter = '-';
	assert(read(reports, &letter, 1) >= 0);
	printf("%c ", letter);
}

static void await_change(void)
{
	int status;
	assert(waitpid(child, &status, WUNTRACED) == child);
	if (WIFSTOPPED(status))
		printf("stopped(%d) ", WSTOPSIG(status));
	else
		printf("ended(%d) ", WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

static void start(char **command)
{
	int ends[2];
	keyboard = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
	assert(setsid() > 0 && unlockpt(keyboard) == 0 && pipe2(ends, O_CLOEXEC) == 0);
	int terminal = open(ptsname(keyboard), O_RDWR);
	if ((child = fork()) == 0) {
		signal(SIGTTOU, SIG_IGN);
		assert(setpgid(0, 0) == 0 && tcsetpgrp(terminal, getpid()) == 0);
		for (int number = 1; number < 32; number++)
			signal(number, SIG_DFL);
		dup2(terminal, 0), dup2(ends[1], REPORTS);
		execv(command[0], command);
		_exit(127);
	}
	close(ends[1]);
	reports = ends[0];
}

static int shell(char **command)
{
	start(command);
	hear();
	type("\3"), hear();
	for (const char *mode = "dh"; *mode; mode++) {
		type((char[]){*mode, '\n', 0}), hear();
		type("\32"), await_change();
		if (*mode == 'h')
			hear();
		kill(-child, SIGCONT);
	}
	type("i\n"), hear();
	type("\32"), type("x\n"), hear();
	kill(child, SIGTERM), await_change(), hear();
	return 0;
}

int main(int count, char **words)
{
	alarm(120);
	return strcmp(words[1], "job") == 0 ? job() : shell(words + 2);
}

// Makes calls with nothing between them, then computes for 30 ms, then sleeps for 100 ms in a call
// that is not recorded. The offset of each lseek says what came before it.
#include <sys/select.h>
#include <time.h>
#include <unistd.h>

static long cpu_time(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000000L + now.tv_nsec;
}

int main(void)
{
	for (int turn = 0; turn < 500; turn++)
		lseek(-1, 0, SEEK_SET);
	for (long start = cpu_time(); cpu_time() - start < 30000000;)
		;
	lseek(-1, 1, SEEK_SET);
	select(0, NULL, NULL, NULL, &(struct timeval){ .tv_usec = 100000 });
	lseek(-1, 2, SEEK_SET);
	return 0;
}

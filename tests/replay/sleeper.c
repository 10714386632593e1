// The first thread sleeps, times out on a condition variable, and is then woken on it.
#include <pthread.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static _Atomic int is_waiting;

static void *wake(void *unused)
{
	while (!is_waiting)
		usleep(10000);
	pthread_mutex_lock(&lock);
	usleep(200000);
	pthread_cond_signal(&changed);
	pthread_mutex_unlock(&lock);
	return unused;
}

int main(void)
{
	pthread_t thread;
	struct timespec until;
	pthread_create(&thread, 0, wake, 0);
	usleep(200000);
	pthread_mutex_lock(&lock);
	clock_gettime(CLOCK_REALTIME, &until);
	until.tv_sec++;
	pthread_cond_timedwait(&changed, &lock, &until);
	is_waiting = 1;
	pthread_cond_wait(&changed, &lock);
	return pthread_join(thread, 0);
}

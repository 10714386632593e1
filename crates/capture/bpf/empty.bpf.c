// Programs that do nothing, on the recorder's two hottest hooks: the benchmark's limit.
#include "ring.h"

SEC("tp_btf/sys_enter")
int enter_call(void *arguments)
{
	return 0;
}

SEC("tp_btf/sys_exit")
int exit_call(void *arguments)
{
	return 0;
}

// The benchmark's limits, on the recorder's two hottest hooks: programs that do nothing, and
// programs that only read the clock, as any recorder of a call's duration must.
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

SEC("tp_btf/sys_enter")
int time_entry(void *arguments)
{
	bpf_ktime_get_ns();
	return 0;
}

SEC("tp_btf/sys_exit")
int time_exit(void *arguments)
{
	bpf_ktime_get_ns();
	return 0;
}

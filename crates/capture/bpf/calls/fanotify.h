// The descriptors that come with fanotify's events, as a virus scanner gets the files that it reads.
#pragma once
#include "files.h"

#define FANOTIFY_METADATA_VERSION 3
// The first eight bytes of "[fanotify]".
#define FANOTIFY_NAME 0x6669746f6e61665bull

// The device of the kernel's file system for descriptors without a path.
SETTING u32 anonymous_device = 0;

struct fanotify_event {
	u32 length;
	u8 version, reserved;
	u16 metadata_length;
	u64 mask;
	s32 fd, pid;
};

struct events {
	u64 address, end;
};

STEP(send_file_of_event, struct events)
{
	struct fanotify_event event;
	struct thread *thread = running_thread();
	if (!thread || context->address >= context->end || bpf_probe_read_user(&event, sizeof event, (void *)context->address) ||
	    event.version != FANOTIFY_METADATA_VERSION || event.length < sizeof event)
		return 1;
	context->address += event.length;
	struct file *file = file_of(bpf_get_current_task_btf(), event.fd);
	if (file)
		send_file(FOR_EXIT, head_at(0, thread, RECORD_FILE), file, event.fd, 0);
	return 0;
}

// A quick test, which spares nearly every call the look at its descriptor's name.
INLINE bool may_have_read_events(struct call *call)
{
	return call->attributes.device == anonymous_device && call->head.detail & CALL_HAS_ATTRIBUTES &&
	       call->result >= (s64)sizeof(struct fanotify_event);
}

// Describes the descriptors that the running thread's last call read, if it read from fanotify.
__noinline int send_files_of_events(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = thread_of(task);
	if (!thread)
		return 0;
	struct call *call = &thread->state.call;
	struct file *file = (void *)address_of(file_of(task, call->registers[0]));
	struct events events = { call->registers[1], call->registers[1] + call->result };
	if (kernel_word(BPF_CORE_READ(file, f_path.dentry, d_name.name)) == FANOTIFY_NAME)
		LOOP(send_file_of_event, 1 << 16, 4096, &events);
	return 0;
}

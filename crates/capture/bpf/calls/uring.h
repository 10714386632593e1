#pragma once
#include "memory.h"
INLINE void finish_uring_call(struct thread *thread, u32 fd, u8 kind){ if (kind == PLAN_URING_SETUP) send_note(thread, RECORD_BLIND, BLIND_URING, 0); }

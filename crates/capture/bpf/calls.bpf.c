#include "base.h"
struct state {u32 x;};
#include "follow.h"
INLINE void on_spawn(struct thread *parent, struct thread *child, struct task_struct *task, u64 flags){}
INLINE void on_exec(struct thread *thread, struct task_struct *task, u32 former){}
INLINE void on_exit(struct thread *thread, struct task_struct *task){}

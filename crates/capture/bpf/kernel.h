// The kernel's types for tasks and files, with only the fields that the programs read.
// A name with a ___suffix is another layout of the same type, for other kernels.
#pragma once
#include "base.h"

#define PF_IO_WORKER 0x10
#define PF_EXITING 0x4
#define PF_KTHREAD 0x200000

struct qstr {
	u32 len;
	const unsigned char *name;
} KERNEL;

struct super_block {
	u32 s_dev;
	unsigned long s_magic;
} KERNEL;

struct address_space {
	struct inode *host;
	unsigned long nrpages;
} KERNEL;

struct inode {
	u16 i_mode;
	unsigned int i_flags;
	struct super_block *i_sb;
	unsigned long i_ino;
	unsigned int i_nlink;
	u32 i_rdev;
	s64 i_size;
	u64 i_blocks;
} KERNEL;

struct dentry {
	unsigned int d_flags;
	struct dentry *d_parent;
	struct qstr d_name;
	struct inode *d_inode;
} KERNEL;

struct vfsmount {
	struct dentry *mnt_root;
} KERNEL;

struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
} KERNEL;

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
} KERNEL;

struct file {
	struct path f_path;
	struct inode *f_inode;
	unsigned int f_flags;
	s64 f_pos;
	void *private_data;
	struct address_space *f_mapping;
} KERNEL;

struct kiocb {
	struct file *ki_filp;
} KERNEL;

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
	unsigned long *close_on_exec;
} KERNEL;

struct files_struct {
	struct fdtable *fdt;
} KERNEL;

struct fs_struct {
	struct path root;
	struct path pwd;
} KERNEL;

struct ns_common {
	unsigned int inum;
} KERNEL;

struct pid_namespace {
	struct ns_common ns;
} KERNEL;

struct upid {
	int nr;
	struct pid_namespace *ns;
} KERNEL;

struct pid {
	unsigned int level;
	struct upid numbers[1];
} KERNEL;

struct task_io_accounting {
	u64 read_bytes;
} KERNEL;

struct thread_info {
	unsigned long flags;
	u32 status; // x86 only
} KERNEL;

typedef struct {
	unsigned long sig[1];
} sigset_t;

struct sigpending {
	sigset_t signal;
} KERNEL;

struct task_struct {
	struct thread_info thread_info;
	unsigned int __state;
	void *stack;
	unsigned int flags;
	struct mm_struct *mm;
	int pagefault_disabled;
	int exit_code;
	int pid;
	int tgid;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	char comm[16];
	struct fs_struct *fs;
	struct files_struct *files;
	struct css_set *cgroups;
	struct sigpending pending;
	struct task_io_accounting ioac;
	struct bpf_local_storage *bpf_storage;
} KERNEL;

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

struct pt_regs___x86 {
	unsigned long di, si, dx, r10, r8, r9, bx, cx, bp, ip, orig_ax;
} KERNEL;

struct pt_regs___arm64 {
	u64 regs[31];
	u64 pc;
	u64 orig_x0;
	s32 syscallno;
} KERNEL;

#define ON_X86 bpf_core_field_exists(((struct pt_regs___x86 *)0)->di)

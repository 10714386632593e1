// What the kernel knows about an open file: its attributes and its path.
#pragma once
#include "state.h"

#define S_IFMT 0170000
#define S_IFSOCK 0140000
#define S_IFREG 0100000
#define S_IFBLK 0060000
#define AT_FDCWD (-100)

INLINE struct file *file_of(struct task_struct *task, u32 fd)
{
	struct fdtable *table = GET(task, files, fdt);
	if (fd >= GET(table, max_fds))
		return 0;
	// A kiocb starts with a pointer to a file, so as one, a slot of the table can be cast.
	struct kiocb *slot = (void *)(GET(table, fd) + fd);
	return READ(slot, ki_filp);
}

INLINE void read_attributes(struct attributes *attributes, struct file *file)
{
	struct inode *inode = READ(file, f_inode);
	attributes->position = READ(file, f_pos);
	attributes->mode = READ(inode, i_mode);
	attributes->inode = READ(inode, i_ino);
	attributes->device = READ(READ(inode, i_sb), s_dev);
	if ((attributes->mode & S_IFMT) == S_IFBLK)
		inode = READ(READ(file, f_mapping), host);
	attributes->size = READ(inode, i_size);
}

// Kept as plain numbers, so that the verifier has one state to check for each step of the walk.
struct walk {
	u64 dentry, mount;
	u64 root, root_mount;
	u64 start;
	u32 length;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, BUFFER_OWNERS);
	__type(key, u32);
	__type(value, struct walk);
} walks SEC(".maps");

// Whose walk and buffer they are.
struct walking {
	u64 owner;
};

INLINE struct mount *mount_around(u64 vfsmount)
{
	return (void *)vfsmount - bpf_core_field_offset(((struct mount *)0)->mnt);
}

STEP(walk_up, struct walking)
{
	u32 owner = context->owner;
	struct walk *walk = bpf_map_lookup_elem(&walks, &owner);
	struct buffer *buffer = buffer_for(owner);
	if (!walk || !buffer)
		return 1;
	struct open_file *file = &buffer->file;
	struct dentry *dentry = (void *)walk->dentry;
	if (walk->dentry == walk->start && file->below_start < 0)
		file->below_start = walk->length;
	if (walk->dentry == walk->root && walk->mount == walk->root_mount)
		goto at_root;
	if (walk->dentry == (u64)READ((struct vfsmount *)walk->mount, mnt_root)) {
		struct mount *mount = mount_around(walk->mount), *parent = READ(mount, mnt_parent);
		if (parent == mount)
			goto at_root;
		walk->mount = (u64)parent + bpf_core_field_offset(parent->mnt);
		walk->dentry = (u64)READ(mount, mnt_mountpoint);
		return 0;
	}
	u64 parent = (u64)READ(dentry, d_parent), length = walk->length;
	// Pipes, sockets and the like are their own parents.
	if (parent == walk->dentry || length >= LONGEST_TEXT)
		return 1;
	const void *name = READ(dentry, d_name.name);
	OPAQUE(length);
	long copied = bpf_probe_read_kernel_str(buffer->names + (length & (LONGEST_TEXT - 1)), 256, name);
	if (copied <= 0)
		return 1;
	walk->length = length + copied;
	walk->dentry = parent;
	return 0;
at_root:
	file->has_path = true;
	return 1;
}

// Puts the running task's path for the struct path at `address` into the owner's buffer, and gives
// the length after the head. `start` is the dentry of the directory that an open started from.
INLINE int describe_path(u32 owner, u64 address, u64 start)
{
	struct walking walking = { owner };
	struct walk *walk = bpf_map_lookup_elem(&walks, &owner);
	struct buffer *buffer = buffer_for(owner);
	if (!walk || !buffer)
		return 0;
	struct open_file *file = &buffer->file;
	struct fs_struct *directories = GET(bpf_get_current_task_btf(), fs);
	file->below_start = -1;
	file->has_path = false;
	*walk = (struct walk){
		.dentry = (u64)READ((struct path *)address, dentry),
		.mount = (u64)READ((struct path *)address, mnt),
		.root = kernel_word(&directories->root.dentry),
		.root_mount = kernel_word(&directories->root.mnt),
		.start = start,
	};
	LOOP(walk_up, LONGEST_TEXT, LONGEST_TEXT, &walking);
	return sizeof *file + (file->has_path ? walk->length : 0);
}

// As describe_path, for a struct file and with its attributes.
__noinline int describe(u32 owner, u64 address, u64 start)
{
	struct file *from = (void *)address;
	struct buffer *buffer = buffer_for(owner);
	if (!buffer)
		return 0;
	struct open_file *file = &buffer->file;
	struct inode *inode = READ(from, f_inode);
	read_attributes(&file->attributes, from);
	file->blocks = READ(inode, i_blocks);
	file->links = READ(inode, i_nlink);
	file->special = READ(inode, i_rdev);
	file->file_system = READ(READ(inode, i_sb), s_magic);
	file->cached_pages = READ(READ(from, f_mapping), nrpages);
	file->flags = READ(from, f_flags);
	return describe_path(owner, address + bpf_core_field_offset(from->f_path), start);
}

// A pointer of any provenance as a plain number.
INLINE u64 address_of(const void *pointer)
{
	return kernel_word(&pointer);
}

INLINE u64 within_buffer(u32 length)
{
	u64 size = length;
	OPAQUE(size);
	if (size > sizeof(struct buffer) - sizeof(struct head))
		size = 0;
	OPAQUE(size);
	return size;
}

INLINE u64 described_size(u32 owner, struct file *file, u64 start)
{
	return within_buffer(describe(owner, address_of(file), start));
}

// Sends a file_record. `head` has all but its time.
INLINE void send_file(u32 owner, struct head head, struct file *file, u64 place, u64 holder)
{
	struct buffer *buffer = buffer_for(owner);
	if (!buffer)
		return;
	u64 size = described_size(owner, file, 0);
	buffer->file.place = place;
	buffer->file.owner = holder;
	buffer->head = head;
	buffer->head.time = bpf_ktime_get_ns();
	send(buffer, sizeof head + size);
}

// Adds the file that an open returned to its call.
INLINE void send_opened(struct thread *thread, struct task_struct *task, bool has_directory, u32 fd)
{
	struct file *file = file_of(task, fd);
	struct buffer *buffer = buffer_for(FOR_EXIT);
	if (!file || !buffer)
		return;
	int directory = has_directory ? thread->state.call.registers[0] : AT_FDCWD;
	u64 start = directory == AT_FDCWD ? kernel_word(&GET(task, fs)->pwd.dentry)
				       : (u64)BPF_CORE_READ((struct file *)address_of(file_of(task, directory)), f_path.dentry);
	send_piece(thread, &buffer->head, PIECE_OPENED, described_size(FOR_EXIT, file, start));
}

// The block layer's tracepoints, as one record each. They are the ones that blktrace uses, but
// reached without debugfs, so they work under kernel lockdown.
#include "base.h"
#include "block/copies.h"
#include "block/disks.h"
#include "block_records.h"

struct state {
	bool unused;
};
#include "follow.h"

INLINE void on_spawn(struct thread *parent, struct thread *child, struct task_struct *task, u64 flags)
{
}

INLINE void on_exec(struct thread *thread, struct task_struct *task, u32 former)
{
	thread->held = false;
}

INLINE void on_exit(struct thread *thread, struct task_struct *task)
{
}

struct file_system_type {
	int fs_flags;
} KERNEL;

struct super_block___block {
	struct block_device *s_bdev;
	struct file_system_type *s_type;
	char s_id[32];
} KERNEL;

enum req_op { REQ_OP_ZONE_APPEND };
// Its name before Linux 6.0
enum req_opf { REQ_OP_ZONE_APPEND___old };

#define FS_REQUIRES_DEV 1
#define BTRFS_MAGIC 0x9123683e
// Lower numbers are btrfs's own, such as that of the inode which holds its trees.
#define BTRFS_FIRST_FILE 256

struct page {
	struct address_space *mapping;
} KERNEL;

struct bio_vec {
	struct page *bv_page;
} KERNEL;

struct bvec_iter {
	u64 bi_sector;
	u32 bi_size;
} KERNEL;

struct bio {
	u32 bi_opf;
	u8 bi_status;
	u16 bi_vcnt;
	struct bvec_iter bi_iter;
	struct bio_vec *bi_io_vec;
} KERNEL;

struct request {
	u32 cmd_flags;
	u32 __data_len;
	u64 __sector;
	struct bio *bio;
} KERNEL;

// Whether a disk is traced from the moment that a followed thread uses it.
SETTING bool follows_threads = false;

// The whole disks that are traced.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 4096);
	__type(key, u32);
	__type(value, u8);
} disks SEC(".maps");

// The disks of each btrfs file system, whose superblock names only one, and only in `s_id`.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 4096);
	__type(key, char[32]);
	__type(value, u32[MOST_POOLED_DISKS]);
} pools SEC(".maps");

#include "block/owners.h"

// Whether the running thread is one whose disks are traced.
INLINE bool is_followed(void)
{
	struct thread *thread = follows_threads ? current_thread() : 0;
	return thread && !thread->held;
}

static __noinline void trace_disk(u32 disk)
{
	u8 yes = 1;
	if (!bpf_map_lookup_elem(&disks, &disk))
		bpf_map_update_elem(&disks, &disk, &yes, BPF_ANY);
}

INLINE void adopt_disk(struct bio *bio)
{
	struct gendisk *disk = is_followed() ? disk_of_bio(bio) : 0;
	if (disk)
		trace_disk(number_of(disk));
}

// The operation's number differs between kernels.
INLINE bool is_zone_append(u32 flags)
{
	if (!bpf_core_type_exists(enum req_op))
		return (flags & 0xff) == bpf_core_enum_value(enum req_opf, REQ_OP_ZONE_APPEND___old);
	return (flags & 0xff) == bpf_core_enum_value(enum req_op, REQ_OP_ZONE_APPEND);
}

// Operations 0 and 1 are reads and writes.
INLINE bool has_pages(u32 flags)
{
	return (flags & 0xff) <= 1 || is_zone_append(flags);
}

// The first page of the folio that a page is in. In any later page the second word is odd. It is
// the first page's address plus one or, since Linux 7.2 in most configurations, a mask that gives
// that address. No address of a struct page has as many high bits set as a mask.
INLINE struct page *head_of(struct page *page)
{
	u64 info = kernel_word((u64 *)page + 1);
	if (!(info & 1))
		return page;
	return (void *)((s64)info >> 30 == -1 ? (u64)page & info : info - 1);
}

// What the page that the bio starts with belongs to.
INLINE struct address_space *mapping_of(struct bio *bio)
{
	struct page *page = head_of(BPF_CORE_READ(bio, bi_io_vec, bv_page));
	return BPF_CORE_READ(page, mapping);
}

// The regular file that has these cached pages; 0 for metadata and direct I/O.
INLINE u64 inode_of(struct address_space *mapping)
{
	// The low bits mark anonymous memory.
	if (!mapping || (u64)mapping & 3)
		return 0;
	struct inode *inode = BPF_CORE_READ(mapping, host);
	u64 number = BPF_CORE_READ(inode, i_ino);
	bool is_regular = (BPF_CORE_READ(inode, i_mode) & 0170000) == 0100000;
	// Direct I/O from shared memory has the pages of a file that is on no disk.
	struct super_block *file_system = BPF_CORE_READ(inode, i_sb);
	bool is_on_disk = BPF_CORE_READ((struct super_block___block *)file_system, s_type, fs_flags) & FS_REQUIRES_DEV;
	bool is_metadata = number < BTRFS_FIRST_FILE && BPF_CORE_READ(file_system, s_magic) == BTRFS_MAGIC;
	return is_regular && is_on_disk && !is_metadata ? number : 0;
}

// Starts a record, if the disk is traced.
INLINE bool begin(struct block_record *record, u32 step, struct gendisk *disk)
{
	record->step = step;
	record->disk = number_of(disk);
	return bpf_map_lookup_elem(&disks, &record->disk);
}

INLINE bool begin_bio(struct block_record *record, u32 step, struct bio *bio)
{
	if (!begin(record, step, disk_of_bio(bio)))
		return false;
	record->sector = BPF_CORE_READ(bio, bi_iter.bi_sector);
	record->bytes = BPF_CORE_READ(bio, bi_iter.bi_size);
	record->flags = BPF_CORE_READ(bio, bi_opf);
	return true;
}

INLINE bool begin_request(struct block_record *record, u32 step, struct request *request)
{
	if (!begin(record, step, disk_of_request(request)))
		return false;
	record->sector = BPF_CORE_READ(request, __sector);
	record->bytes = BPF_CORE_READ(request, __data_len);
	record->flags = BPF_CORE_READ(request, cmd_flags);
	return true;
}

INLINE int end(struct block_record *record)
{
	struct task_struct *task = bpf_get_current_task_btf();
	record->tid = visible_id(task);
	record->pid = visible_id(GET(task, group_leader));
	record->cpu = bpf_get_smp_processor_id();
	bpf_get_current_comm(record->name, sizeof record->name);
	if (is_zone_append(record->flags))
		record->flags |= OP_ZONE_APPEND;
	record->time = bpf_ktime_get_ns();
	send(record, sizeof *record);
	return 0;
}

#define PLAIN_STEP(tracepoint, kind, argument, step)                                 \
	static __noinline int on_##tracepoint(u64 *args)                             \
	{                                                                            \
		struct block_record record = {};                                     \
		return begin_##kind(&record, step, (void *)argument(args, 0)) && end(&record); \
	}                                                                            \
	COPIES(tracepoint, 0, false)

PLAIN_STEP(block_bio_backmerge, bio, MERGE_ARGUMENT, STEP_BACK_MERGE)
PLAIN_STEP(block_bio_frontmerge, bio, MERGE_ARGUMENT, STEP_FRONT_MERGE)
PLAIN_STEP(block_getrq, bio, BIO_ARGUMENT, STEP_GET_REQUEST)
PLAIN_STEP(block_rq_insert, request, REQUEST_ARGUMENT, STEP_INSERT)
PLAIN_STEP(block_rq_issue, request, REQUEST_ARGUMENT, STEP_ISSUE)
PLAIN_STEP(block_rq_merge, request, REQUEST_ARGUMENT, STEP_BACK_MERGE)
PLAIN_STEP(block_rq_requeue, request, REQUEST_ARGUMENT, STEP_REQUEUE)

static __noinline int on_block_bio_queue(u64 *args)
{
	struct bio *bio = (void *)BIO_ARGUMENT(args, 0);
	struct block_record record = {};
	adopt_disk(bio);
	if (!begin_bio(&record, STEP_QUEUE, bio))
		return 0;
	struct address_space *mapping = record.bytes && has_pages(record.flags) ? mapping_of(bio) : 0;
	record.inode = inode_of(mapping);
	if (record.inode && record.flags & 0xff)
		record.dirtier = dirtier_of((u64)mapping);
	struct task_struct *task = bpf_get_current_task_btf();
	if (is_kernel_thread(task))
		record.value = QUEUED_BY_KERNEL | (ends_throttling(task) ? QUEUED_AFTER_THROTTLING : 0);
	else
		note_running_user(record.disk, 0);
	return end(&record);
}
COPIES(block_bio_queue, 0, false)

static __noinline int on_block_bio_complete(u64 *args)
{
	struct bio *bio = (void *)args[1];
	struct block_record record = {};
	if (!begin_bio(&record, STEP_COMPLETE, bio))
		return 0;
	record.status = GET(bio, bi_status);
	return end(&record);
}
COPIES(block_bio_complete, 1, true)

static __noinline int on_block_rq_complete(u64 *args)
{
	struct request *request = (void *)args[0];
	struct block_record record = {};
	if (!begin_request(&record, STEP_COMPLETE, request))
		return 0;
	record.status = (u8)args[1];
	record.bytes = args[2];
	record.value = !record.bytes && BPF_CORE_READ(request, bio, bi_vcnt);
	return end(&record);
}
COPIES(block_rq_complete, 0, true)

static __noinline int on_block_split(u64 *args)
{
	struct bio *bio = (void *)BIO_ARGUMENT(args, 0);
	struct block_record record = {};
	if (!begin_bio(&record, STEP_SPLIT, bio))
		return 0;
	// The tracepoint's own argument has only 32 bits.
	record.value = record.sector + (u32)(BIO_ARGUMENT(args, 1) - record.sector);
	return end(&record);
}
COPIES(block_split, 0, false)

static __noinline int on_block_bio_remap(u64 *args)
{
	struct bio *bio = (void *)BIO_ARGUMENT(args, 0);
	struct block_record record = {};
	adopt_disk(bio);
	if (!begin_bio(&record, STEP_REMAP, bio))
		return 0;
	record.from = BIO_ARGUMENT(args, 1);
	record.to = record.disk;
	record.value = BIO_ARGUMENT(args, 2);
	return end(&record);
}
COPIES(block_bio_remap, 0, false)

static __noinline int on_block_rq_remap(u64 *args)
{
	struct block_record record = {};
	if (!begin_request(&record, STEP_REMAP, (void *)REQUEST_ARGUMENT(args, 0)))
		return 0;
	record.from = REQUEST_ARGUMENT(args, 1);
	record.to = record.disk;
	record.value = REQUEST_ARGUMENT(args, 2);
	return end(&record);
}
COPIES(block_rq_remap, 0, false)

static __noinline int on_block_plug(u64 *args)
{
	struct request_queue *queue = (void *)args[0];
	struct block_record record = {};
	return begin(&record, STEP_PLUG, disk_of_queue(queue)) && end(&record);
}
COPIES(block_plug, 0, false)

static __noinline int on_block_unplug(u64 *args)
{
	struct request_queue *queue = (void *)args[0];
	struct block_record record = { .value = (u32)args[1] };
	return begin(&record, (u8)args[2] ? STEP_UNPLUG : STEP_TIMER_UNPLUG, disk_of_queue(queue)) && end(&record);
}
COPIES(block_unplug, 0, false)

// The disk that an inode is on, or the first of several; 0 for none. If `adopts`, all are traced.
static __noinline u32 disk_of_inode(u64 inode, bool adopts)
{
	struct super_block___block *file_system = (void *)BPF_CORE_READ((struct inode *)inode, i_sb);
	struct block_device *device = BPF_CORE_READ(file_system, s_bdev);
	if (device) {
		u32 disk = number_of(BPF_CORE_READ(device, bd_disk));
		if (adopts)
			trace_disk(disk);
		return disk;
	}
	char name[32] = {};
	BPF_CORE_READ_STR_INTO(&name, file_system, s_id);
	u32 *pool = bpf_map_lookup_elem(&pools, name);
	if (!pool)
		return 0;
	for (int i = 0; adopts && i < MOST_POOLED_DISKS && pool[i]; i++)
		trace_disk(pool[i]);
	return pool[0];
}

// A thread that only dirties pages or inodes leaves the queueing to a kernel worker.
INLINE int on_dirtying(u64 inode, u64 mapping)
{
	if (!is_kernel_thread(bpf_get_current_task_btf()))
		note_dirtier(disk_of_inode(inode, mapping && is_followed()), mapping);
	return 0;
}

INLINE int on_dirty_page(u64 *args)
{
	// Newer kernels mark this argument as possibly null, and then refuse to add an offset to it.
	struct address_space *mapping = (void *)kernel_word(&args[1]);
	return on_dirtying((u64)BPF_CORE_READ(mapping, host), (u64)mapping);
}

// It does no harm if both copies run.
SEC("tp_btf/writeback_dirty_folio")
int writeback_dirty_folio_copy0(u64 *args)
{
	return on_dirty_page(args);
}

SEC("tp_btf/writeback_dirty_folio")
int writeback_dirty_folio_copy1(u64 *args)
{
	return on_dirty_page(args);
}

SEC("tp_btf/writeback_mark_inode_dirty")
int explain_dirty_inode(u64 *args)
{
	return on_dirtying(kernel_word(&args[0]), 0);
}

struct bpf_iter__task_file {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
	u32 fd;
	struct file *file;
};

#define O_ACCMODE 3

// Pages that were dirtied before their disk was traced go to a process that has the file open for writing.
SEC("iter/task_file")
int explain_early_dirtiers(struct bpf_iter__task_file *context)
{
	struct task_struct *task = context->task;
	struct file *file = context->file;
	if (!task || !file || !(file->f_flags & O_ACCMODE))
		return 0;
	u64 mapping = kernel_word(&file->f_mapping);
	if (!has_unwritten_pages(mapping) || dirtier_of(mapping))
		return 0;
	u32 disk = disk_of_inode((u64)BPF_CORE_READ((struct address_space *)mapping, host), false);
	u32 pid = bpf_map_lookup_elem(&disks, &disk) ? note_user(task, 0, disk, 0) : 0;
	if (pid)
		bpf_map_update_elem(&dirtiers, &mapping, &pid, BPF_NOEXIST);
	return 0;
}

// The block layer's tracepoints, as one record each. They are the ones that blktrace uses, but
// reached without debugfs, so they work under kernel lockdown.
#include "base.h"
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

struct gendisk {
	int major;
	int first_minor;
} KERNEL;

struct block_device {
	struct gendisk *bd_disk;
	u32 bd_dev;
} KERNEL;

struct super_block___block {
	struct block_device *s_bdev;
} KERNEL;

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
	struct block_device *bi_bdev;
	u32 bi_opf;
	u8 bi_status;
	struct bvec_iter bi_iter;
	struct bio_vec *bi_io_vec;
} KERNEL;

struct request_queue {
	struct gendisk *disk;
} KERNEL;

struct request {
	struct request_queue *q;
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

INLINE u32 number_of(struct gendisk *disk)
{
	return BPF_CORE_READ(disk, major) << 20 | BPF_CORE_READ(disk, first_minor);
}

INLINE void adopt_disk(struct block_device *device)
{
	struct thread *thread = follows_threads && device ? current_thread() : 0;
	if (!thread || thread->held)
		return;
	u32 disk = number_of(BPF_CORE_READ(device, bd_disk));
	u8 yes = 1;
	if (!bpf_map_lookup_elem(&disks, &disk))
		bpf_map_update_elem(&disks, &disk, &yes, BPF_ANY);
}

// The regular file whose cached page the bio starts with; 0 for metadata and direct I/O.
INLINE u64 inode_of(struct bio *bio)
{
	struct page *page = BPF_CORE_READ(bio, bi_io_vec, bv_page);
	// The second word of a large folio's later page points at the first, plus one.
	u64 head = kernel_word((u64 *)page + 1);
	if (head & 1)
		page = (void *)(head - 1);
	struct address_space *mapping = BPF_CORE_READ(page, mapping);
	// The low bits mark anonymous memory.
	if (!mapping || (u64)mapping & 3)
		return 0;
	struct inode *inode = BPF_CORE_READ(mapping, host);
	bool is_regular = (BPF_CORE_READ(inode, i_mode) & 0170000) == 0100000;
	// Direct I/O from shared memory has the pages of a file that is on no disk.
	struct super_block___block *file_system = (void *)BPF_CORE_READ(inode, i_sb);
	bool is_on_disk = BPF_CORE_READ(file_system, s_bdev);
	return is_regular && is_on_disk ? BPF_CORE_READ(inode, i_ino) : 0;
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
	if (!begin(record, step, BPF_CORE_READ(bio, bi_bdev, bd_disk)))
		return false;
	record->sector = BPF_CORE_READ(bio, bi_iter.bi_sector);
	record->bytes = BPF_CORE_READ(bio, bi_iter.bi_size);
	record->flags = BPF_CORE_READ(bio, bi_opf);
	return true;
}

INLINE bool begin_request(struct block_record *record, u32 step, struct request *request)
{
	if (!begin(record, step, BPF_CORE_READ(request, q, disk)))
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
	record->pid = visible_id(task->group_leader);
	record->cpu = bpf_get_smp_processor_id();
	bpf_get_current_comm(record->name, sizeof record->name);
	record->time = bpf_ktime_get_ns();
	send(record, sizeof *record);
	return 0;
}

#define PLAIN_STEP(tracepoint, kind, step)                                          \
	SEC("tp_btf/" #tracepoint)                                                  \
	int tracepoint(u64 *args)                                                   \
	{                                                                           \
		struct block_record record = {};                                    \
		return begin_##kind(&record, step, (void *)args[0]) && end(&record); \
	}

PLAIN_STEP(block_bio_backmerge, bio, STEP_BACK_MERGE)
PLAIN_STEP(block_bio_frontmerge, bio, STEP_FRONT_MERGE)
PLAIN_STEP(block_getrq, bio, STEP_GET_REQUEST)
PLAIN_STEP(block_rq_insert, request, STEP_INSERT)
PLAIN_STEP(block_rq_issue, request, STEP_ISSUE)
PLAIN_STEP(block_rq_merge, request, STEP_BACK_MERGE)
PLAIN_STEP(block_rq_requeue, request, STEP_REQUEUE)

SEC("tp_btf/block_bio_queue")
int block_bio_queue(u64 *args)
{
	struct bio *bio = (void *)args[0];
	struct block_record record = {};
	adopt_disk(bio->bi_bdev);
	if (!begin_bio(&record, STEP_QUEUE, bio))
		return 0;
	// Operations 0 and 1 are reads and writes; the others have no pages.
	record.inode = record.bytes && (record.flags & 0xff) <= 1 ? inode_of(bio) : 0;
	return end(&record);
}

SEC("tp_btf/block_bio_complete")
int block_bio_complete(u64 *args)
{
	struct bio *bio = (void *)args[1];
	struct block_record record = {};
	if (!begin_bio(&record, STEP_COMPLETE, bio))
		return 0;
	record.status = bio->bi_status;
	return end(&record);
}

SEC("tp_btf/block_rq_complete")
int block_rq_complete(u64 *args)
{
	struct block_record record = {};
	if (!begin_request(&record, STEP_COMPLETE, (void *)args[0]))
		return 0;
	record.status = (u8)args[1];
	record.bytes = args[2];
	return end(&record);
}

SEC("tp_btf/block_split")
int block_split(u64 *args)
{
	struct bio *bio = (void *)args[0];
	struct block_record record = {};
	if (!begin_bio(&record, STEP_SPLIT, bio))
		return 0;
	// The tracepoint's own argument has only 32 bits.
	record.value = record.sector + (u32)(args[1] - record.sector);
	return end(&record);
}

SEC("tp_btf/block_bio_remap")
int block_bio_remap(u64 *args)
{
	struct bio *bio = (void *)args[0];
	struct block_record record = {};
	adopt_disk(bio->bi_bdev);
	if (!begin_bio(&record, STEP_REMAP, bio))
		return 0;
	record.from = args[1];
	record.to = record.disk;
	record.value = args[2];
	return end(&record);
}

SEC("tp_btf/block_rq_remap")
int block_rq_remap(u64 *args)
{
	struct block_record record = {};
	if (!begin_request(&record, STEP_REMAP, (void *)args[0]))
		return 0;
	record.from = args[1];
	record.to = record.disk;
	record.value = args[2];
	return end(&record);
}

SEC("tp_btf/block_plug")
int block_plug(u64 *args)
{
	struct request_queue *queue = (void *)args[0];
	struct block_record record = {};
	return begin(&record, STEP_PLUG, queue->disk) && end(&record);
}

SEC("tp_btf/block_unplug")
int block_unplug(u64 *args)
{
	struct request_queue *queue = (void *)args[0];
	struct block_record record = { .value = (u32)args[1] };
	return begin(&record, (u8)args[2] ? STEP_UNPLUG : STEP_TIMER_UNPLUG, queue->disk) && end(&record);
}

// A thread that only dirties pages leaves the queueing to a kernel worker.
SEC("tp_btf/writeback_dirty_folio")
int writeback_dirty_folio(u64 *args)
{
	// Newer kernels mark this argument as possibly null, and then refuse to add an offset to it.
	struct address_space *mapping = (void *)kernel_word(&args[1]);
	struct super_block___block *file_system = (void *)BPF_CORE_READ(mapping, host, i_sb);
	adopt_disk(BPF_CORE_READ(file_system, s_bdev));
	return 0;
}

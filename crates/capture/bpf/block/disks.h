// The disk of a bio, a request or a queue, and where the tracepoints have those.
#pragma once
#include "../compat.h"

struct kobject {
	struct kobject *parent;
} KERNEL;

struct device {
	struct kobject kobj;
} KERNEL;

struct gendisk {
	int major;
	int first_minor;
} KERNEL;

struct block_device {
	struct gendisk *bd_disk;
	u32 bd_dev;
	struct device bd_device;
} KERNEL;

// Before Linux 5.11
struct hd_struct {
	struct device __dev;
} KERNEL;

struct gendisk___partitions {
	struct hd_struct part0;
} KERNEL;

// Before Linux 5.12
struct bio___disk {
	struct gendisk *bi_disk;
} KERNEL;

struct bio___device {
	struct block_device *bi_bdev;
} KERNEL;

// Before Linux 5.17
struct request___disk {
	struct gendisk *rq_disk;
} KERNEL;

struct request___queue {
	struct request_queue *q;
} KERNEL;

struct request_queue {
	// Since Linux 5.15
	struct gendisk *disk;
	struct kobject kobj;
} KERNEL;

INLINE struct gendisk *disk_of_queue(struct request_queue *queue)
{
#if OLD_KERNEL
	if (!bpf_core_field_exists(queue->disk)) {
		// In sysfs, the queue's directory is in that of its disk.
		void *device = BPF_CORE_READ(queue, kobj.parent);
		if (bpf_core_type_exists(struct hd_struct))
			return device - bpf_core_field_offset(((struct gendisk___partitions *)0)->part0.__dev.kobj);
		struct block_device *whole = device - bpf_core_field_offset(((struct block_device *)0)->bd_device.kobj);
		return BPF_CORE_READ(whole, bd_disk);
	}
#endif
	return BPF_CORE_READ(queue, disk);
}

INLINE struct gendisk *disk_of_bio(void *bio)
{
	if (OLD_KERNEL && bpf_core_field_exists(((struct bio___disk *)0)->bi_disk))
		return BPF_CORE_READ((struct bio___disk *)bio, bi_disk);
	return BPF_CORE_READ((struct bio___device *)bio, bi_bdev, bd_disk);
}

INLINE struct gendisk *disk_of_request(void *request)
{
	struct gendisk *disk = OLD_KERNEL ? BPF_CORE_READ((struct request___disk *)request, rq_disk) : 0;
	return disk ?: disk_of_queue(BPF_CORE_READ((struct request___queue *)request, q));
}

// The disk's device number.
INLINE u32 number_of(struct gendisk *disk)
{
	return BPF_CORE_READ(disk, major) << 20 | BPF_CORE_READ(disk, first_minor);
}

// The argument that has this index since Linux 5.11. Before, the queue came first, and in the
// tracepoints for a bio's merge, a request second. Those for completions have not changed.
#define SHIFTED_ARGUMENT(arguments, index, is_shifted, shift) \
	(OLD_KERNEL && (is_shifted) ? ARGUMENT(arguments, (index) + (shift)) : ARGUMENT(arguments, index))
#define BIO_ARGUMENT(arguments, index) SHIFTED_ARGUMENT(arguments, index, block_bio_queue_arguments > 1, 1)
#define MERGE_ARGUMENT(arguments, index) SHIFTED_ARGUMENT(arguments, index, block_bio_queue_arguments > 1, 2)
#define REQUEST_ARGUMENT(arguments, index) SHIFTED_ARGUMENT(arguments, index, block_rq_issue_arguments > 1, 1)

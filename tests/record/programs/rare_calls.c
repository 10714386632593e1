// Calls that few programs make. The first argument names the function to run.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fanotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CACHESTAT = 451, SETXATTRAT = 463, GETXATTRAT, LISTXATTRAT, REMOVEXATTRAT, FILE_GETATTR = 468, FILE_SETATTR };
enum { MIB = 1 << 20 };

static char buffer[65536];
static char *argument;

#define MUST(call) must((long)(call), #call)
static long must(long result, const char *call)
{
	if (result == -1) {
		perror(call);
		exit(1);
	}
	return result;
}

// Reads 1000 bytes of `by_handle`.
static void handle(void)
{
	struct file_handle *handle = calloc(1, sizeof *handle + MAX_HANDLE_SZ);
	int mount;
	// The first call fails, and tells the size.
	name_to_handle_at(AT_FDCWD, "by_handle", handle, &mount, 0);
	MUST(name_to_handle_at(AT_FDCWD, "by_handle", handle, &mount, 0));
	// This drops the dentry, so that the kernel no longer knows the file's name.
	if (argument)
		MUST(write(MUST(open(argument, O_WRONLY)), "2", 1));
	MUST(read(MUST(open_by_handle_at(AT_FDCWD, handle, O_RDONLY)), buffer, 1000));
}

// Also reads 2000 bytes of `by_pidfd`, 3000 of `tree/below` and 4000 of `by_message`.
static void descriptors(void)
{
	handle();
	int self = MUST(syscall(SYS_pidfd_open, getpid(), 0));
	MUST(read(MUST(syscall(SYS_pidfd_getfd, self, MUST(open("by_pidfd", O_RDONLY)), 0)), buffer, 2000));

	int tree = MUST(syscall(SYS_open_tree, AT_FDCWD, "tree", O_CLOEXEC));
	MUST(read(MUST(openat(tree, "below", O_RDONLY)), buffer, 3000));

	// The descriptor comes with the second of two messages.
	int pair[2], passed = MUST(open("by_message", O_RDONLY));
	char control[CMSG_SPACE(sizeof passed)] = {};
	struct iovec byte = { buffer, 1 };
	struct mmsghdr messages[2] = { { { .msg_iov = &byte, .msg_iovlen = 1 } } };
	messages[1].msg_hdr = (struct msghdr){ 0, 0, &byte, 1, control, sizeof control };
	struct cmsghdr *rights = CMSG_FIRSTHDR(&messages[1].msg_hdr);
	*rights = (struct cmsghdr){ CMSG_LEN(sizeof passed), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(rights), &passed, sizeof passed);
	MUST(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
	MUST(sendmmsg(pair[0], messages, 2, 0));
	MUST(recvmmsg(pair[1], messages, 2, 0, 0));
	MUST(read(*(int *)CMSG_DATA(rights), buffer, 4000));
}

// Reads 500 bytes of `file`, through the descriptor that reports its opening.
static void notified(void)
{
	struct fanotify_event_metadata event;
	int events = MUST(fanotify_init(FAN_CLASS_NOTIF, O_RDONLY));
	MUST(fanotify_mark(events, FAN_MARK_ADD, FAN_OPEN, AT_FDCWD, "file"));
	MUST(open("file", O_RDONLY));
	MUST(read(events, &event, sizeof event));
	MUST(read(event.fd, buffer, 500));
}

// Older kernels refuse each of these with ENOSYS.
static void attributes(void)
{
	struct {
		void *value;
		uint32_t size, flags;
	} set = { buffer, 100, 1 }, get = { buffer, 200, 0 };
	uint64_t range[2] = { 4096, 8192 }, attributes[3] = {};
	syscall(SETXATTRAT, AT_FDCWD, "file", AT_SYMLINK_NOFOLLOW, "user.x", &set, sizeof set);
	syscall(GETXATTRAT, AT_FDCWD, "file", 0, "user.x", &get, sizeof get);
	syscall(LISTXATTRAT, AT_FDCWD, "file", 0, buffer, 300);
	syscall(REMOVEXATTRAT, AT_FDCWD, "file", 0, "user.x");
	syscall(FILE_GETATTR, AT_FDCWD, "file", attributes, sizeof attributes, 0);
	syscall(FILE_SETATTR, AT_FDCWD, "file", attributes, sizeof attributes, 0);
	syscall(CACHESTAT, MUST(open("file", O_RDONLY)), range, buffer, 0);
}

// Zeroes the device's second MiB, discards its third, and its fourth through io_uring.
static void discards(void)
{
	int device = MUST(open(argument, O_RDWR));
	uint64_t zeroed[2] = { MIB, MIB }, discarded[2] = { 2 * MIB, MIB };
	MUST(ioctl(device, BLKZEROOUT, zeroed));
	MUST(ioctl(device, BLKDISCARD, discarded));

	struct io_uring_params parameters = {};
	int ring = MUST(syscall(SYS_io_uring_setup, 1, &parameters));
	char *queue = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
	struct io_uring_sqe *entry = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
	*entry = (struct io_uring_sqe){ .opcode = IORING_OP_URING_CMD, .fd = device, .cmd_op = 0x1200, .addr = 3 * MIB, .addr3 = MIB };
	*(unsigned *)(queue + parameters.sq_off.tail) = 1;
	MUST(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, 0, 0));
}

// Clones all of `file` to `whole`, and its first page to the third page of `part`.
static void clones(void)
{
	int source = MUST(open("file", O_RDONLY));
	struct file_clone_range page = { source, 0, 4096, 8192 };
	MUST(lseek(source, 0, SEEK_END));
	MUST(ioctl(MUST(open("whole", O_WRONLY | O_CREAT, 0600)), FICLONE, source));
	MUST(ioctl(MUST(open("part", O_WRONLY | O_CREAT, 0600)), FICLONERANGE, &page));
}

static void carry_on(int signal) {}

// A filter fails mkdirat with EPERM, and answers unlinkat with a signal.
static void refused(void)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mkdirat, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_unlinkat, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_TRAP),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { sizeof steps / sizeof *steps, steps };
	signal(SIGSYS, carry_on);
	MUST(prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L));
	MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
	syscall(SYS_mkdirat, AT_FDCWD, "refused", 0700);
	syscall(SYS_unlinkat, AT_FDCWD, "trapped", 0);
}

int main(int count, char **words)
{
	argument = words[2];
#define MODE(name) if (!strcmp(words[1], #name)) return name(), 0
	MODE(handle);
	MODE(descriptors);
	MODE(notified);
	MODE(attributes);
	MODE(discards);
	MODE(clones);
	MODE(refused);
	return 2;
}

// Small deterministic programs for the recorder's tests; the first argument picks one.
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include <dirent.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ADDRESS(pointer) ((uint64_t)(uintptr_t)(pointer))
#define MUST(call) ({ long result_ = (long)(call); if (result_ == -1) { perror(#call); exit(9); } result_; })
// The outcome depends on the file system, and the witness sees the same one.
#define TRY(call) do { if (call) {} } while (0)

static char data[16384] __attribute__((aligned(4096)));
static struct iovec parts[] = { { data, 100 }, { data, 23 } };
static char **arguments;

static void data_calls(void)
{
	int fd = MUST(open("a", O_RDWR | O_CREAT | O_TRUNC, 0640)), copy = MUST(creat("b", 0600)), ends[2];
	MUST(write(fd, data, 5000));
	MUST(pwrite(fd, data, 10, 5LL << 30));
	MUST(ftruncate(fd, 8000));
	MUST(writev(fd, parts, 2));
	MUST(pwritev2(fd, parts, 2, 77, RWF_DSYNC));
	MUST(lseek(fd, -50, SEEK_END));
	MUST(readv(fd, parts, 2));
	MUST(preadv(fd, parts, 2, 9));
	MUST(pread(fd, data, 600, 7900));
	off_t from = 3, to = 40;
	MUST(sendfile(copy, fd, &from, 200));
	MUST(copy_file_range(fd, &from, copy, &to, 300, 0));
	MUST(pipe2(ends, O_CLOEXEC));
	MUST(splice(fd, &from, ends[1], 0, 50, 0));
	MUST(vmsplice(ends[1], parts, 2, 0));
	MUST(fsync(fd) | fdatasync(fd) | sync_file_range(fd, 4096, 4096, SYNC_FILE_RANGE_WRITE));
	TRY(fallocate(fd, FALLOC_FL_KEEP_SIZE, 4096, 8192));
	TRY(posix_fadvise(fd, 0, 4096, POSIX_FADV_WILLNEED) | readahead(fd, 0, 100));
	struct flock lock = { .l_type = F_WRLCK, .l_start = 6LL << 30, .l_len = 510 };
	MUST(fcntl(fd, F_SETLK, &lock) | flock(fd, LOCK_SH) | fcntl(fd, F_SETFL, O_APPEND));
	MUST(close(MUST(dup3(fd, 30, O_CLOEXEC))));
	MUST(msync((void *)MUST(mmap(0, 4096, PROT_READ, MAP_SHARED, fd, 4096)), 4096, MS_SYNC));
}

static void name_calls(void)
{
	struct stat facts;
	struct statx more;
	char text[64] = "d/link";
	MUST(mkdir("d", 0750));
	int directory = MUST(open("d", O_RDONLY | O_DIRECTORY));
	MUST(symlinkat("../a", directory, "link"));
	MUST(link("a", "d/hard"));
	MUST(renameat2(directory, "hard", AT_FDCWD, "c", RENAME_NOREPLACE));
	MUST(stat("d/link", &facts) | lstat("d/link", &facts) | fstat(directory, &facts));
	MUST(statx(AT_FDCWD, "c", 0, STATX_BASIC_STATS, &more));
	MUST(readlink((char *volatile){ text }, text, sizeof text));
	TRY(access("absent", R_OK) | setxattr("a", "user.k", "v", 1, 0));
	MUST(chmod("a", 0600) | utimensat(directory, "link", 0, 0));
	MUST(getdents64(directory, data, sizeof data));
	struct open_how how = { .flags = O_RDONLY, .resolve = RESOLVE_NO_XDEV };
	MUST(syscall(SYS_openat2, directory, "link", &how, sizeof how));
	struct sockaddr_un address = { AF_UNIX, "d/socket" };
	MUST(bind(MUST(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)), (void *)&address, sizeof address));
	MUST(chdir("d") | unlink("link") | unlinkat(directory, "socket", 0) | chdir("..") | rmdir("d"));
}

static void every_call(void)
{
	data_calls();
	name_calls();
}

// The paths are in a mapped file whose pages this process has not touched.
static void absent_pages(void)
{
	int fd = MUST(open("names", O_RDWR | O_CREAT, 0600));
	MUST(pwrite(fd, "cold-path", 10, 0) | pwrite(fd, "/bin/true", 10, 100));
	MUST(open((char *)MUST(mmap(0, 4096, PROT_READ, MAP_PRIVATE, fd, 0)), O_CREAT | O_WRONLY, 0600));
	MUST(execv((char *)MUST(mmap(0, 4096, PROT_READ, MAP_PRIVATE, fd, 0)) + 100, arguments));
}

static void *run_true(void *unused)
{
	MUST(execl("/bin/true", "true", NULL));
	return 0;
}

static void exec_in_thread(void)
{
	pthread_t thread;
	pthread_create(&thread, 0, run_true, 0);
	pause();
}

static void pass_descriptor(void)
{
	int ends[2], fd = MUST(open("passed", O_CREAT | O_WRONLY | O_APPEND, 0600));
	union { struct cmsghdr head; char room[CMSG_SPACE(sizeof fd)]; } control = { { CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control };
	memcpy(CMSG_DATA(&control.head), &fd, sizeof fd);
	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	MUST(sendmsg(ends[0], &message, 0));
	MUST(recvmsg(ends[1], &message, MSG_CMSG_CLOEXEC));
}

static void *write_often(void *fd)
{
	for (long left = atol(arguments[2]); left > 0; left--)
		MUST(pwrite((long)fd, data, 1, 0));
	return 0;
}

// Exactly twice argument 2 one-byte writes, from two threads.
static void flood(void)
{
	pthread_t thread;
	void *fd = (void *)MUST(open("/dev/null", O_WRONLY));
	pthread_create(&thread, 0, write_often, fd);
	write_often(fd);
	pthread_join(thread, 0);
}

// The parent waits on a pipe for a child, which waits on a timer first.
static void wake(void)
{
	int ends[2];
	MUST(pipe(ends));
	if (MUST(fork()) == 0)
		_exit(usleep(1200000) | (write(ends[1], data, 7) != 7));
	MUST(read(ends[0], data, 77));
	MUST(wait(0));
}

static void touch_pages(void)
{
	int fd = MUST(open("mapped", O_RDWR | O_CREAT, 0600));
	MUST(ftruncate(fd, 64 << 20));
	volatile char *shared = (char *)MUST(mmap(0, 48 << 20, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 8 << 20));
	volatile char *private = (char *)MUST(mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 4096));
	volatile char *anonymous = (char *)MUST(mmap(0, 4096, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
	shared[(8 << 20) + 5] = 1;
	*anonymous = shared[24 << 20];
	*private = 1;
}

// Writes a cached page, another once its input has ended, and then one beyond the file's end.
static void touch_in_turns(void)
{
	int fd = MUST(open("mapped", O_RDWR | O_CREAT, 0600));
	MUST(pwrite(fd, data, 1, 0));
	MUST(pwrite(fd, data, 1, 4 << 20));
	volatile char *shared = (char *)MUST(mmap(0, 16 << 20, PROT_WRITE, MAP_SHARED, fd, 0));
	MUST(setrlimit(RLIMIT_CORE, &(struct rlimit){}));
	shared[0] = 1;
	MUST(read(0, data, 1));
	shared[4 << 20] = 1;
	shared[8 << 20] = 1;
}

// Sets the second byte of `mapped`, and makes no call until the first is set. Then it reads the
// page at 4 MiB.
static void touch_on_demand(void)
{
	volatile char *shared = (char *)MUST(mmap(0, 8 << 20, PROT_READ | PROT_WRITE, MAP_SHARED, MUST(open("mapped", O_RDWR)), 0));
	shared[1] = 1;
	while (!shared[0])
		;
	data[0] = shared[4 << 20];
}

// Each call brings in another part of a file of 40 pages and a byte, or nothing.
static void populate(void)
{
	const int page = 4096;
	int fd = MUST(open("mapped", O_RDWR | O_CREAT, 0600));
	MUST(ftruncate(fd, 40 * page + 1));
	MUST(mmap(0, 100 * page, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 30 * page));
	MUST(mmap(0, 2 * page, PROT_READ, MAP_SHARED | MAP_LOCKED, fd, 20 * page));
	MUST(mmap(0, page, PROT_NONE, MAP_SHARED | MAP_POPULATE, fd, 0));
	char *shared = (char *)MUST(mmap(0, 20 * page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
	MUST(mlock(shared + page + 1, 3 * page));
	MUST(mlock2(shared + 8 * page, page, MLOCK_ONFAULT));
	// Linux 5.14 brought this advice.
	TRY(madvise(shared + 10 * page, 5 * page, MADV_POPULATE_WRITE));
}

// Three requests, of which the kernel takes two; the second uses the first one's iocb again.
static void partial_batch(void)
{
	aio_context_t context = 0;
	struct io_event events[2];
	struct iocb good = { .aio_lio_opcode = IOCB_CMD_PWRITEV, .aio_buf = ADDRESS(parts), .aio_nbytes = 2, .aio_offset = 512 };
	struct iocb bad = { .aio_fildes = 999 }, *batch[] = { &good, &good, &bad };
	good.aio_fildes = MUST(open("async", O_CREAT | O_WRONLY, 0600));
	MUST(syscall(SYS_io_setup, 8, &context));
	MUST(syscall(SYS_io_submit, context, 3, batch));
	MUST(syscall(SYS_io_getevents, context, 2, 2, events, 0));
}

// A chain that opens a file into a slot, writes, syncs and closes it, and renames it.
static void linked_requests(void)
{
	struct io_uring_params p = {};
	int ring = MUST(syscall(SYS_io_uring_setup, 8, &p)), empty[] = { -1, -1 }, both = PROT_READ | PROT_WRITE;
	char *queue = (char *)MUST(mmap(0, p.sq_off.array + 32, both, MAP_SHARED, ring, IORING_OFF_SQ_RING));
	struct io_uring_sqe *entries = (void *)MUST(mmap(0, 512, both, MAP_SHARED, ring, IORING_OFF_SQES)), chain[] = {
		{ IORING_OP_OPENAT, IOSQE_IO_LINK, .fd = AT_FDCWD, .addr = ADDRESS("draft"), .len = 0600, .open_flags = O_CREAT | O_WRONLY, .file_index = 2 },
		{ IORING_OP_WRITEV, IOSQE_IO_LINK | IOSQE_FIXED_FILE, .fd = 1, .off = 64, .addr = ADDRESS(parts), .len = 2 },
		{ IORING_OP_FSYNC, IOSQE_IO_LINK | IOSQE_FIXED_FILE, .fd = 1, .fsync_flags = IORING_FSYNC_DATASYNC },
		{ IORING_OP_CLOSE, IOSQE_IO_LINK, .file_index = 2 },
		{ IORING_OP_RENAMEAT, .fd = AT_FDCWD, .addr = ADDRESS("draft"), .len = AT_FDCWD, .addr2 = ADDRESS("final") },
	};
	MUST(syscall(SYS_io_uring_register, ring, IORING_REGISTER_FILES, empty, 2));
	for (int i = 0; i < 5; i++) {
		entries[7 - i] = chain[i];
		((unsigned *)(queue + p.sq_off.array))[i] = 7 - i;
	}
	*(volatile unsigned *)(queue + p.sq_off.tail) = 5;
	MUST(syscall(SYS_io_uring_enter, ring, 5, 5, IORING_ENTER_GETEVENTS, 0, 0));
}

static void *append_on_demand(void *fd)
{
	while (read(0, data, 1) == 1)
		MUST(write((long)fd, data, 100) | write(1, data, 1));
	return 0;
}

// Writes 1000 bytes, then 100 more from a second thread for each byte of input, which it echoes.
static void serve(void)
{
	pthread_t thread;
	long fd = MUST(open("served", O_CREAT | O_WRONLY, 0600));
	MUST(write(fd, data, 1000));
	pthread_create(&thread, 0, append_on_demand, (void *)fd);
	pthread_join(thread, 0);
}

static void foreign_call(void)
{
	syscall(0x40000000 | SYS_getpid);
}

int main(int count, char **words)
{
#define MODE(function) if (count > 1 && !strcmp(words[1], #function)) return function(), 0;
	arguments = words;
	MODE(every_call) MODE(absent_pages) MODE(exec_in_thread) MODE(pass_descriptor) MODE(flood) MODE(wake)
	MODE(touch_pages) MODE(partial_batch) MODE(linked_requests) MODE(serve) MODE(foreign_call) MODE(populate)
	MODE(touch_in_turns) MODE(touch_on_demand)
	return 2;
}

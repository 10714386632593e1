// Makes one of each kind of call, always in the same order, in the working directory.
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define FAR (5LL << 30)

static char data[8192];

static void transfers(void)
{
	int fd = open("data", O_RDWR | O_CREAT | O_TRUNC, 0640);
	assert(write(fd, data, 1000) == 1000);
	assert(pwrite(fd, data, 300, FAR) == 300);
	struct iovec parts[] = {{data, 10}, {data, 20}};
	assert(writev(fd, parts, 2) == 30);
	assert(preadv(fd, parts, 2, FAR + 290) == 10);
	assert(lseek(fd, FAR + 100, SEEK_SET) == FAR + 100);
	assert(read(dup2(fd, 20), data, 4096) == 200);
	struct flock lock = {.l_type = F_WRLCK, .l_start = FAR, .l_len = 7};
	assert(fcntl(fd, F_SETLK, &lock) == 0);
	struct stat facts;
	assert(fstat(fd, &facts) == 0);
	assert(ftruncate(fd, 2000) == 0 && fsync(fd) == 0);

	int copy = open("copy", O_WRONLY | O_CREAT | O_APPEND, 0600);
	assert(write(copy, data, 5) == 5 && fcntl(copy, F_SETFL, 0) == 0);
	off_t from = 100;
	assert(sendfile(copy, fd, &from, 50) == 50);
	assert(munmap(mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 4096), 4096) == 0);
	close(copy), close(fd), close(20);
}

static void names(void)
{
	char target[64];
	assert(mkdir("directory", 0750) == 0 && rename("copy", "directory/moved") == 0);
	assert(symlink("directory/moved", "link") == 0 && readlink("link", target, sizeof target) == 15);
	assert(access("absent\xff", R_OK) == -1);
	DIR *directory = opendir("directory");
	while (readdir(directory)) {}
	closedir(directory);
	int fd = open("link", O_RDONLY);
	assert(read(fd, data, sizeof data) == 55);
	close(fd);
	assert(unlink("link") == 0 && unlink("directory/moved") == 0 && rmdir("directory") == 0);
}

static void async(void)
{
	int fd = open("async", O_RDWR | O_CREAT, 0600);
	aio_context_t context = 0;
	assert(syscall(SYS_io_setup, 8, &context) == 0);
	struct iovec parts[] = {{data, 100}, {data, 200}};
	struct iocb plain = {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = fd,
			     .aio_buf = (uintptr_t)data, .aio_nbytes = 4096, .aio_offset = 8192};
	struct iocb vector = {.aio_lio_opcode = IOCB_CMD_PREADV, .aio_fildes = fd,
			      .aio_buf = (uintptr_t)parts, .aio_nbytes = 2, .aio_offset = 12000};
	struct iocb refused = {.aio_lio_opcode = IOCB_CMD_PREAD, .aio_fildes = 99};
	struct iocb *batch[] = {&plain, &vector, &refused};
	assert(syscall(SYS_io_submit, context, 3, batch) == 2);
	struct io_event results[2];
	assert(syscall(SYS_io_getevents, context, 2, 2, results, NULL) == 2);
	syscall(SYS_io_destroy, context);
	close(fd);
}

// The child opens a file, and the parent writes to it.
static void passed_descriptor(void)
{
	int pair[2];
	assert(syscall(SYS_socketpair, AF_UNIX, SOCK_STREAM, 0, pair) == 0);
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(sizeof(int))];
	} control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
	struct iovec byte = {data, 1};
	struct msghdr message = {.msg_iov = &byte, .msg_iovlen = 1, .msg_control = &control,
				 .msg_controllen = sizeof control};
	int fd;
	if (fork() == 0) {
		fd = open("passed", O_WRONLY | O_CREAT, 0600);
		memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
		_exit(syscall(SYS_sendmsg, pair[1], &message, 0) != 1);
	}
	assert(wait(NULL) > 0 && syscall(SYS_recvmsg, pair[0], &message, 0) == 1);
	memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
	assert(write(fd, data, 77) == 77);
}

static void *replace_process(void *program)
{
	prctl(PR_SET_NAME, "usurper");
	assert(dup2(open("kept", O_WRONLY | O_CREAT, 0600), 30) == 30);
	execl(program, program, "again", NULL);
	return NULL;
}

int main(int count, char **words)
{
	if (count > 1)
		return write(30, data, 9) != 9;
	transfers();
	names();
	async();
	passed_descriptor();
	pthread_t thread;
	pthread_create(&thread, NULL, replace_process, words[0]);
	pthread_join(thread, NULL);
	return 1;
}

// Syncs from code that it puts at the address 0x10000000, as a JIT compiler would.
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Makes a frame with a frame pointer, and calls its second argument.
#ifdef __x86_64__
static const unsigned char code[] = { 0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0x5d, 0xc3 };
#else
static const unsigned code[] = { 0xa9bf7bfd, 0x910003fd, 0xd63f0020, 0xa8c17bfd, 0xd65f03c0 };
#endif

int main(void)
{
	char *page = mmap((void *)0x10000000, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	memcpy(page, code, sizeof code);
	__builtin___clear_cache(page, page + sizeof code);
	int (*compiled)(int, int (*)(int)) = (void *)page;
	return compiled(open(".", O_RDONLY), fsync) != 0;
}

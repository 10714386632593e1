// Adds a byte to the file `beats` for ever, so that its size shows whether this is running.
#include <fcntl.h>
#include <unistd.h>

int main(void)
{
	int beats = open("beats", O_WRONLY | O_CREAT, 0644);

	// A test that has lost this process must not fill the disk.
	for (int count = 0; count < 100000000; count++)
		if (write(beats, "x", 1) != 1)
			return 1;
	return 0;
}

// `probe CALL PREFIX COUNT` gives each of COUNT names to CALL twice.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int count, char **words)
{
	const char *call = words[1];
	char name[4096];
	struct stat facts;
	for (int turn = 0; turn < 2 * atoi(words[3]); turn++) {
		snprintf(name, sizeof name, "%s%d", words[2], turn / 2);
		if (!strcmp(call, "stat"))
			stat(name, &facts);
		else if (!strcmp(call, "open"))
			close(open(name, O_RDONLY));
		else if (!strcmp(call, "create"))
			close(open(name, O_WRONLY | O_CREAT, 0600));
		else if (!strcmp(call, "access"))
			access(name, R_OK);
		else if (!strcmp(call, "mkdir"))
			mkdir(name, 0700);
		else if (!strcmp(call, "unlink"))
			unlink(name);
		else
			return 2;
	}
	return 0;
}

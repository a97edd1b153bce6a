// What guest/executor/setup.h expects of a reproducer, in the same form.

#include <stdio.h> // perror
#include <string.h> // strlen

static long must(long rc, const char *what)
{
	if (rc < 0) {
		perror(what);
		_exit(1);
	}
	return rc;
}

static bool write_at(int dir, const char *path, const char *text)
{
	int fd = openat(dir, path, O_WRONLY);
	bool written = write(fd, text, strlen(text)) > 0;

	close(fd);
	return written;
}

static void set_sysctl(const char *name, const char *value)
{
	int dir = open("/proc/sys", O_DIRECTORY);

	write_at(dir, name, value);
	close(dir);
}

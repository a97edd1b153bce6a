#include "volume.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "world.h"

// It has a file for each type, and a list with a line for each: the type, a space, and the mount options.
#define VOLUME_DIR "/volumes"

// An image is the pages that are not zero, each after its offset.
static void unpack(const char *image, const char *device)
{
	static struct {
		uint64_t offset;
		char data[PAGE];
	} page;
	int from = must(open(image, O_RDONLY), image);
	int to = must(open(device, O_WRONLY), "open a RAM disk (CONFIG_BLK_DEV_RAM)");
	while (read(from, &page, sizeof(page)) == sizeof(page))
		must(pwrite(to, page.data, PAGE, page.offset), "fill a RAM disk");
	must(fsync(to), "fill a RAM disk");
	close(from);
	close(to);
	unlink(image);
}

void mount_volumes(void)
{
	FILE *list = fopen(VOLUME_DIR "/list", "r");
	if (!list)
		return;
	mkdir("/mnt", 0755);
	char line[256], image[64], device[32], dir[64], what[64];
	for (int i = 0; fgets(line, sizeof(line), list); i++) {
		char *rest = line;
		const char *type = strsep(&rest, " "), *options = rest ? strsep(&rest, "\n") : "";
		snprintf(image, sizeof(image), VOLUME_DIR "/%.16s", type);
		snprintf(device, sizeof(device), "/dev/ram%d", i);
		snprintf(dir, sizeof(dir), "/mnt/%.16s", type);
		snprintf(what, sizeof(what), "mount the volume of %.16s", type);
		unpack(image, device);
		mkdir(dir, 0755);
		must(mount(device, dir, type, 0, options), what);
		must(mkdir(strcat(dir, "/work"), 0777), what);
		// Programs must not write under the file system.
		unlink(device);
	}
	fclose(list);
}

bool enter_volume(const char *type)
{
	char path[64];
	snprintf(path, sizeof(path), "/mnt/%.16s/work", type);
	int dir = open(path, O_DIRECTORY);
	// The check for writing fails once the file system has given up.
	bool good = dir >= 0 && fchdir(dir) == 0 && empty_directory(dir, 0) && access(".", W_OK) == 0;
	close(dir);
	return good;
}

// SPDX-License-Identifier: GPL-2.0-only
/* Opening /dev/markup gives a crash whose title is HTML. Load it only in a VM. */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

static int markup_open(struct inode *inode, struct file *file)
{
	if (file->f_flags & O_APPEND)
		panic("</title><img src=x onerror=alert()><script>alert()</script>");
	return 0;
}

static const struct file_operations markup_operations = {
	.owner = THIS_MODULE,
	.open = markup_open,
};

static struct miscdevice markup_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "markup",
	.fops = &markup_operations,
};
module_misc_device(markup_device);

MODULE_DESCRIPTION("A crash with markup in its title");
MODULE_LICENSE("GPL");

// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/*
 * A small driver with a bug planted in it, for docs/drivers.md. Load it only in a VM.
 */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "notepad.h"

static unsigned int max_size = NOTEPAD_MAX_SIZE;
module_param(max_size, uint, 0444);
MODULE_PARM_DESC(max_size, "the most bytes that a page may have");

struct sheet {
	u8 *text;
	u32 size;
};

struct notepad {
	struct mutex lock;
	struct sheet sheets[NOTEPAD_PAGES];
	/* The pen is at an offset of a sheet's text, unless sheet is NULL. */
	struct {
		struct sheet *sheet;
		u8 *text;
		u32 offset;
	} pen;
};

static struct sheet *find_sheet(struct notepad *pad, u32 page)
{
	return page < NOTEPAD_PAGES && pad->sheets[page].text ? &pad->sheets[page] : NULL;
}

static noinline int notepad_add(struct notepad *pad, const struct notepad_page *arg)
{
	struct sheet *sheet;

	if (arg->page >= NOTEPAD_PAGES || !arg->size || arg->size > max_size)
		return -EINVAL;
	sheet = &pad->sheets[arg->page];
	if (sheet->text)
		return -EEXIST;
	sheet->text = kzalloc(arg->size, GFP_KERNEL);
	if (!sheet->text)
		return -ENOMEM;
	sheet->size = arg->size;
	return 0;
}

static noinline int notepad_resize(struct notepad *pad, const struct notepad_page *arg)
{
	struct sheet *sheet = find_sheet(pad, arg->page);
	u8 *text;

	if (!sheet)
		return -ENOENT;
	if (!arg->size || arg->size > max_size)
		return -EINVAL;
	text = kzalloc(arg->size, GFP_KERNEL);
	if (!text)
		return -ENOMEM;
	memcpy(text, sheet->text, min(sheet->size, arg->size));
	kfree(sheet->text);
	sheet->text = text;
	sheet->size = arg->size;
	if (pad->pen.sheet == sheet) {
		pad->pen.offset = min(pad->pen.offset, sheet->size);
	}
	return 0;
}

static noinline int notepad_tear_out(struct notepad *pad, u32 page)
{
	struct sheet *sheet = find_sheet(pad, page);

	if (!sheet)
		return -ENOENT;
	if (pad->pen.sheet == sheet)
		pad->pen.sheet = NULL;
	kfree(sheet->text);
	sheet->text = NULL;
	return 0;
}

static noinline int notepad_move_pen(struct notepad *pad, const struct notepad_place *arg)
{
	struct sheet *sheet = find_sheet(pad, arg->page);

	if (!sheet)
		return -ENOENT;
	if (arg->offset > sheet->size)
		return -EINVAL;
	pad->pen.sheet = sheet;
	pad->pen.text = sheet->text;
	pad->pen.offset = arg->offset;
	return 0;
}

/* Returns how many bytes fitted. */
static noinline int notepad_write(struct notepad *pad, const struct notepad_note *arg)
{
	u32 length;

	if (!pad->pen.sheet)
		return -ENOENT;
	length = min3(arg->length, (u32)sizeof(arg->text), pad->pen.sheet->size - pad->pen.offset);
	for (u32 i = 0; i < length; i++)
		pad->pen.text[pad->pen.offset++] = arg->text[i] ?: ' ';
	return length;
}

static long notepad_ioctl(struct file *file, unsigned int command, unsigned long user)
{
	struct notepad *pad = file->private_data;
	union {
		struct notepad_page page;
		struct notepad_place place;
		struct notepad_note note;
		u32 number;
	} arg;
	int result = -ENOTTY;

	if (_IOC_SIZE(command) > sizeof(arg))
		return -ENOTTY;
	if (copy_from_user(&arg, (void __user *)user, _IOC_SIZE(command)))
		return -EFAULT;
	mutex_lock(&pad->lock);
	switch (command) {
	case NOTEPAD_ADD:
		result = notepad_add(pad, &arg.page);
		break;
	case NOTEPAD_RESIZE:
		result = notepad_resize(pad, &arg.page);
		break;
	case NOTEPAD_TEAR_OUT:
		result = notepad_tear_out(pad, arg.number);
		break;
	case NOTEPAD_MOVE_PEN:
		result = notepad_move_pen(pad, &arg.place);
		break;
	case NOTEPAD_WRITE:
		result = notepad_write(pad, &arg.note);
		break;
	}
	mutex_unlock(&pad->lock);
	return result;
}

static int notepad_open(struct inode *inode, struct file *file)
{
	struct notepad *pad = kzalloc(sizeof(*pad), GFP_KERNEL);

	if (!pad)
		return -ENOMEM;
	mutex_init(&pad->lock);
	file->private_data = pad;
	return 0;
}

static int notepad_release(struct inode *inode, struct file *file)
{
	struct notepad *pad = file->private_data;

	for (int i = 0; i < NOTEPAD_PAGES; i++)
		kfree(pad->sheets[i].text);
	kfree(pad);
	return 0;
}

static const struct file_operations notepad_operations = {
	.owner = THIS_MODULE,
	.open = notepad_open,
	.release = notepad_release,
	.unlocked_ioctl = notepad_ioctl,
};

static struct miscdevice notepad_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "notepad",
	.fops = &notepad_operations,
	.mode = 0666,
};
module_misc_device(notepad_device);

MODULE_DESCRIPTION("An example with a planted bug");
MODULE_LICENSE("GPL");

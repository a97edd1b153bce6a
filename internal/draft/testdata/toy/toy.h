/* A header of a driver outside the tree, with one of everything. */
#include <toy_magic.h>

#define TOY_VERSION "1.0"
#define TOY_MODE_SLOW 1
#define TOY_MODE_FAST 2
#define TOY_MODE_MAX 2
#define TOY_PUT_F_SYNC (1 << 0)
#define TOY_PUT_F_KEEP (1 << 1)
#define TOY_SHAPE_ROUND 7
#define TOY_SHAPE_SQUARE 8

enum toy_color { TOY_RED, TOY_BLUE = 5 };

struct toy_put {
	__u32 mode;
	__u32 flags;
	__u64 data_ptr;
	__u32 data_len;
	__s32 event_fd;
	char name[16];
	__u32 reserved[2];
	__u64 phys_addr;
	__u64 user_data;
};

typedef struct {
	__be16 port;
	enum toy_color color;
	__u8 form; /* TOY_SHAPE_* */
	_Bool lit;
	union {
		__u64 number;
		struct { __u8 low, high; };
	};
} toy_info_t;

struct toy_bits {
	__u32 a : 3;
	__u32 : 2;
	__u32 b : 20;
	__u32 c : 10;
};

struct toy_wire { __u8 kind; __u32 value; } __attribute__((packed));
struct toy_line { __u8 first; __u8 second __attribute__((aligned(16))); };

struct toy_list {
	__u32 argsz;
	__u32 count;
	struct toy_wire items[];
};

struct toy_node {
	struct toy_node __user *next;
	const struct toy_wire __user *wires;
	__u16 num_wires;
	__u16 text_len;
	char text[32];
};

#define TOY_IOWR(number, type) _IOWR(TOY_MAGIC, number, type)
#define TOY_UNUSED(number, type) _IOW(TOY_MAGIC, number, type)

#define TOY_RESET _IO(TOY_MAGIC, 0)
#define TOY_PUT _IOW(TOY_MAGIC, 1, struct toy_put)
#define TOY_INFO _IOR(TOY_MAGIC, 2, toy_info_t)
#define TOY_BITS TOY_IOWR(3, struct toy_bits)
#define TOY_LINES \
	_IOW(TOY_MAGIC, 4, struct toy_line[2])
#define TOY_WALK _IOR(TOY_MAGIC, 5, struct toy_node)
enum { TOY_LIST = _IOW(',', 6, struct toy_list) };
#define TOY_NAME(len) _IOC(2U, TOY_MAGIC, 7, len)
#define TOY_FIND _IOW(TOY_MAGIC, 8, struct file_id)
#define TOY_FOREIGN _IOW(TOY_MAGIC, 9, struct toy_elsewhere)
#define TOY_LAST _IOC_NR(TOY_FIND)

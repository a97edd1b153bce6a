#define __NR_read 0
#define __NR_write 1
#define __NR_close 3
#define __NR_poll 7
#define __NR_mmap 9
#define __NR_ioctl 16
#define __NR_openat 257

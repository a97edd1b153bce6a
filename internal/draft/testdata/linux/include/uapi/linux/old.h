/* The ioctls of a driver from before _IOC. */
struct old_setting { int speed; };
struct old_state { int on; };
#define OLD_START 0x4f00
#define OLD_STOP 0x4f01
#define OLD_TUNE 0x4f02 /* takes a struct old_setting */
#define OLD_SET_FD 0x4f03
#define OLD_FAST 0x4000
#define OLD_SLOTS 300

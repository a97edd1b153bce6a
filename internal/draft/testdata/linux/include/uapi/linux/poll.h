#define POLLIN 1
#define POLLPRI 2
#define POLLOUT 4

#pragma once
#define _IOC(way, letter, number, bytes) ((way) << 30 | (bytes) << 16 | (letter) << 8 | (number))
#define _IOC_TYPECHECK(t) sizeof(t)
#define _IOC_NR(command) ((command) >> 0 & 255)
#define _IO(letter, number) _IOC(0U, letter, number, 0)
#define _IOW(letter, number, t) _IOC(1U, letter, number, _IOC_TYPECHECK(t))
#define _IOR(letter, number, t) _IOC(2U, letter, number, _IOC_TYPECHECK(t))
#define _IOWR(letter, number, t) _IOC(3U, letter, number, _IOC_TYPECHECK(t))

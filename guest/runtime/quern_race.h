/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* Where the kernel calls Quern's race runtime. */
#ifndef _LINUX_QUERN_RACE_H
#define _LINUX_QUERN_RACE_H

#include <linux/types.h>

struct lockdep_map;

/* KCSAN samples as it always does, and the runtime only collects its reports. */
extern bool quern_race_stock;
/* A job's sequences are running. */
extern bool quern_race_on;

void quern_race_access(const volatile void *ptr, size_t size, bool write, bool marked, unsigned long ip);
void quern_race_free(const void *ptr, size_t size, unsigned long ip);
void quern_race_acquire(struct lockdep_map *lock, int trylock, int read, unsigned long ip);
void quern_race_release(struct lockdep_map *lock);
void quern_race_report(unsigned long ip, unsigned long other_ip);

#endif

// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/*
 * Quern's race runtime. It logs the accesses that KCSAN's instrumentation reports, and can hold a
 * thread just before one of them. Whoever then comes to the same memory has met it: both accesses
 * are about to happen and nothing orders them.
 *
 * The hooks run in any context, so they neither allocate, sleep nor print.
 */
#include <linux/debug_locks.h>
#include <linux/debugfs.h>
#include <linux/hash.h>
#include <linux/io.h>
#include <linux/kallsyms.h>
#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/quern_race.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <asm/tsc.h>

#include "race_protocol.h"

#define MAX_HELD 12
#define HASHED_FRAMES 12
#define FREER_FRAMES 8
/* A loop's first rounds say all that there is to say. */
#define PER_SITE 24
#define SITE_BITS 12
/* Other CPUs may be waiting for this one to take an interrupt. */
#define IRQS_OFF_MICROS 50000
#define STILL_PART 6

bool quern_race_stock __read_mostly;
module_param_named(stock, quern_race_stock, bool, 0);
bool quern_race_on;

struct held {
	struct lockdep_map *lock;
	u32 site;
	bool shared;
};

/* A task's is in its kcsan_ctx, and so is copied by a fork. */
struct thread {
	struct task_struct *owner;
	u32 caller; /* its index plus one, or zero */
	u32 epoch;
	u8 depth, logged; /* of held: in use, and known to this epoch's log */
	bool busy;
	struct held held[MAX_HELD];
};

/* A thread that is stopped before an access. */
struct stop {
	u32 thread, caller, call, cpu, depth;
	struct held held[MAX_HELD];
	bool excludes; /* another thread waits for one of its locks */
};

struct site_count {
	u32 tag, count;
};

static DEFINE_PER_CPU(struct thread, interrupts[2]);
static struct site_count (*site_counts)[1 << SITE_BITS];
static struct race_board *board;
static struct race_log *logs[RACE_LOGS], *log;
static struct race_plan plan;
static u32 epoch, occurrences, nanos_per_kibicycle;
static u64 began;

static arch_spinlock_t watch_lock = __ARCH_SPIN_LOCK_UNLOCKED;
static struct {
	bool armed, met, peer_waits, freed;
	struct stop holder, peer;
} watch;

static u64 nanos(void)
{
	return (rdtsc() - began) * nanos_per_kibicycle >> 10;
}

static struct thread *this_thread(void)
{
	struct thread *t = (struct thread *)current->kcsan_ctx.quern_race;

	BUILD_BUG_ON(sizeof(*t) > sizeof(current->kcsan_ctx.quern_race));
	if (!in_task())
		return raw_cpu_ptr(&interrupts[!!in_hardirq()]);
	if (unlikely(t->owner != current)) {
		t->owner = current;
		t->caller = t->depth = t->logged = t->busy = 0;
	}
	return t;
}

/* Says who makes an access. Only calls, kernel threads and interrupts are of interest. */
static bool identify(const struct thread *t, struct race_record *r)
{
	r->call = RACE_NO_CALL;
	if (!in_task()) {
		r->thread = RACE_INTERRUPT + 2 * raw_smp_processor_id() + !!in_hardirq();
		return true;
	}
	r->thread = current->pid;
	if (!t->caller)
		return current->flags & PF_KTHREAD;
	r->call = READ_ONCE(board->call[t->caller - 1]) - 1;
	return r->call != RACE_NO_CALL;
}

/* Lists the return addresses from the access outwards. The unwinder would cost many times more. */
static __always_inline unsigned int walk(u32 site, u32 *frames, unsigned int room)
{
	const unsigned long *frame = __builtin_frame_address(0);
	unsigned int count = 0;

	while (count < room) {
		unsigned long next = frame[0];

		if (count || (u32)frame[1] == site)
			frames[count++] = frame[1];
		/* An odd one leads to the registers of an entry to the kernel. */
		if (next & 7 || next - (unsigned long)frame - 1 >= THREAD_SIZE)
			break;
		frame = (const unsigned long *)next;
	}
	return count;
}

static u32 hash_stack(u32 site)
{
	u32 frames[HASHED_FRAMES], hash = 0;
	unsigned int count = walk(site, frames, HASHED_FRAMES);

	while (count--)
		hash = __hash_32(rol32(hash, 7) ^ frames[count]);
	return hash;
}

static u64 value_at(const struct race_record *r)
{
	u64 value = 0;

	if (r->size <= sizeof(value))
		copy_from_kernel_nofault(&value, (void *)r->addr, r->size);
	return value;
}

static void describe(struct race_side *side, const struct thread *t, const struct race_record *r)
{
	memset(side, 0, sizeof(*side));
	side->access = *r;
	side->access.stack = hash_stack(r->site);
	side->access.locks = min_t(u32, t->depth, RACE_LOCKS);
	side->value = value_at(r);
	memcpy(side->name, current->comm, sizeof(side->name));
	if (!walk(r->site, side->frames, RACE_FRAMES))
		side->frames[0] = r->site;
	for (unsigned int i = 0; i < side->access.locks; i++) {
		const struct held *h = &t->held[t->depth - side->access.locks + i];

		side->lock[i].site = h->site;
		side->lock[i].shared = h->shared;
		strscpy(side->lock[i].name, h->lock->name ?: "", sizeof(side->lock[i].name));
	}
}

static void stop_here(struct stop *s, const struct thread *t, const struct race_record *r)
{
	*s = (struct stop){
		.thread = r->thread, .caller = t->caller, .call = r->call,
		.cpu = raw_smp_processor_id(), .depth = t->depth,
	};
	memcpy(s->held, t->held, sizeof(s->held));
}

/* Takes the lock unless the job in which the thread came is over. */
static bool lock_watch(const struct thread *t, unsigned long *flags)
{
	raw_local_irq_save(*flags);
	arch_spin_lock(&watch_lock);
	if (quern_race_on && t->epoch == epoch)
		return true;
	arch_spin_unlock(&watch_lock);
	raw_local_irq_restore(*flags);
	return false;
}

static void unlock_watch(unsigned long flags)
{
	arch_spin_unlock(&watch_lock);
	raw_local_irq_restore(flags);
}

static u64 deadline(void)
{
	return nanos() + 1000ull * (irqs_disabled() ? min_t(u32, plan.micros, IRQS_OFF_MICROS) : plan.micros);
}

static bool may_wait(const struct thread *t, const struct stop *self, u64 until)
{
	/* Not cpu_relax(): an emulator leaves its translated code at a PAUSE. */
	barrier();
	return READ_ONCE(quern_race_on) && READ_ONCE(epoch) == t->epoch && !READ_ONCE(self->excludes) && nanos() < until;
}

/* Lets the other thread get as far as it can: to the end of its call, to sleep, or to a lock of ours. */
static void let_pass(const struct thread *t, const struct stop *self, const struct stop *other)
{
	/* The end of the job clears the watch under us. */
	u32 caller = READ_ONCE(other->caller), call = READ_ONCE(other->call), cpu = READ_ONCE(other->cpu);
	u64 until = deadline();

	if (!caller)
		until = min(until, nanos() + 1000ull * plan.grace_micros);
	while (may_wait(t, self, until) && !idle_cpu(cpu))
		if (caller && READ_ONCE(board->call[caller - 1]) != call + 1)
			break;
}

static void await_peer(const struct thread *t)
{
	u64 until = deadline(), last_stir = nanos();
	bool alone = false;
	u32 accesses = 0;

	while (!smp_load_acquire(&watch.met) && may_wait(t, &watch.holder, until)) {
		u32 now = READ_ONCE(log->records) + READ_ONCE(log->thinned);

		/* If nothing stirs, the others most likely wait for the holder, in a way that no lock shows. */
		if (now != accesses)
			last_stir = nanos();
		else if (nanos() - last_stir > 1000ull * max(plan.micros / STILL_PART, plan.grace_micros))
			return;
		accesses = now;
		if (!alone && !(READ_ONCE(board->running) & plan.awaits)) {
			alone = true;
			until = min(until, nanos() + 1000ull * plan.grace_micros);
		}
	}
}

static noinline void hold(const struct thread *t, const struct race_record *r)
{
	unsigned long flags;

	if (!lock_watch(t, &flags))
		return;
	if (occurrences++ != plan.occurrence) {
		unlock_watch(flags);
		return;
	}
	describe(&log->held, t, r);
	stop_here(&watch.holder, t, r);
	log->outcome = RACE_HELD;
	smp_store_release(&watch.armed, plan.mode != RACE_OBSERVE);
	WRITE_ONCE(board->reached, 1);
	unlock_watch(flags);
	if (plan.mode == RACE_OBSERVE)
		return;

	await_peer(t);
	if (!READ_ONCE(watch.met) && READ_ONCE(watch.holder.excludes))
		log->outcome |= RACE_EXCLUDED;
	if (smp_load_acquire(&watch.met) && plan.mode == RACE_PEER_FIRST)
		let_pass(t, &watch.holder, &watch.peer);
	if (lock_watch(t, &flags)) {
		WRITE_ONCE(watch.armed, false);
		log->held.value = value_at(r);
		unlock_watch(flags);
	}
}

static bool overlaps(const struct race_record *a, const struct race_record *b)
{
	return a->addr < b->addr + b->size && b->addr < a->addr + a->size;
}

static bool conflicts(const struct race_record *a, const struct race_record *b)
{
	return a->thread != b->thread && overlaps(a, b) && (a->kind | b->kind) & RACE_WRITE &&
	       !(a->kind & b->kind & RACE_MARKED);
}

/* Returns where to describe an access, unless its site has met the holder before. */
static struct race_side *new_meeting(u32 site)
{
	/* The last place is kept for the peer that the plan names. */
	u32 count = min_t(u32, log->meetings, RACE_MEETINGS), room = RACE_MEETINGS - (site != plan.peer_site);

	for (unsigned int i = 0; i < count; i++)
		if (log->met[i].access.site == site)
			return NULL;
	return count < room ? &log->met[log->meetings++] : NULL;
}

static noinline void meet(const struct thread *t, const struct race_record *r)
{
	struct race_side *side;
	unsigned long flags;
	bool waits = false;

	if (!lock_watch(t, &flags))
		return;
	/* Memory that was freed under the holder may be another object by now. */
	side = watch.armed && !watch.freed ? new_meeting(r->site) : NULL;
	if (side)
		describe(side, t, r);
	if (side && r->site == plan.peer_site) {
		stop_here(&watch.peer, t, r);
		watch.peer_waits = waits = plan.mode == RACE_HOLDER_FIRST;
		smp_store_release(&watch.met, true);
	}
	unlock_watch(flags);
	if (!waits)
		return;
	let_pass(t, &watch.peer, &watch.holder);
	if (lock_watch(t, &flags)) {
		WRITE_ONCE(watch.peer_waits, false);
		side->value = value_at(r);
		unlock_watch(flags);
	}
}

/* The order of the records is that of the accesses, across all CPUs. */
static struct race_record *reserve(struct race_log *to, u32 count)
{
	u32 at = xadd(&to->records, count);

	if (likely(at <= RACE_RECORDS - count))
		return &to->record[at];
	for (; at < RACE_RECORDS; at++)
		to->record[at].size = 0;
	return NULL;
}

static bool is_frequent(const struct race_record *r)
{
	u32 tag = __hash_32(r->site ^ __hash_32(epoch << 16 | r->call));
	struct site_count *c = &site_counts[raw_smp_processor_id()][tag >> (32 - SITE_BITS)];

	if (c->tag != tag)
		*c = (struct site_count){ .tag = tag };
	return c->count++ >= PER_SITE;
}

static void append(struct thread *t, struct race_record *r)
{
	struct race_record *to = reserve(log, t->depth - t->logged + 1);

	if (!to)
		return;
	for (; t->logged < t->depth; t->logged++)
		*to++ = (struct race_record){
			.addr = (unsigned long)t->held[t->logged].lock, .size = t->logged + 1, .thread = r->thread,
			.kind = RACE_LOCK | (t->held[t->logged].shared ? RACE_SHARED : 0),
		};
	r->locks = t->depth;
	r->nanos = nanos();
	*to = *r;
}

static __always_inline void see(unsigned long addr, size_t size, u8 kind, unsigned long ip)
{
	struct race_record r = { .addr = addr, .size = size, .site = ip, .kind = kind };
	struct thread *t;
	bool planned;

	if (addr < TASK_SIZE_MAX || in_nmi())
		return;
	t = this_thread();
	if (t->busy || !identify(t, &r))
		return;
	t->busy = true;
	barrier();
	if (t->epoch != READ_ONCE(epoch)) {
		t->epoch = READ_ONCE(epoch);
		t->logged = 0;
	}
	if (unlikely(smp_load_acquire(&watch.armed)) && conflicts(&log->held.access, &r))
		meet(t, &r);
	if (kind & RACE_FREE && READ_ONCE(board->reached) && overlaps(&log->held.access, &r))
		WRITE_ONCE(watch.freed, true);

	planned = r.site == plan.site && r.call == plan.call && plan.mode != RACE_TRACE;
	if (object_is_on_stack((void *)addr)) {
		/* Almost never shared, and half of all accesses. */
	} else if (is_frequent(&r) && !planned) {
		log->thinned++;
	} else {
		r.stack = hash_stack(r.site);
		append(t, &r);
		if (planned && r.stack == plan.stack)
			hold(t, &r);
	}
	barrier();
	t->busy = false;
}

void quern_race_access(const volatile void *ptr, size_t size, bool write, bool marked, unsigned long ip)
{
	see((unsigned long)ptr, size, (write ? RACE_WRITE : 0) | (marked ? RACE_MARKED : 0), ip);
}

/* A free's site is the first outside these, or all frees would be one. Releases differ in which exist. */
static struct freer {
	const char *name;
	unsigned long start, size;
} freers[] __ro_after_init = {
	{ .name = "kfree" }, { .name = "kvfree" }, { .name = "kfree_sensitive" }, { .name = "kfree_const" },
	{ .name = "free_large_kmalloc" }, { .name = "vfree" }, { .name = "__vfree" }, { .name = "free_pages" },
	{ .name = "__free_pages" }, { .name = "free_unref_page" },
};

static bool is_in_freer(u32 site)
{
	for (unsigned int i = 0; i < ARRAY_SIZE(freers); i++)
		if ((u32)(site - freers[i].start) < freers[i].size)
			return true;
	return false;
}

void quern_race_free(const void *ptr, size_t size, unsigned long ip)
{
	u32 frames[FREER_FRAMES];
	unsigned int count;

	if (!READ_ONCE(quern_race_on) || quern_race_stock)
		return;
	count = is_in_freer(ip) ? walk(ip, frames, FREER_FRAMES) : 0;
	for (unsigned int i = 1; i < count && is_in_freer(ip); i++)
		ip = frames[i];
	see((unsigned long)ptr, size, RACE_WRITE | RACE_FREE, ip);
}

/* A thread that would wait for a stopped one has to let it go on. */
static void note_wanted(struct stop *s, const struct lockdep_map *lock, bool shared)
{
	for (unsigned int i = 0; i < s->depth; i++)
		if (s->held[i].lock == lock && !(shared && s->held[i].shared))
			WRITE_ONCE(s->excludes, true);
}

void quern_race_acquire(struct lockdep_map *lock, int trylock, int read, unsigned long ip)
{
	struct thread *t;

	/* Every worker of a queue holds its map at once. */
	if (quern_race_stock || in_nmi() || (lock->name && lock->name[0] == '(' && lock->name[2] == 'q'))
		return;
	t = this_thread();
	if (t->busy)
		return;
	if (unlikely(smp_load_acquire(&watch.armed)) && !trylock)
		note_wanted(&watch.holder, lock, read);
	if (unlikely(READ_ONCE(watch.peer_waits)) && !trylock)
		note_wanted(&watch.peer, lock, read);
	if (t->depth < MAX_HELD)
		t->held[t->depth++] = (struct held){ lock, ip, read };
}

void quern_race_release(struct lockdep_map *lock)
{
	struct thread *t;

	if (quern_race_stock || in_nmi())
		return;
	t = this_thread();
	for (int i = t->busy ? -1 : t->depth - 1; i >= 0; i--) {
		if (t->held[i].lock != lock)
			continue;
		t->logged = min_t(u8, t->logged, i);
		for (t->depth--; i < t->depth; i++)
			t->held[i] = t->held[i + 1];
		return;
	}
}

void quern_race_report(unsigned long ip, unsigned long other_ip)
{
	struct race_log *to = READ_ONCE(log);
	struct race_record *r = to ? reserve(to, 1) : NULL;

	if (r)
		*r = (struct race_record){ .addr = (u32)other_ip, .site = ip, .size = 1, .kind = RACE_STOCK };
}

static void end(void)
{
	if (quern_race_on && log->outcome & RACE_HELD && !watch.freed) {
		log->final = value_at(&log->held.access);
		log->outcome |= RACE_FINAL;
	}
	WRITE_ONCE(quern_race_on, false);
	memset(&watch, 0, sizeof(watch));
}

static void begin(const struct race_plan *wanted)
{
	plan = *wanted;
	WRITE_ONCE(log, logs[plan.job % RACE_LOGS]);
	memset(log, 0, offsetof(struct race_log, held));
	log->job = plan.job;
	board->reached = occurrences = 0;
	nanos_per_kibicycle = 1024 * NSEC_PER_MSEC / (tsc_khz ?: 2000000);
	began = rdtsc();
	WRITE_ONCE(epoch, epoch + 1);
	smp_store_release(&quern_race_on, true);
}

static long race_ioctl(struct file *file, unsigned int command, unsigned long arg)
{
	struct race_plan wanted;
	unsigned long flags;

	if (command == RACE_JOIN && arg < RACE_CALLERS) {
		this_thread()->caller = arg + 1;
		return 0;
	}
	if (command != RACE_BEGIN && command != RACE_END)
		return -EINVAL;
	if (command == RACE_BEGIN && copy_from_user(&wanted, (void __user *)arg, sizeof(wanted)))
		return -EFAULT;
	raw_local_irq_save(flags);
	arch_spin_lock(&watch_lock);
	end();
	if (command == RACE_BEGIN)
		begin(&wanted);
	unlock_watch(flags);
	return 0;
}

static int race_mmap(struct file *file, struct vm_area_struct *vma)
{
	return vm_insert_page(vma, vma->vm_start, virt_to_page(board));
}

static const struct file_operations race_fops = {
	.unlocked_ioctl = race_ioctl,
	.mmap = race_mmap,
};

/* Only lockdep's annotations are wanted. Its own bookkeeping is slow. */
static int __init quern_race_silence_lockdep(void)
{
	if (!IS_ENABLED(CONFIG_PROVE_LOCKING))
		debug_locks = 0;
	return 0;
}
early_initcall(quern_race_silence_lockdep);

static int __init quern_race_init(void)
{
	BUILD_BUG_ON(sizeof(struct race_log) != RACE_LOG_PAGES * PAGE_SIZE);
	board = (void *)get_zeroed_page(GFP_KERNEL);
	site_counts = kvcalloc(nr_cpu_ids, sizeof(*site_counts), GFP_KERNEL);
	if (!board || !site_counts)
		return -ENOMEM;
	for (unsigned int i = 0; i < RACE_LOGS; i++) {
		logs[i] = alloc_pages_exact(sizeof(struct race_log), GFP_KERNEL);
		if (!logs[i])
			return -ENOMEM;
		logs[i]->job = ~0u;
		board->log_frame[i] = PHYS_PFN(virt_to_phys(logs[i]));
	}
	for (unsigned int i = 0; i < ARRAY_SIZE(freers); i++) {
		unsigned long offset;

		freers[i].start = kallsyms_lookup_name(freers[i].name);
		if (freers[i].start)
			kallsyms_lookup_size_offset(freers[i].start, &freers[i].size, &offset);
	}
	board->version = RACE_VERSION;
	board->frame = PHYS_PFN(virt_to_phys(board));
	debugfs_create_file_unsafe("quern-race", 0600, NULL, NULL, &race_fops);
	return 0;
}
late_initcall(quern_race_init);

package finding

import (
	"slices"
	"strings"
)

// names is a set of functions. Leading underscores do not count, and neither does "_noprof".
type names struct {
	exact                     map[string]bool
	prefixes, suffixes, parts []string
}

// newNames takes words, which may have a star at either end or both.
func newNames(lists ...string) *names {
	n := &names{exact: map[string]bool{}}
	for word := range strings.FieldsSeq(strings.Join(lists, " ")) {
		stem := strings.Trim(word, "*")
		switch open, more := word[0] == '*', word[len(word)-1] == '*'; {
		case open && more:
			n.parts = append(n.parts, stem)
		case open:
			n.suffixes = append(n.suffixes, stem)
		case more:
			n.prefixes = append(n.prefixes, stem)
		default:
			n.exact[stem] = true
		}
	}
	return n
}

func (n *names) has(name string) bool {
	if n == nil {
		return false
	}
	name = strings.TrimSuffix(strings.TrimLeft(name, "_"), "_noprof")
	return n.exact[name] || startsWithAny(name, n.prefixes) ||
		slices.ContainsFunc(n.suffixes, func(s string) bool { return strings.HasSuffix(name, s) }) ||
		slices.ContainsFunc(n.parts, func(s string) bool { return strings.Contains(name, s) })
}

func (n *names) index(frames []frame) int {
	return slices.IndexFunc(frames, func(f frame) bool { return n.has(f.name) })
}

// What works on behalf of the function to blame, by the part of the kernel that it is from.
const (
	reporting = `dump_stack* show_stack* show_trace* show_regs* print_report print_address_description* print_*
		panic vpanic nmi_panic check_panic_on_warn warn warn_slowpath* warn_printk warn_alloc* report_bug handle_bug
		*invalid_op do_trap do_error_trap die stack_chk_fail fortify_panic fortify_report usercopy_abort
		stack_trace_* arch_stack_walk stack_depot_* should_fail*`
	checking = `*kasan* asan_* *kmsan* msan_* kcsan_* tsan_* kfence_* ubsan_* sanitizer_cov_* check_memory_region*
		check_slab_allocation check_object_size* check_heap_object check_preemption_disabled debug_smp_processor_id
		this_cpu_preempt_check might_sleep might_resched might_fault debug_object* debug_print_object debug_check_no_*
		phys_addr x86_indirect_thunk_* x86_return_thunk`
	locking = `*lockdep* lock_acquire* lock_release* register_lock_class look_up_lock_class assign_lock_key mark_lock*
		mark_usage mark_held_locks reacquire_held_locks validate_chain valid_state check_prev_add check_prevs_add
		check_noncircular check_deadlock check_irq_usage check_wait_context trace_hardirqs_* local_bh_*
		*spin_lock* *spin_trylock* *spin_unlock* raw_spin_rq_* spin_bug spin_dump rwlock_bug
		*read_lock* *read_trylock* *read_unlock* *write_lock* *write_trylock* *write_unlock*
		mutex_* rt_mutex_* osq_* rwsem_* down down_read* down_write* down_trylock up_read up_write
		wake_up wake_up_common* complete wait_for_completion* finish_wait`
	allocating = `*kmalloc* *kzalloc* *kcalloc* krealloc* *kvmalloc* kvrealloc* *vmalloc_node* vmalloc vzalloc kmem_cache_*
		slab_* allocate_slab new_slab alloc_pages* alloc_frozen_pages* folio_alloc* get_free_pages kfree kvfree kfree_sensitive
		kmemdup* kstrdup* kstrndup memdup_user* vmemdup_user strndup_user kfree_skb* sk_skb_reason_drop`
	copying = `memcpy* memmove* memset* memcmp memchr* bcmp strlen strnlen* strcpy strncpy* strlcpy *strscpy* strcat strlcat
		strcmp strncmp strchr* strrchr strstr strnstr *copy_to_user* *copy_from_user* copy_to_iter copy_from_iter*
		copy_page_to_iter* copy_page_from_iter* copyin copyout get_user* put_user* rep_movs_alternative rep_stos_alternative
		crc16 crc32* crc_itu_t hex_dump_to_buffer
		string string_nocheck pointer va_format *snprintf vscnprintf scnprintf sprintf *asprintf* *printk*
		dev_err dev_warn dev_notice dev_info`
	containing = `list_add* list_del* list_move* list_replace* list_splice* rb_* klist_* xas_start xas_load xas_find*
		ida_free rhashtable_lookup* refcount_* kref_* ref_tracker_* kobject_* iput ihold dput fast_dput drop_nlink`
	deferring = `queue_work* queue_delayed_work* insert_work flush_work flush_workqueue drain_workqueue destroy_workqueue
		start_flush_work touch_wq_lockdep_map touch_work_lockdep_map cancel_work* try_to_grab_pending work_grab_pending
		mod_timer lock_timer_base del_timer* timer_delete* kthread_stop`
	registering = `device_add device_del device_unregister device_destroy device_release* put_device sysfs_remove_*
		unregister_netdev* usb_submit_urb usb_hcd_submit_urb usb_start_wait_urb usb_control_msg* usb_kill_urb`
)

var (
	plumbing = newNames(reporting, checking, locking, allocating, copying, containing, deferring, registering)

	// waiting is how a task goes to sleep, as against why.
	waiting = newNames(`*schedule* switch_to* context_switch *cond_resched* *wait* *completion* down_* *_lock *_lock_* *_slowlock*
		percpu_down_* msleep* usleep_range* rcu_barrier cancel_delayed_work* kthread_*`)

	// delaying is where a loop spends its time without being at fault.
	delaying = newNames(`delay_* delay udelay ndelay const_udelay *schedule* *cond_resched* rcu_* preempt_count_*
		*sysvec_* irqentry_exit* irq_exit* finish_task_switch`)

	// dispatchers call whatever they are handed, so the frame above one is where some piece of work began.
	dispatchers = newNames(
		`do_syscall_* do_fast_syscall_32 do_int80_* x64_sys_call ia32_sys_call`,
		`kthread ret_from_fork* process_one_work process_scheduled_works smpboot_thread_fn task_work_run exit_to_user_mode*`,
		`handle_softirqs do_softirq call_timer_fn hrtimer_run_queues tasklet_action* handle_irq_event_percpu netif_receive_skb*`,
		`vfs_read vfs_write vfs_ioctl vfs_iter_* do_iter_* new_sync_* do_dentry_open fput mmap_region do_mmap blkdev_ioctl`,
		`x64_sys_ioctl se_sys_ioctl do_sys_ioctl do_fault do_user_addr_fault`,
		`sock_sendmsg* sock_recvmsg* sock_release sock_ioctl sock_do_ioctl sock_mmap sock_common_setsockopt do_sock_setsockopt`,
		`sys_setsockopt sys_connect* sys_listen* sys_socketpair rtnetlink_rcv_msg nfnetlink_rcv_msg netlink_dump`,
	)

	// roots end a stack.
	roots = newNames(`entry_SYSCALL_* entry_SYSENTER_* entry_INT80_* ret_from_fork* secondary_startup_64* common_startup_64`)

	// observers stand above the code that they interrupted, to sample it or to preempt it.
	observers = newNames(`dump_stack* exc_nmi end_repeat_nmi nmi_cpu_backtrace watchdog_timer_fn update_process_times tick_nohz_handler
		tick_sched_timer preempt_schedule_irq handle_sysrq serial8250_interrupt`)

	// resting is what a CPU is in when it has no work, and what the executor's threads call while they wait for some.
	resting = newNames(`do_idle cpu_startup_entry default_idle* rcu_gp_kthread
		do_sched_yield *sys_sched_yield *nanosleep futex_wait* do_poll do_task_stat`)
)

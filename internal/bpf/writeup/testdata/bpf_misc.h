// Just enough of the selftests' header to compile one.
#define __naked __attribute__((naked))
#define __used __attribute__((used))
#define __clobber_all "memory"
#define __imm(name) [name] "i"(name)
#define __imm_addr(name) [name] "i"(&name)
#define __description(text)
#define __flag(flag)
#define __caps_unpriv(caps)
#define __success
#define __success_unpriv
#define __failure
#define __failure_unpriv

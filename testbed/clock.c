/* Preloaded by clock.py: shifts the wall clock by the nanoseconds in the file $TESTBED_CLOCK.
 *
 * Only clock_gettime is shifted, which is what Rust and Python read. librdkafka takes its deadlines
 * from gettimeofday and hands them to the kernel, whose clock is true, so shifting that would
 * break its waits in a way that no wrong clock does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000LL

static const volatile int64_t *shift;
static int (*true_clock)(clockid_t, struct timespec *);

__attribute__((constructor)) static void start(void) {
    const char *path = getenv("TESTBED_CLOCK");
    int file = path ? open(path, O_RDONLY) : -1;
    void *mapped = mmap(NULL, sizeof *shift, PROT_READ, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED) abort();
    close(file);
    shift = mapped;
    true_clock = dlsym(RTLD_NEXT, "clock_gettime");
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    /* Another library's constructor may come before ours. */
    if (!true_clock) return syscall(SYS_clock_gettime, clock, time);
    int result = true_clock(clock, time);
    if (result == 0 && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) {
        int64_t shifted = time->tv_sec * SECOND + time->tv_nsec + *shift;
        time->tv_sec = shifted / SECOND;
        time->tv_nsec = shifted % SECOND;
    }
    return result;
}

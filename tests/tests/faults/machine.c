// Preloaded into a process, to step its clock and fill its disk. The file that MACHINE_FILE names says how: see machine.rs.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

struct machine {
    int64_t clock_offset_seconds;
    int64_t disk_is_full;
    int64_t writes_refused;
};

static struct machine sound;
static volatile struct machine *machine = &sound;

__attribute__((constructor)) static void map_machine(void) {
    int file = open(getenv("MACHINE_FILE"), O_RDWR);
    machine = mmap(NULL, sizeof *machine, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (machine == MAP_FAILED) abort();
    close(file);
}

#define REAL(name) ({ static __typeof__(name) *real; real ? real : (real = dlsym(RTLD_NEXT, #name)); })

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = REAL(clock_gettime)(clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += machine->clock_offset_seconds;
    return result;
}

int gettimeofday(struct timeval *now, void *zone) {
    struct timespec exact;
    int result = clock_gettime(CLOCK_REALTIME, &exact);
    *now = (struct timeval){exact.tv_sec, exact.tv_nsec / 1000};
    return result;
}

time_t time(time_t *out) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return out ? *out = now.tv_sec : now.tv_sec;
}

// A full disk still takes writes within a file. Standard output and error are left alone, so that there is a log.
static int has_no_room(int file, off_t end) {
    struct stat status;
    if (!machine->disk_is_full || file <= STDERR_FILENO) return 0;
    if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode) || end <= status.st_size) return 0;
    machine->writes_refused++;
    errno = ENOSPC;
    return 1;
}

ssize_t write(int file, const void *bytes, size_t length) {
    if (machine->disk_is_full && has_no_room(file, lseek(file, 0, SEEK_CUR) + length)) return -1;
    return REAL(write)(file, bytes, length);
}

ssize_t pwrite(int file, const void *bytes, size_t length, off_t offset) {
    return has_no_room(file, offset + length) ? -1 : REAL(pwrite)(file, bytes, length, offset);
}

ssize_t pwritev(int file, const struct iovec *parts, int count, off_t offset) {
    off_t end = offset;
    for (int part = 0; part < count; part++) end += parts[part].iov_len;
    return has_no_room(file, end) ? -1 : REAL(pwritev)(file, parts, count, offset);
}

int posix_fallocate(int file, off_t offset, off_t length) {
    return has_no_room(file, offset + length) ? ENOSPC : REAL(posix_fallocate)(file, offset, length);
}

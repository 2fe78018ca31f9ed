/* Preloaded into a process, this records what each fsync makes durable. power.py reads the records.
 *
 * HEADRACE_RECORD_SYNCS lists folders, separated by colons. For a sync inside the folder F:
 *
 *   F.synced/<inode>/<time>  holds a folder's entries, as getdents64 gives them, or a file's
 *                            length and then its first HEAD_BYTES. The latest time counts.
 *   F/kept/<inode>           is a hard link to the file, so that deleting it can be undone.
 *
 * While F.synced/slow exists, the sync takes as long as on a busy hard disk.
 *
 * A record is taken before the sync and published after it. There are no locks, because any of the
 * processes that share a folder may be frozen or killed at any point.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { HEAD_BYTES = 16 << 10, BUFFER_BYTES = 64 << 10, PATH_BYTES = 2 * PATH_MAX };

static const struct timespec SLOW_SYNC = {.tv_nsec = 40 * 1000 * 1000};

/* A record that is missing would be blamed on the program under test. */
static void require(int succeeded, const char *action) {
    if (!succeeded) {
        fprintf(stderr, "record_syncs: cannot %s: %s\n", action, strerror(errno));
        abort();
    }
}

static int find_listed_folder(const char *open_file, char *folder) {
    char path[PATH_MAX] = {0};
    const char *list = getenv("HEADRACE_RECORD_SYNCS");
    if (!list || readlink(open_file, path, sizeof path - 1) < 0) return 0;
    while (*list) {
        size_t length = strcspn(list, ":");
        if (length && strncmp(path, list, length) == 0 && path[length] == '/') {
            snprintf(folder, PATH_MAX, "%.*s", (int)length, list);
            return 1;
        }
        list += length + (list[length] == ':');
    }
    return 0;
}

static void append(int record, const void *bytes, ssize_t length) {
    require(length >= 0 && write(record, bytes, length) == length, "write a record");
}

static void write_draft(const char *draft, const char *open_file, const struct stat *status) {
    int source = open(open_file, O_RDONLY | O_CLOEXEC);
    int record = open(draft, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    char *buffer = malloc(BUFFER_BYTES);
    require(source >= 0 && record >= 0 && buffer, "begin a record");
    if (S_ISDIR(status->st_mode)) {
        ssize_t length;
        while ((length = getdents64(source, buffer, BUFFER_BYTES)) > 0)
            append(record, buffer, length);
    } else {
        uint64_t length = status->st_size;
        append(record, &length, sizeof length);
        append(record, buffer, read(source, buffer, length < HEAD_BYTES ? length : HEAD_BYTES));
    }
    free(buffer);
    close(record);
    close(source);
}

static void delete_older(const char *records, const char *time) {
    DIR *folder = opendir(records);
    require(folder != NULL, "list the records");
    for (struct dirent *entry; (entry = readdir(folder));)
        if (!strchr(entry->d_name, '.') && strcmp(entry->d_name, time) < 0)
            unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
}

static int sync_and_record(long call, int fd) {
    char open_file[32], folder[PATH_MAX];
    snprintf(open_file, sizeof open_file, "/proc/self/fd/%d", fd);
    if (!find_listed_folder(open_file, folder)) return syscall(call, fd);

    struct timespec now;
    struct stat status;
    clock_gettime(CLOCK_MONOTONIC, &now);
    require(fstat(fd, &status) == 0, "inspect a file");
    uintmax_t inode = status.st_ino;

    char time[64], records[PATH_MAX + 32], draft[PATH_BYTES], path[PATH_BYTES];
    snprintf(time, sizeof time, "%012jd%09ld-%d", (intmax_t)now.tv_sec, now.tv_nsec, gettid());
    snprintf(records, sizeof records, "%s.synced/%ju", folder, inode);
    snprintf(draft, sizeof draft, "%s/%s.draft", records, time);
    require(mkdir(records, 0755) == 0 || errno == EEXIST, "make a folder for records");
    write_draft(draft, open_file, &status);
    if (S_ISREG(status.st_mode)) {
        snprintf(path, sizeof path, "%s/kept/%ju", folder, inode);
        int linked = linkat(AT_FDCWD, open_file, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
        require(linked || errno == EEXIST || errno == ENOENT, "keep a file");
    }

    snprintf(path, sizeof path, "%s.synced/slow", folder);
    if (access(path, F_OK) == 0) nanosleep(&SLOW_SYNC, NULL);
    if (syscall(call, fd) != 0) return -1;
    snprintf(path, sizeof path, "%s/%s", records, time);
    require(rename(draft, path) == 0, "publish a record");
    delete_older(records, time);
    return 0;
}

int fsync(int fd) { return sync_and_record(SYS_fsync, fd); }

int fdatasync(int fd) { return sync_and_record(SYS_fdatasync, fd); }

// For LD_PRELOAD: sends KILL_SIGNAL to the first process just before the KILL_AT-th change to the file system that it
// or its children make. Each change adds a letter to KILL_COUNTER: j for the journal, d for dsdoctor, i for an installer.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((constructor)) static void choose_victim(void) {
    char pid[16];
    snprintf(pid, sizeof pid, "%d", getpid());
    setenv("KILL_VICTIM", pid, 0);
}

static void count(const char *path) {
    const char *under = getenv("KILL_UNDER");
    if (!under || (path[0] == '/' && !strstr(path, under)) || strstr(path, "__pycache__")) return;
    int victim = atoi(getenv("KILL_VICTIM")), number = atoi(getenv("KILL_SIGNAL"));
    int counter = syscall(SYS_openat, AT_FDCWD, getenv("KILL_COUNTER"), O_WRONLY | O_APPEND | O_CREAT, 0600);
    write(counter, strstr(path, "journal.json") ? "j" : getpid() == victim ? "d" : "i", 1);
    long changes = lseek(counter, 0, SEEK_CUR);
    close(counter);
    if (changes == atol(getenv("KILL_AT"))) {
        kill(victim, number);
        if (number == SIGKILL) raise(SIGKILL);
    }
}

// Every argument of these functions fits a register, so one signature serves for all.
#define HOOK(name, path, is_a_change)                                              \
    long hook_##name(long a, long b, long c, long d, long e) __asm__(#name);       \
    long hook_##name(long a, long b, long c, long d, long e) {                     \
        if (is_a_change) count((const char *)path);                                \
        return ((long (*)(long, long, long, long, long))dlsym(RTLD_NEXT, #name))(a, b, c, d, e); \
    }

HOOK(open64, a, b & O_ACCMODE)
HOOK(mkdir, a, 1)
HOOK(rmdir, a, 1)
HOOK(unlink, a, 1)
HOOK(unlinkat, b, 1)
HOOK(rename, b, 1)
HOOK(link, b, 1)
HOOK(linkat, d, 1)
HOOK(symlink, b, 1)

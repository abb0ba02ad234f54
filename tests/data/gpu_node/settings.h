/* The simulated node is described by variables, which tests/gpu_node.py sets. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_GPUS 16

static inline const char* text(const char* name) { return getenv(name) ? getenv(name) : ""; }
static inline long number(const char* name) { return atol(text(name)); }
static inline void uuid_of(int gpu, char* uuid) { sprintf(uuid, "GPU-%d1111111-2222-3333-4444-555555555555", gpu); }

/* FAKE_STATE_3=full, busy or broken. */
static inline int is(int gpu, const char* state)
{
    char name[32];
    sprintf(name, "FAKE_STATE_%d", gpu);
    return strcmp(text(name), state) == 0;
}

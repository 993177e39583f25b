/* Threads that share the tasks of one step at a time. */
#ifndef TENSORMILL_POOL_H
#define TENSORMILL_POOL_H

#include <stdbool.h>

#include "program.h"

typedef struct {
  kernel run;
  uint32_t tasks;
  char *const *arguments;
  int32_t *status;
  /* Whether its tasks take denormal floats for zero. */
  bool flushes;
} job;

typedef struct pool pool;

/* `threads` counts the caller's. NULL if memory or threads run out. */
pool *pool_create(int32_t threads, size_t scratch_bytes);
void pool_destroy(pool *self);

/* One caller at a time has the pool. It is false for the others, and in a forked child. */
bool pool_acquire(pool *self);
void pool_release(pool *self);

/* Returns when every task is done. With no pool, the caller does them all. */
void pool_run(pool *self, const job *work, char *scratch);

#endif

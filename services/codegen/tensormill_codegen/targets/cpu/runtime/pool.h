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
  const int64_t *sizes;
  /* Each thread has so many bytes of it. */
  char *scratch;
  size_t scratch_bytes;
  bool backwards;
} job;

typedef struct pool pool;

/* `threads` counts the caller's. NULL if memory or threads run out. */
pool *pool_create(int32_t threads);
void pool_destroy(pool *self);

/* It is 1 for no pool. */
size_t pool_size(const pool *self);

/* One caller at a time has the pool. It is false for the others, and in a forked child. */
bool pool_acquire(pool *self);
void pool_release(pool *self);

/* Returns when every task is done. With no pool, the caller does them all. */
void pool_run(pool *self, const job *work);

#endif

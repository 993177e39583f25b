/* Each thread starts on its own run of tasks, so that neighbouring steps find their data in the
 * same cache, and then takes from the far end of the others' runs.
 */
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Waking a thread costs more than most steps take, so a helper first waits by spinning. Every
 * so often it yields, in case there are more threads than processors.
 */
enum { SPINS_PER_YIELD = 256, SPINS_BEFORE_SLEEP = 1 << 15, LINE = 128 };
/* Bits of x86's MXCSR. */
enum { FLUSH_TO_ZERO = 1 << 15, DENORMALS_ARE_ZERO = 1 << 6 };

typedef struct {
  /* The next task in the low half, and the end of the run in the high half. */
  _Alignas(LINE) _Atomic uint64_t tasks;
  pool *owner;
  pthread_t thread;
} member;

struct pool {
  /* Read only after claiming a task: the job cannot change while one is unfinished. */
  _Alignas(LINE) job work;
  /* That of `work`, which a thread may read only once it holds a task. */
  _Atomic bool backwards;
  _Atomic uint32_t round;
  _Alignas(LINE) _Atomic uint32_t unfinished;
  _Alignas(LINE) _Atomic int32_t sleepers;
  atomic_bool taken, stopping;
  pthread_mutex_t lock;
  pthread_cond_t wake;
  pid_t process;
  int32_t size, started;
  member members[];
};

static void relax(uint32_t spins) {
  if (spins % SPINS_PER_YIELD == 0) sched_yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

/* The thread's own floating-point settings are back before any other code runs. */
static void run_task(const job *work, uint32_t task, int32_t thread) {
  char *scratch = work->scratch + (size_t)thread * work->scratch_bytes;
#if defined(__x86_64__)
  if (work->flushes) {
    uint32_t before = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(before | FLUSH_TO_ZERO | DENORMALS_ARE_ZERO);
    work->run(task, work->status, work->arguments, scratch, work->sizes);
    __builtin_ia32_ldmxcsr(before);
    return;
  }
#endif
  work->run(task, work->status, work->arguments, scratch, work->sizes);
}

static bool claim(member *from, bool front, uint32_t *task) {
  uint64_t seen = atomic_load_explicit(&from->tasks, memory_order_relaxed);
  for (;;) {
    uint32_t next = (uint32_t)seen, end = (uint32_t)(seen >> 32);
    if (next >= end) return false;
    *task = front ? next : end - 1;
    uint64_t rest = front ? seen + 1 : seen - ((uint64_t)1 << 32);
    if (atomic_compare_exchange_weak(&from->tasks, &seen, rest)) return true;
  }
}

static void help(pool *self, int32_t me) {
  uint32_t task, done = 0;
  bool backwards = atomic_load_explicit(&self->backwards, memory_order_relaxed);
  for (int32_t i = 0; i < self->size; i++) {
    while (claim(&self->members[(me + i) % self->size], (i == 0) != backwards, &task)) {
      run_task(&self->work, task, me);
      done++;
    }
  }
  if (done) atomic_fetch_sub(&self->unfinished, done);
}

static void await_round(pool *self, uint32_t seen) {
  for (uint32_t spins = 1; spins < SPINS_BEFORE_SLEEP; spins++) {
    if (atomic_load(&self->round) != seen) return;
    relax(spins);
  }
  pthread_mutex_lock(&self->lock);
  atomic_fetch_add(&self->sleepers, 1);
  while (atomic_load(&self->round) == seen) pthread_cond_wait(&self->wake, &self->lock);
  atomic_fetch_sub(&self->sleepers, 1);
  pthread_mutex_unlock(&self->lock);
}

static void start_round(pool *self) {
  atomic_fetch_add(&self->round, 1);
  if (atomic_load(&self->sleepers)) {
    pthread_mutex_lock(&self->lock);
    pthread_cond_broadcast(&self->wake);
    pthread_mutex_unlock(&self->lock);
  }
}

static void *serve(void *argument) {
  member *me = argument;
  pool *self = me->owner;
  for (;;) {
    uint32_t seen = atomic_load(&self->round);
    if (atomic_load(&self->stopping)) return NULL;
    help(self, (int32_t)(me - self->members));
    await_round(self, seen);
  }
}

pool *pool_create(int32_t threads) {
  size_t bytes = sizeof(pool) + (size_t)threads * sizeof(member);
  pool *self = aligned_alloc(LINE, bytes);
  if (!self) return NULL;
  memset(self, 0, bytes);
  pthread_mutex_init(&self->lock, NULL);
  pthread_cond_init(&self->wake, NULL);
  self->process = getpid();
  self->size = threads;

  /* The helpers inherit this mask, so the program's signals never go to them. */
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (self->started = 1; self->started < threads; self->started++) {
    member *helper = &self->members[self->started];
    helper->owner = self;
    if (pthread_create(&helper->thread, NULL, serve, helper)) break;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (self->started == threads) return self;
  pool_destroy(self);
  return NULL;
}

void pool_destroy(pool *self) {
  if (!self) return;
  if (self->process == getpid()) {
    atomic_store(&self->stopping, true);
    start_round(self);
    for (int32_t i = 1; i < self->started; i++) pthread_join(self->members[i].thread, NULL);
    pthread_cond_destroy(&self->wake);
    pthread_mutex_destroy(&self->lock);
  }
  free(self);
}

size_t pool_size(const pool *self) { return self ? (size_t)self->size : 1; }

bool pool_acquire(pool *self) {
  return self && self->process == getpid() && !atomic_exchange(&self->taken, true);
}

void pool_release(pool *self) {
  if (self) atomic_store(&self->taken, false);
}

void pool_run(pool *self, const job *work) {
  if (!self || work->tasks == 1) {
    for (uint32_t i = 0; i < work->tasks; i++)
      run_task(work, work->backwards ? work->tasks - 1 - i : i, 0);
    return;
  }
  self->work = *work;
  atomic_store_explicit(&self->backwards, work->backwards, memory_order_relaxed);
  atomic_store(&self->unfinished, work->tasks);
  for (int32_t i = 0; i < self->size; i++) {
    uint64_t first = (uint64_t)work->tasks * (uint64_t)i / (uint64_t)self->size;
    uint64_t end = (uint64_t)work->tasks * (uint64_t)(i + 1) / (uint64_t)self->size;
    atomic_store_explicit(&self->members[i].tasks, end << 32 | first, memory_order_release);
  }
  start_round(self);
  help(self, 0);
  for (uint32_t spins = 1; atomic_load(&self->unfinished); spins++) relax(spins);
}

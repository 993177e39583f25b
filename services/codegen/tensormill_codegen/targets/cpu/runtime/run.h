/* One run: its memory, and the walk over the program's steps. */
#ifndef TENSORMILL_RUN_H
#define TENSORMILL_RUN_H

#include "memory.h"
#include "pool.h"

/* What one run needs for itself. It is kept for the next. */
typedef struct {
  block arena;
  heap buffers;
  char **bases, **arguments;
  int64_t *sizes;
} workspace;

typedef struct {
  /* NULL while the constants are prepared. */
  const entry *entry;
  workspace *space;
  pool *helpers;
  /* The caller gives either buffers and perhaps their shapes' places, or results to fill in. */
  void *const *outputs;
  int64_t *const *output_shapes;
  tensormill_result *results;
  /* If it is given, it holds the states. */
  tensormill_session *session;
  double *seconds;
  tensormill_observer observer;
  tensormill_layout_observer layout_observer;
  tensormill_poll should_stop;
  void *context;
} run;

enum { FAILURE_BYTES = 1024 };
extern _Thread_local const char *failed_layer;
extern _Thread_local char failure[FAILURE_BYTES];

/* NULL if memory runs out. */
workspace *workspace_create(size_t arena_bytes);
void workspace_destroy(workspace *self);

/* Checks the inputs' shapes and puts them into their slots. NULL means the typical ones. */
tensormill_status bind_shapes(const run *self, const int64_t *const *shapes);
tensormill_status walk(const run *self, int32_t first_step, int32_t end_step);

/* Checks the arguments, and runs a signature. */
tensormill_status start_run(tensormill_model *model, int32_t signature, const void *const *inputs,
                            const int64_t *const *shapes, run self);

/* Gives a state's memory, laid out with room for so many rows, or else NULL. */
char *state_with_pitch(tensormill_session *session, int32_t input, int64_t pitch);

/* Keeps the program as it is from now on, and tells whether this processor runs it. */
bool settle_on_program(void);

#endif

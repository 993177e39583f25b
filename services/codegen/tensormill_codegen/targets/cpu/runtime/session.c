/* Sessions. Where a state's input and its output are one buffer, a run only writes the new rows.
 * Any other state's output takes the place of its input afterwards.
 */
#include <stdlib.h>
#include <string.h>

#include "run.h"

enum { ALIGNMENT = 64 };

typedef struct {
  /* NULL for an input that is no state. */
  const state_pair *pair;
  char *data;
  size_t capacity;
  /* How many rows there is room for under each index of the axes before theirs. */
  int64_t pitch;
  int32_t rank;
  int64_t shape[TENSORMILL_MOST_AXES];
} state;

struct tensormill_session {
  tensormill_model *model;
  state *first;
  /* One for each of the signature's inputs, or outputs. */
  state *states;
  const void **inputs;
  const int64_t **shapes;
  tensormill_result *results;
};

static const entry *first_entry(void) { return P->entries; }

static int64_t *rows_of(state *own) { return &own->shape[own->pair->axis]; }

int32_t tensormill_get_state(int32_t output, int32_t *axis) {
  if (output < 0 || output >= first_entry()->signature.output_count) return -1;
  if (axis) *axis = first_entry()->states[output].axis;
  return first_entry()->states[output].input;
}

void tensormill_session_destroy(tensormill_session *self) {
  if (!self) return;
  for (int32_t i = 0; self->states && i < first_entry()->signature.input_count; i++)
    free(self->states[i].data);
  free(self->states);
  free(self->inputs);
  free(self->shapes);
  free(self->results);
  free(self);
}

tensormill_status tensormill_session_create(tensormill_model *model, tensormill_session **session) {
  if (session) *session = NULL;
  if (!model || !session) return TENSORMILL_BAD_ARGUMENT;
  const entry *e = first_entry();
  size_t inputs = (size_t)e->signature.input_count + 1, outputs = (size_t)e->signature.output_count;
  tensormill_session *self = calloc(1, sizeof *self);
  if (!self || !(self->states = calloc(inputs, sizeof *self->states)) ||
      !(self->inputs = calloc(inputs, sizeof *self->inputs)) ||
      !(self->shapes = calloc(inputs, sizeof *self->shapes)) ||
      !(self->results = calloc(outputs, sizeof *self->results))) {
    tensormill_session_destroy(self);
    return TENSORMILL_OUT_OF_MEMORY;
  }
  self->model = model;
  for (const state_pair *pair = e->states; pair < e->states + outputs; pair++) {
    if (pair->input < 0) continue;
    const tensormill_tensor *t = &e->inputs[pair->input];
    state *own = &self->states[pair->input];
    own->pair = pair;
    own->rank = t->rank;
    for (int32_t axis = 0; axis < t->rank; axis++)
      own->shape[axis] = t->axes[axis].least ? t->axes[axis].least : t->axes[axis].most > 0;
    *rows_of(own) = 0;
    if (!self->first) self->first = own;
  }
  if (!self->first) {
    tensormill_session_destroy(self);
    return TENSORMILL_BAD_ARGUMENT;
  }
  *session = self;
  return TENSORMILL_OK;
}

char *state_with_pitch(tensormill_session *self, int32_t input, int64_t pitch) {
  state *own = &self->states[input];
  if (own->data && pitch == own->pitch) return own->data;
  size_t runs = 1, row = (size_t)own->pair->element_bytes;
  for (int32_t axis = 0; axis < own->rank; axis++)
    if (axis != own->pair->axis) *(axis < own->pair->axis ? &runs : &row) *= (size_t)own->shape[axis];
  size_t old = (size_t)own->pitch * row, new = (size_t)pitch * row, capacity = own->capacity;
  char *data = own->data;
  if (!data || runs * new > capacity) {
    /* The spare half takes no memory until it is written. */
    capacity = (2 * runs * new / ALIGNMENT + 1) * ALIGNMENT;
    if (!has_memory(runs * new) || !(data = aligned_alloc(ALIGNMENT, capacity))) return NULL;
  }
  for (size_t i = 0; own->data && i < runs; i++) {
    size_t run = new > old ? runs - 1 - i : i; /* so that none lands on one that is yet to move */
    memmove(data + run * new, own->data + run * old, (size_t)*rows_of(own) * row);
  }
  if (data != own->data) free(own->data);
  own->capacity = capacity;
  own->pitch = pitch;
  return own->data = data;
}

static void take_over(state *own, const tensormill_result *result) {
  memcpy(own->shape, result->shape, (size_t)own->rank * sizeof *own->shape);
  if (own->pair->pitch >= 0) return;
  free(own->data);
  own->data = result->data;
  own->capacity = result->bytes;
  own->pitch = *rows_of(own);
}

tensormill_status tensormill_session_run(tensormill_session *self, const void *const *inputs,
                                         const int64_t *const *input_shapes,
                                         tensormill_result *results) {
  if (!self || !inputs || !input_shapes || !results) return TENSORMILL_BAD_ARGUMENT;
  const entry *e = first_entry();
  for (int32_t i = 0; i < e->signature.input_count; i++) {
    state *own = &self->states[i];
    if (own->pair && own->pair->pitch < 0 && !state_with_pitch(self, i, *rows_of(own)))
      return TENSORMILL_OUT_OF_MEMORY;
    self->inputs[i] = own->pair ? own->data : *inputs++;
    self->shapes[i] = own->pair ? own->shape : *input_shapes++;
  }
  run asked = {.results = self->results, .session = self};
  tensormill_status status = start_run(self->model, 0, self->inputs, self->shapes, asked);
  for (int32_t i = 0; i < e->signature.output_count; i++) {
    if (e->states[i].input < 0)
      *results++ = self->results[i];
    else if (!status)
      take_over(&self->states[e->states[i].input], &self->results[i]);
  }
  return status;
}

int64_t tensormill_session_length(const tensormill_session *self) {
  return self ? *rows_of(self->first) : 0;
}

tensormill_status tensormill_session_rewind(tensormill_session *self, int64_t rows) {
  if (!self || rows < 0) return TENSORMILL_BAD_ARGUMENT;
  state *end = self->states + first_entry()->signature.input_count;
  for (state *own = self->states; own < end; own++)
    if (own->pair && own->pair->follows && rows > *rows_of(own)) return TENSORMILL_BAD_ARGUMENT;
  for (state *own = self->states; own < end; own++)
    if (own->pair && own->pair->follows) *rows_of(own) -= rows;
  return TENSORMILL_OK;
}

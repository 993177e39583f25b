/* Sessions. A state's input and its output are one buffer, so a run only writes the new rows. */
#include <stdlib.h>
#include <string.h>

#include "run.h"

enum { ALIGNMENT = 64 };

typedef struct {
  bool is_state;
  char *data;
  size_t capacity, row_bytes;
  int64_t shape[TENSORMILL_MOST_AXES];
} state;

struct tensormill_session {
  tensormill_model *model;
  int64_t length;
  /* One for each of the signature's inputs, or outputs. */
  state *states;
  const void **inputs;
  const int64_t **shapes;
  tensormill_result *results;
};

static const entry *first_entry(void) { return the_program.entries; }

static int32_t state_of(int32_t output) { return the_program.lists[first_entry()->states + output]; }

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
  for (int32_t i = 0; i < e->signature.output_count; i++) {
    if (state_of(i) < 0) continue;
    const tensormill_tensor *t = &e->inputs[state_of(i)];
    state *own = &self->states[state_of(i)];
    own->is_state = true;
    own->row_bytes = e->outputs[i].bytes / (size_t)e->outputs[i].shape[0];
    memcpy(own->shape, t->shape, (size_t)t->rank * sizeof *t->shape);
    self->model = model;
  }
  if (!self->model) {
    tensormill_session_destroy(self);
    return TENSORMILL_BAD_ARGUMENT;
  }
  *session = self;
  return TENSORMILL_OK;
}

char *grown_state(tensormill_session *self, int32_t input, size_t bytes) {
  state *own = &self->states[input];
  if (own->data && bytes <= own->capacity) return own->data;
  /* The spare half takes no memory until it is written. */
  size_t capacity = (2 * bytes / ALIGNMENT + 1) * ALIGNMENT;
  char *data = has_memory(bytes) ? aligned_alloc(ALIGNMENT, capacity) : NULL;
  if (!data) return NULL;
  if (own->data) memcpy(data, own->data, (size_t)self->length * own->row_bytes);
  free(own->data);
  own->capacity = capacity;
  return own->data = data;
}

tensormill_status tensormill_session_run(tensormill_session *self, const void *const *inputs,
                                         const int64_t *const *input_shapes,
                                         tensormill_result *results) {
  if (!self || !inputs || !input_shapes || !results) return TENSORMILL_BAD_ARGUMENT;
  const tensormill_signature *s = &first_entry()->signature;
  for (int32_t i = 0; i < s->input_count; i++) {
    state *own = &self->states[i];
    own->shape[0] = self->length;
    self->inputs[i] = own->is_state ? own->data : *inputs++;
    self->shapes[i] = own->is_state ? own->shape : *input_shapes++;
  }
  run asked = {.results = self->results, .session = self};
  tensormill_status status = start_run(self->model, 0, self->inputs, self->shapes, asked);
  for (int32_t i = 0; i < s->output_count; i++) {
    if (state_of(i) < 0)
      *results++ = self->results[i];
    else if (!status)
      self->length = self->results[i].shape[0];
  }
  return status;
}

int64_t tensormill_session_length(const tensormill_session *self) { return self ? self->length : 0; }

tensormill_status tensormill_session_rewind(tensormill_session *self, int64_t rows) {
  if (!self || rows < 0 || rows > self->length) return TENSORMILL_BAD_ARGUMENT;
  self->length -= rows;
  return TENSORMILL_OK;
}

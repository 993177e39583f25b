/* The functions of model.h. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "run.h"

enum { MAX_THREADS = 256, IDLE_WORKSPACES = 64, SEED_BITS = 60 };

struct tensormill_model {
  block constants;
  pool *helpers;
  atomic_bool is_alone;
  _Atomic uint64_t seed, runs;
  _Atomic(workspace *) idle[IDLE_WORKSPACES];
};

static workspace *take_workspace(tensormill_model *model) {
  for (int i = 0; i < IDLE_WORKSPACES; i++) {
    workspace *found = atomic_exchange(&model->idle[i], NULL);
    if (found) return found;
  }
  return workspace_create(P->arena_bytes);
}

static void return_workspace(tensormill_model *model, workspace *space) {
  for (int i = 0; space && i < IDLE_WORKSPACES; i++) space = atomic_exchange(&model->idle[i], space);
  workspace_destroy(space);
}

int32_t tensormill_api_version(void) { return TENSORMILL_API_VERSION; }

int32_t tensormill_signature_count(void) { return P->entry_count; }

const tensormill_signature *tensormill_get_signature(int32_t signature) {
  return signature >= 0 && signature < P->entry_count ? &P->entries[signature].signature : NULL;
}

const tensormill_tensor *tensormill_get_input(int32_t signature, int32_t input) {
  const tensormill_signature *s = tensormill_get_signature(signature);
  return s && input >= 0 && input < s->input_count ? &P->entries[signature].inputs[input] : NULL;
}

const tensormill_tensor *tensormill_get_output(int32_t signature, int32_t output) {
  const tensormill_signature *s = tensormill_get_signature(signature);
  return s && output >= 0 && output < s->output_count ? &P->entries[signature].outputs[output] : NULL;
}

static tensormill_status prepare(tensormill_model *model, const void *weights, int32_t threads) {
  if (!reserve(&model->constants, P->constants_bytes)) return TENSORMILL_OUT_OF_MEMORY;
  if (threads > 1 && !(model->helpers = pool_create(threads))) return TENSORMILL_OUT_OF_MEMORY;
  run preparing = {.space = workspace_create(P->preparing_arena_bytes), .helpers = model->helpers};
  if (!preparing.space) return TENSORMILL_OUT_OF_MEMORY;
  preparing.space->bases[BASE_CONSTANTS] = model->constants.data;
  preparing.space->bases[BASE_WEIGHTS] = (char *)weights;
  tensormill_status status = walk(&preparing, 0, P->preparing_steps);
  workspace_destroy(preparing.space);
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  tensormill_seed(model, ((uint64_t)time.tv_sec << 30) + time.tv_nsec + (uintptr_t)model);
  return status;
}

tensormill_status tensormill_create(const void *weights, size_t bytes, int32_t threads,
                                    tensormill_model **model) {
  if (!model) return TENSORMILL_BAD_ARGUMENT;
  *model = NULL;
  if (!weights || (uintptr_t)weights % 8 || threads < 1 || threads > MAX_THREADS)
    return TENSORMILL_BAD_ARGUMENT;
  if (!settle_on_program()) return TENSORMILL_WRONG_PROCESSOR;
  if (bytes != P->weights_bytes || memcmp(weights, P->fingerprint, FINGERPRINT_BYTES))
    return TENSORMILL_BAD_WEIGHTS;
  tensormill_model *self = calloc(1, sizeof *self);
  tensormill_status status = self ? prepare(self, weights, threads) : TENSORMILL_OUT_OF_MEMORY;
  if (status)
    tensormill_destroy(self);
  else
    *model = self;
  return status;
}

tensormill_status tensormill_open(const char *path, int32_t threads, tensormill_model **model) {
  if (!path || !model) return TENSORMILL_BAD_ARGUMENT;
  *model = NULL;
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return TENSORMILL_BAD_WEIGHTS;
  size_t bytes = (size_t)lseek(file, 0, SEEK_END);
  void *weights = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (weights == MAP_FAILED) return TENSORMILL_BAD_WEIGHTS;
  tensormill_status status = tensormill_create(weights, bytes, threads, model);
  munmap(weights, bytes);
  return status;
}

void tensormill_destroy(tensormill_model *model) {
  if (!model) return;
  pool_destroy(model->helpers);
  for (int i = 0; i < IDLE_WORKSPACES; i++) workspace_destroy(model->idle[i]);
  unreserve(&model->constants);
  free(model);
}

void tensormill_use_helpers(tensormill_model *model, int32_t uses) {
  model->is_alone = !uses;
  /* Other kernels may run now. What the last ones left must not hide their faults from a check. */
  for (int i = 0; i < IDLE_WORKSPACES; i++) workspace_destroy(atomic_exchange(&model->idle[i], NULL));
}

void tensormill_seed(tensormill_model *model, uint64_t seed) {
  model->seed = (seed ^ seed >> SEED_BITS) & ((1ull << SEED_BITS) - 1);
  model->runs = 0;
}

static bool all_given(const void *const *buffers, const tensormill_tensor *tensors, int32_t count,
                      const int64_t *const *shapes) {
  for (int32_t i = 0; i < count; i++) {
    if (!buffers || (shapes && !shapes[i] && tensors[i].rank)) return false;
    bool is_empty = !shapes && !tensors[i].bytes;
    for (int32_t axis = 0; shapes && axis < tensors[i].rank; axis++) is_empty |= !shapes[i][axis];
    if (!buffers[i] && !is_empty) return false;
  }
  return true;
}

tensormill_status start_run(tensormill_model *model, int32_t signature, const void *const *inputs,
                            const int64_t *const *shapes, run self) {
  const tensormill_signature *s = tensormill_get_signature(signature);
  const entry *e = self.entry = s ? &P->entries[signature] : NULL;
  failed_layer = NULL;
  failure[0] = 0;
  if (s && self.results) memset(self.results, 0, s->output_count * sizeof *self.results);
  if (!model || !e || !all_given(inputs, e->inputs, s->input_count, shapes))
    return TENSORMILL_BAD_ARGUMENT;
  if (!self.results && !all_given((const void *const *)self.outputs, e->outputs, s->output_count, NULL))
    return TENSORMILL_BAD_ARGUMENT;
  for (int32_t i = 0; !self.results && !self.output_shapes && i < s->output_count; i++)
    if (e->outputs[i].bounded_axis >= 0) return TENSORMILL_BAD_ARGUMENT;
  if (!(self.space = take_workspace(model))) return TENSORMILL_OUT_OF_MEMORY;
  self.space->bases[BASE_CONSTANTS] = model->constants.data;
  for (int32_t i = 0; i < s->input_count; i++)
    self.space->bases[BASE_FIRST_INPUT + i] = (char *)inputs[i];
  for (int32_t i = 0; self.seconds && i < s->layer_count; i++) self.seconds[i] = 0;

  tensormill_status status = s->is_open || shapes ? bind_shapes(&self, shapes) : TENSORMILL_OK;
  if (!status) {
    self.space->sizes[SLOT_SEED] = (int64_t)model->seed;
    self.space->sizes[SLOT_RUNS] = (int64_t)model->runs++;
    self.space->sizes[SLOT_IN_SESSION] = self.session != NULL;
    self.helpers = !model->is_alone && pool_acquire(model->helpers) ? model->helpers : NULL;
    status = walk(&self, e->first_step, e->end_step);
    pool_release(self.helpers);
  }
  return_workspace(model, self.space);
  for (int32_t i = 0; status && self.results && i < s->output_count; i++) {
    free(self.results[i].data);
    self.results[i].data = NULL;
  }
  return status;
}

tensormill_status tensormill_profile(tensormill_model *model, int32_t signature,
                                     const void *const *inputs, void *const *outputs,
                                     int64_t *const *output_shapes, double *seconds,
                                     tensormill_observer observer, void *context) {
  run asked = {.outputs = outputs, .output_shapes = output_shapes, .seconds = seconds,
               .observer = observer, .context = context};
  return start_run(model, signature, inputs, NULL, asked);
}

tensormill_status tensormill_run(tensormill_model *model, int32_t signature,
                                 const void *const *inputs, void *const *outputs,
                                 int64_t *const *output_shapes) {
  return tensormill_profile(model, signature, inputs, outputs, output_shapes, NULL, NULL, NULL);
}

tensormill_status tensormill_profile_shaped(tensormill_model *model, int32_t signature,
                                            const void *const *inputs,
                                            const int64_t *const *input_shapes,
                                            tensormill_result *results, double *seconds,
                                            tensormill_layout_observer observer,
                                            tensormill_poll should_stop, void *context) {
  run asked = {.results = results, .seconds = seconds, .layout_observer = observer,
               .should_stop = should_stop, .context = context};
  return start_run(model, signature, inputs, input_shapes, asked);
}

tensormill_status tensormill_run_shaped(tensormill_model *model, int32_t signature,
                                        const void *const *inputs,
                                        const int64_t *const *input_shapes,
                                        tensormill_result *results) {
  return tensormill_profile_shaped(model, signature, inputs, input_shapes, results, NULL, NULL, NULL,
                                   NULL);
}

const char *tensormill_status_text(tensormill_status status) {
  switch (status) {
    case TENSORMILL_OK: return "done";
    case TENSORMILL_BAD_ARGUMENT: return "an argument is missing, misaligned or out of range";
    case TENSORMILL_OUT_OF_MEMORY: return "there is not enough memory, or no more threads";
    case TENSORMILL_BAD_WEIGHTS: return "the weights cannot be read, or belong to another model";
    case TENSORMILL_WRONG_PROCESSOR: return "this processor lacks instructions that the model uses";
    case TENSORMILL_BAD_INDEX: return "an index is out of range, or two lengths differ";
    case TENSORMILL_ZERO_DIVISOR: return "integer division by zero";
    case TENSORMILL_NOT_FINITE: return "a value that is to be quantized is NaN, infinite or nearly so";
    case TENSORMILL_HALF_OVERFLOW: return "a value is too large for f16";
    case TENSORMILL_BAD_SIZE: return "a size is out of range, or two sizes do not agree";
    case TENSORMILL_STOPPED: return "the run was stopped";
  }
  return "unknown status";
}

const char *tensormill_failed_layer(void) { return failed_layer ? failed_layer : ""; }

const char *tensormill_failure(void) { return failure; }

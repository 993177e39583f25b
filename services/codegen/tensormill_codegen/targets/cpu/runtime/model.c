/* The functions of model.h. All arithmetic is in the generated kernels. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

#include "pool.h"

enum { MAX_THREADS = 256, IDLE_WORKSPACES = 64, HUGE_PAGE = 2 << 20 };

typedef struct {
  char *data, *mapping;
  size_t mapped;
} block;

/* What one run needs for itself. */
typedef struct {
  block arena, scratch;
  char **bases;
  int64_t *lengths;
  char *arguments[];
} workspace;

struct tensormill_model {
  block constants;
  pool *helpers;
  _Atomic(workspace *) idle[IDLE_WORKSPACES];
};

static const program *const P = &the_program;
static _Thread_local const char *failed_layer;

/* Weights are read from end to end on every run, which small pages would slow down. */
static bool reserve(block *self, size_t bytes) {
  size_t alignment = bytes >= HUGE_PAGE / 2 ? HUGE_PAGE : 1;
  size_t used = (bytes / alignment + 1) * alignment;
  char *mapping = mmap(NULL, used + alignment, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return false;
  *self = (block){mapping + -(uintptr_t)mapping % alignment, mapping, used + alignment};
  if (alignment > 1) madvise(self->data, used, MADV_HUGEPAGE);
  return true;
}

static void unreserve(block *self) {
  if (self->mapping) munmap(self->mapping, self->mapped);
}

static void destroy_workspace(workspace *self) {
  if (!self) return;
  unreserve(&self->arena);
  unreserve(&self->scratch);
  free(self);
}

static workspace *create_workspace(tensormill_model *model, size_t arena_bytes) {
  /* Beside an accelerator, the signatures are parts of a model, with any number of tensors. */
  size_t tensors = 0;
  for (int32_t i = 0; i < P->entry_count; i++) {
    const tensormill_signature *s = &P->entries[i].signature;
    size_t count = (size_t)s->input_count + (size_t)s->output_count;
    if (count > tensors) tensors = count;
  }
  size_t bases = BASE_FIRST_INPUT + tensors + 1;
  size_t pointers = (P->most_arguments + bases) * sizeof(char *);
  workspace *self = calloc(1, sizeof(workspace) + pointers + tensors * sizeof(int64_t));
  if (!self || !reserve(&self->arena, arena_bytes) || !reserve(&self->scratch, P->scratch_bytes)) {
    destroy_workspace(self);
    return NULL;
  }
  self->bases = self->arguments + P->most_arguments;
  self->lengths = (int64_t *)(self->bases + bases);
  self->bases[BASE_ARENA] = self->arena.data;
  self->bases[BASE_CONSTANTS] = model->constants.data;
  return self;
}

static workspace *take_workspace(tensormill_model *model) {
  for (int i = 0; i < IDLE_WORKSPACES; i++) {
    workspace *found = atomic_exchange(&model->idle[i], NULL);
    if (found) return found;
  }
  return create_workspace(model, P->arena_bytes);
}

static void return_workspace(tensormill_model *model, workspace *space) {
  for (int i = 0; space && i < IDLE_WORKSPACES; i++) space = atomic_exchange(&model->idle[i], space);
  destroy_workspace(space);
}

static tensormill_status run_steps(pool *helpers, workspace *space, uint32_t first, uint32_t end,
                                   bool flushes) {
  int32_t status = TENSORMILL_OK;
  for (const step *s = P->steps + first; s < P->steps + end && !status; s++) {
    const place *places = P->arguments + s->first_argument;
    for (uint32_t i = 0; i < s->argument_count; i++)
      space->arguments[i] = space->bases[places[i].base] + places[i].offset;
    job work = {s->run, s->tasks, space->arguments, &status, flushes};
    pool_run(helpers, &work, space->scratch.data);
  }
  return (tensormill_status)status;
}

static bool processor_fits(void) {
#if defined(__x86_64__)
  /* For each level from 2: CPUID leaf 1 ECX, leaf 7 EBX, and the registers that the system saves. */
  static const uint32_t needs[3][3] = {
      {bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B, 0, 0},
      {bit_AVX | bit_FMA | bit_F16C | bit_MOVBE, bit_AVX2 | bit_BMI | bit_BMI2, 0x06},
      {0, bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL, 0xe6},
  };
  uint32_t has[3] = {0}, a, b, c, d;
  __get_cpuid(1, &a, &b, &has[0], &d);
  __get_cpuid_count(7, 0, &a, &has[1], &c, &d);
  if (has[0] & bit_OSXSAVE) __asm__("xgetbv" : "=a"(has[2]), "=d"(d) : "c"(0));
  for (int level = 2; level <= P->x86_level; level++)
    for (int i = 0; i < 3; i++)
      if (needs[level - 2][i] & ~has[i]) return false;
  if (P->needs_dot) {
    /* AVX512-VNNI is in ECX of leaf 7, and AVX-VNNI in EAX of its second subleaf. */
    __get_cpuid_count(7, P->x86_level < 4, &a, &b, &c, &d);
    return P->x86_level < 4 ? a >> 4 & 1 : c >> 11 & 1;
  }
#elif defined(__aarch64__)
  if (P->needs_dot) return getauxval(AT_HWCAP) >> 20 & 1;
#elif defined(__riscv)
  return getauxval(AT_HWCAP) >> ('v' - 'a') & 1;
#endif
  return true;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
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
  if (threads > 1 && !(model->helpers = pool_create(threads, P->scratch_bytes)))
    return TENSORMILL_OUT_OF_MEMORY;
  workspace *space = create_workspace(model, P->preparing_arena_bytes);
  if (!space) return TENSORMILL_OUT_OF_MEMORY;
  space->bases[BASE_WEIGHTS] = (char *)weights;
  tensormill_status status = run_steps(model->helpers, space, 0, P->preparing_steps, false);
  destroy_workspace(space);
  return status;
}

tensormill_status tensormill_create(const void *weights, size_t bytes, int32_t threads,
                                    tensormill_model **model) {
  if (!model) return TENSORMILL_BAD_ARGUMENT;
  *model = NULL;
  if (!weights || (uintptr_t)weights % 8 || threads < 1 || threads > MAX_THREADS)
    return TENSORMILL_BAD_ARGUMENT;
  if (!processor_fits()) return TENSORMILL_WRONG_PROCESSOR;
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
  for (int i = 0; i < IDLE_WORKSPACES; i++) destroy_workspace(model->idle[i]);
  unreserve(&model->constants);
  free(model);
}

static bool all_given(const void *const *buffers, const tensormill_tensor *tensors, int32_t count) {
  for (int32_t i = 0; i < count; i++)
    if (!buffers || (!buffers[i] && tensors[i].bytes)) return false;
  return true;
}

/* The kernels write an output at its greatest shape. This makes it dense at its actual one. */
static void close_gaps(char *data, const tensormill_tensor *t, int64_t length) {
  if (!t->bytes) return;
  size_t rows = 1;
  for (int32_t axis = 0; axis < t->bounded_axis; axis++) rows *= t->shape[axis];
  size_t capacity = t->bytes / rows, used = capacity / t->shape[t->bounded_axis] * length;
  for (size_t row = 1; row < rows; row++) memmove(data + row * used, data + row * capacity, used);
}

tensormill_status tensormill_profile(tensormill_model *model, int32_t signature,
                                     const void *const *inputs, void *const *outputs,
                                     int64_t *const *output_shapes, double *seconds,
                                     tensormill_observer observer, void *context) {
  const tensormill_signature *s = tensormill_get_signature(signature);
  failed_layer = NULL;
  const entry *e = s ? &P->entries[signature] : NULL;
  if (!model || !e || !all_given(inputs, e->inputs, s->input_count) ||
      !all_given((const void *const *)outputs, e->outputs, s->output_count))
    return TENSORMILL_BAD_ARGUMENT;
  for (int32_t i = 0; !output_shapes && i < s->output_count; i++)
    if (e->outputs[i].bounded_axis >= 0) return TENSORMILL_BAD_ARGUMENT;
  workspace *space = take_workspace(model);
  if (!space) return TENSORMILL_OUT_OF_MEMORY;
  char **given = space->bases + BASE_FIRST_INPUT;
  for (int32_t i = 0; i < s->input_count; i++) *given++ = (char *)inputs[i];
  for (int32_t i = 0; i < s->output_count; i++) *given++ = outputs[i];
  *given = (char *)space->lengths;

  pool *helpers = pool_acquire(model->helpers) ? model->helpers : NULL;
  tensormill_status status = TENSORMILL_OK;
  uint32_t first = e->first_step;
  for (int32_t i = 0; i < s->layer_count && !status; first = e->layers[i++].end_step) {
    const layer *l = &e->layers[i];
    double start = seconds ? now() : 0;
    status = run_steps(helpers, space, first, l->end_step, l->flushes);
    if (seconds) seconds[i] = now() - start;
    if (status)
      failed_layer = l->name;
    else if (observer)
      observer(context, i, space->bases[l->result.base] + l->result.offset);
  }
  pool_release(helpers);

  for (int32_t i = 0; output_shapes && i < s->output_count; i++) {
    const tensormill_tensor *t = &e->outputs[i];
    for (int32_t axis = 0; axis < t->rank; axis++) output_shapes[i][axis] = t->shape[axis];
    if (t->bounded_axis >= 0 && !status) {
      output_shapes[i][t->bounded_axis] = space->lengths[i];
      close_gaps(outputs[i], t, space->lengths[i]);
    }
  }
  return_workspace(model, space);
  return status;
}

tensormill_status tensormill_run(tensormill_model *model, int32_t signature,
                                 const void *const *inputs, void *const *outputs,
                                 int64_t *const *output_shapes) {
  return tensormill_profile(model, signature, inputs, outputs, output_shapes, NULL, NULL, NULL);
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
  }
  return "unknown status";
}

const char *tensormill_failed_layer(void) { return failed_layer ? failed_layer : ""; }

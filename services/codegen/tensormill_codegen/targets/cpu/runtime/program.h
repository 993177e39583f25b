/* The tables that the compiler writes for one model, and that the runtime walks. */
#ifndef TENSORMILL_PROGRAM_H
#define TENSORMILL_PROGRAM_H

#include "model.h"

/* What a place's offset is from. The inputs, the outputs and then their lengths follow these. */
enum { BASE_ARENA, BASE_CONSTANTS, BASE_WEIGHTS, BASE_FIRST_INPUT };

enum { FINGERPRINT_BYTES = 32 };

typedef struct {
  int32_t base;
  uint64_t offset;
} place;

typedef void (*kernel)(int64_t task, int32_t *status, char *const *arguments, char *scratch);

typedef struct {
  kernel run;
  uint32_t tasks;
  uint32_t first_argument, argument_count;
} step;

typedef struct {
  const char *name;
  uint32_t end_step;
  /* Whether its steps take denormal floats for zero. */
  int32_t flushes;
  place result;
} layer;

/* One signature. All have the same numbers of inputs and outputs. */
typedef struct {
  tensormill_signature signature;
  const tensormill_tensor *inputs, *outputs;
  const layer *layers;
  uint32_t first_step;
} entry;

typedef struct {
  const entry *entries;
  int32_t entry_count;
  /* The steps that prepare the constants come first, and then each layer's. */
  const step *steps;
  uint32_t preparing_steps;
  const place *arguments;
  uint32_t most_arguments;
  uint64_t preparing_arena_bytes, arena_bytes, constants_bytes, scratch_bytes, weights_bytes;
  /* What weights.bin starts with. */
  const char *fingerprint;
  /* The x86-64 level that the kernels need, or 0. */
  int32_t x86_level;
  /* Whether they need VNNI, or Arm's dot products. */
  int32_t needs_dot;
} program;

extern const program the_program;

#endif

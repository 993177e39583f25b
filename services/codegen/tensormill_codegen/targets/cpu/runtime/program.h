/* The tables that the compiler writes for one model, and that the runtime walks. */
#ifndef TENSORMILL_PROGRAM_H
#define TENSORMILL_PROGRAM_H

#include "model.h"

/* What a place's offset is from. The inputs, the outputs and the heap's buffers follow these. */
enum { BASE_ARENA, BASE_CONSTANTS, BASE_WEIGHTS, BASE_SCRATCH, BASE_FIRST_INPUT };

enum { FINGERPRINT_BYTES = 32 };

typedef struct {
  int32_t base;
  uint64_t offset;
} place;

/* Every size is in a slot of a run's table. Some are constants, and formulas give the others. */
typedef int32_t slot;
enum { SLOT_SEED, SLOT_RUNS, SLOT_IN_SESSION, SLOT_THREADS };
/* What a formula gives when it overflows, or when either operand has. */
#define OVERFLOWED INT64_MIN

typedef struct {
  enum { ADD, MUL, DIV, MIN, MAX, BROADCAST } function;
  slot result, x, y;
} formula;

typedef void (*kernel)(int64_t task, int32_t *status, char *const *arguments, char *scratch,
                       const int64_t *sizes);

/* `place` and `list` below are positions in the program's `places` and `lists`. */
typedef enum {
  LAUNCH,   /* tasks, scratch bytes, first place, number of places */
  CARRY,    /* the same, to copy a state, unless its two places are one */
  COMPUTE,  /* first formula, end */
  MEASURE,  /* symbol, place, least, most */
  CHECK,    /* slack, text, list of texts and slots that ends in -1 */
  ALLOCATE, /* base, bytes */
  GROW,     /* base, bytes */
  RELEASE,  /* base */
  MOVE,     /* base, base that takes its memory */
  OUTPUT,   /* output, bytes, list of its shape */
  START,    /* counter */
  TEST,     /* counter, limit, place of a boolean or -1, step after the loop */
  NEXT,     /* counter, step at the top of the loop */
  LAYER     /* place, further offset, list of its rank, shape and strides */
} action;

typedef struct {
  action does;
  /* The layer that it belongs to, and whether that takes denormal floats for zero. */
  int32_t layer, flushes;
  int32_t a, b, c, d;
  kernel run;
} step;

/* How an output continues an input. */
typedef struct {
  /* The input is -1 for an output that is no state. */
  int32_t input, axis, element_bytes;
  /* How many rows the kernels take its buffer to have room for, or -1 if it is not in place. */
  slot pitch;
  /* Whether it grows with the first state, and so is rewound with it. */
  int32_t follows;
} state_pair;

/* One signature. */
typedef struct {
  tensormill_signature signature;
  const tensormill_tensor *inputs, *outputs;
  /* The text of the first layer's name, and the list of the slots of the inputs' axes. */
  int32_t layer_names, axes;
  int32_t first_step, end_step;
  /* One for each output. */
  const state_pair *states;
} entry;

typedef struct {
  const entry *entries;
  int32_t entry_count;
  /* The steps that prepare the constants come first, and then each entry's. */
  const step *steps;
  int32_t preparing_steps;
  const place *places;
  const formula *formulas;
  const int32_t *lists;
  const char *const *texts;
  /* What the slots hold before a run. */
  const int64_t *sizes;
  int32_t slot_count, base_count, most_arguments;
  uint64_t preparing_arena_bytes, arena_bytes, constants_bytes, weights_bytes;
  /* What weights.bin starts with. */
  const char *fingerprint;
  const char *target;
  /* The x86-64 level that the kernels need, or 0. */
  int32_t x86_level;
  /* Whether they need VNNI, or Arm's dot products. */
  int32_t needs_dot;
  /* The generation of AMD's Zen from which they are the fastest, or 0. Others can run them too. */
  int32_t zen;
  /* For instructions beyond those: tells whether this processor has them, and they work. */
  _Bool (*self_check)(void);
} program;

_Bool check_bf16(void), check_amx(void), check_i8mm(void);

/* One for each processor that the binary has code for, the fastest last, and then NULL. */
extern const program *const every_program[];
/* The one that runs here. */
extern const program *P;

#endif

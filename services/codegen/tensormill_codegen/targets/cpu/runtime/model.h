/* The C interface of a model that tensormill compiled. It is the same for every model.
 *
 * Link with model.so, or open that with dlopen to have several models in one program.
 */
#ifndef TENSORMILL_MODEL_H
#define TENSORMILL_MODEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef enum {
  TENSORMILL_OK = 0,
  TENSORMILL_BAD_ARGUMENT = 1,
  TENSORMILL_OUT_OF_MEMORY = 2,
  TENSORMILL_BAD_WEIGHTS = 3,
  TENSORMILL_WRONG_PROCESSOR = 4,
  /* For the rest, tensormill_failed_layer tells where. The outputs are undefined. */
  TENSORMILL_BAD_INDEX = 5,
  TENSORMILL_ZERO_DIVISOR = 6,
  /* NaN or an infinity reached a quantized layer, whose integers cannot hold it. */
  TENSORMILL_NOT_FINITE = 7,
  /* A value was too large for a layer that multiplies in float16. */
  TENSORMILL_HALF_OVERFLOW = 8,
  /* An input's size is out of range, or does not suit the model. tensormill_failure tells how. */
  TENSORMILL_BAD_SIZE = 9,
  /* The caller's poll asked for it. */
  TENSORMILL_STOPPED = 10
} tensormill_status;

/* Later releases may add functions, and fields at the end of a struct. The version then rises. */
#define TENSORMILL_API_VERSION 3
int32_t tensormill_api_version(void);

/* The target whose code runs here. Of several, as in cpu:x86-64, it is the fastest that fits. */
const char *tensormill_target(void);
/* Runs another, as to get the same bits on every machine. Call it before any model is made. */
tensormill_status tensormill_choose_target(const char *target);

#define TENSORMILL_MOST_AXES 16

typedef struct {
  /* "" for a fixed axis. Inputs' axes of one name must have one size. */
  const char *name;
  int64_t least, most;
} tensormill_axis;

/* Dense and row-major. A bool is one byte. */
typedef struct {
  const char *name;  /* UTF-8, as in the source model */
  const char *dtype; /* "float32", "int64", "bool" and so on */
  int32_t rank;
  const int64_t *shape; /* an open axis has its typical size */
  size_t bytes;
  /* -1, or an output's axis whose length depends on the data. `shape` and `bytes` are then the most
   * that it can take, and a run fills the start of its buffer.
   */
  int32_t bounded_axis;
  const tensormill_axis *axes;
} tensormill_tensor;

/* One set of shapes that the model accepts. */
typedef struct {
  int32_t input_count;
  int32_t output_count;
  int32_t layer_count;
  /* Whether it has open sizes or loops. */
  int32_t is_open;
} tensormill_signature;

typedef struct tensormill_model tensormill_model;

int32_t tensormill_signature_count(void);

/* Each gives NULL for a number that is out of range. */
const tensormill_signature *tensormill_get_signature(int32_t signature);
const tensormill_tensor *tensormill_get_input(int32_t signature, int32_t input);
const tensormill_tensor *tensormill_get_output(int32_t signature, int32_t output);

/* `weights` is the content of weights.bin, aligned to 8 bytes. It may be freed afterwards.
 * `threads`, from 1 to 256, is how many threads share one run, counting the caller's.
 */
tensormill_status tensormill_create(const void *weights, size_t bytes, int32_t threads,
                                    tensormill_model **model);

/* The same, from the path of weights.bin. */
tensormill_status tensormill_open(const char *path, int32_t threads, tensormill_model **model);

/* No run may be under way. NULL is allowed. */
void tensormill_destroy(tensormill_model *model);

/* With 0, each later run stays on its caller's thread, until this is called with 1. */
void tensormill_use_helpers(tensormill_model *model, int32_t uses);

/* Random operators draw from this seed, anew in each run. Without it, each model has its own. */
void tensormill_seed(tensormill_model *model, uint64_t seed);

/* Runs at the typical sizes.
 *
 * `inputs` and `outputs` hold a buffer for each tensor of the signature, in order, aligned for
 * its type. An output must not overlap any other buffer. `output_shapes` is NULL, or holds for
 * each output space for its rank's worth of sizes, and receives the shapes that the run gave. It
 * must not be NULL if an output has a bounded axis.
 *
 * Any number of threads may run one model at once.
 */
tensormill_status tensormill_run(tensormill_model *model, int32_t signature,
                                 const void *const *inputs, void *const *outputs,
                                 int64_t *const *output_shapes);

typedef struct {
  void *data; /* for the caller to free(), or NULL after a failure */
  size_t bytes;
  int64_t shape[TENSORMILL_MOST_AXES];
} tensormill_result;

/* Runs at any sizes. `input_shapes` holds each input's shape, and `results` receives each output. */
tensormill_status tensormill_run_shaped(tensormill_model *model, int32_t signature,
                                        const void *const *inputs,
                                        const int64_t *const *input_shapes,
                                        tensormill_result *results);

/* Called after each layer with its result, whose layout manifest.json gives. */
typedef void (*tensormill_observer)(void *context, int32_t layer, const void *result);

/* A run that also stores each layer's time in `seconds`. That and `observer` may be NULL. */
tensormill_status tensormill_profile(tensormill_model *model, int32_t signature,
                                     const void *const *inputs, void *const *outputs,
                                     int64_t *const *output_shapes, double *seconds,
                                     tensormill_observer observer, void *context);

/* The same with the result's layout in this run. Strides count elements. */
typedef void (*tensormill_layout_observer)(void *context, int32_t layer, const void *result,
                                           int32_t rank, const int64_t *shape,
                                           const int64_t *strides);

/* Called about every 50 ms while a loop runs. The run stops unless it gives 0. */
typedef int32_t (*tensormill_poll)(void *context);

/* `seconds`, `observer` and `should_stop` may each be NULL. */
tensormill_status tensormill_profile_shaped(tensormill_model *model, int32_t signature,
                                            const void *const *inputs,
                                            const int64_t *const *input_shapes,
                                            tensormill_result *results, double *seconds,
                                            tensormill_layout_observer observer,
                                            tensormill_poll should_stop, void *context);

/* A session holds a model's states between runs, such as a decoder's cache. A state is an input
 * that an output gives back with more rows. It starts with none, and with 1 on any other open axis.
 *
 * Sessions share their model, which must outlive them. Each is for one thread at a time.
 */
typedef struct tensormill_session tensormill_session;

/* Gives the input that an output of signature 0 continues, and the axis of its rows, or else -1. */
int32_t tensormill_get_state(int32_t output, int32_t *axis);

/* It is for signature 0, and gives TENSORMILL_BAD_ARGUMENT if that has no state. */
tensormill_status tensormill_session_create(tensormill_model *model, tensormill_session **session);

/* As tensormill_run_shaped, with the states left out of the inputs and of the results. After a
 * failure, the session is as it was.
 */
tensormill_status tensormill_session_run(tensormill_session *session, const void *const *inputs,
                                         const int64_t *const *input_shapes,
                                         tensormill_result *results);

/* How many rows the first state has. */
int64_t tensormill_session_length(const tensormill_session *session);

/* Forgets so many of the last rows. What a decoder keeps of its encoder stays. */
tensormill_status tensormill_session_rewind(tensormill_session *session, int64_t rows);

/* NULL is allowed. */
void tensormill_session_destroy(tensormill_session *session);

const char *tensormill_status_text(tensormill_status status);

/* The layer at which this thread's last run failed, or "". */
const char *tensormill_failed_layer(void);

/* After TENSORMILL_BAD_SIZE in this thread: the cause, with the input and the axis. Otherwise "". */
const char *tensormill_failure(void);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif

/* Runs any CPU bundle from C, on raw files: one to read for each input, and then one to write
 * for each output. An input of another size than the typical one is given as FILE:2x17x4.
 * With no files, it prints the model's signature.
 * docs/bundle.md shows how to build and run it.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

static void fail(const char *where, const char *cause) {
  fprintf(stderr, "error: %s: %s\n", where, cause);
  exit(2);
}

static void describe(const char *role, const tensormill_tensor *tensor, const int64_t *shape) {
  printf("%s %s: %s", role, tensor->name, tensor->dtype);
  for (int axis = 0; axis < tensor->rank; axis++)
    printf("%c%lld", axis ? 'x' : ' ', (long long)shape[axis]);
  puts("");
}

static void *allocate(size_t bytes) {
  void *memory = malloc(bytes + 1);
  if (!memory) fail("malloc", "out of memory");
  return memory;
}

/* Takes the shape off the end of `path`, if it has one. */
static int64_t *read_shape(char *path, const tensormill_tensor *tensor) {
  int64_t *shape = allocate((size_t)tensor->rank * sizeof *shape);
  char *colon = strrchr(path, ':'), *at = colon;
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (at && !*at) fail(path, "its shape has too few axes");
    shape[axis] = at ? strtoll(at + 1, &at, 10) : tensor->shape[axis];
  }
  if (at && *at) fail(path, "its shape has too many axes");
  if (colon) *colon = 0;
  return shape;
}

static void *read_input(const char *path, const tensormill_tensor *tensor, const int64_t *shape) {
  size_t bytes = strcmp(tensor->dtype, "bool") ? atoi(strpbrk(tensor->dtype, "1368")) / 8 : 1;
  for (int axis = 0; axis < tensor->rank; axis++) bytes *= (size_t)shape[axis];
  void *data = allocate(bytes);
  FILE *file = fopen(path, "rb");
  if (!file || fread(data, 1, bytes + 1, file) != bytes) fail(path, "missing, or of another size");
  fclose(file);
  return data;
}

static void write_output(const char *path, const void *data, size_t bytes) {
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(data, 1, bytes, file) != bytes || fclose(file)) fail(path, "cannot write");
}

int main(int argc, char **argv) {
  const tensormill_signature *signature = tensormill_get_signature(0);
  int inputs = signature->input_count, outputs = signature->output_count;
  if (argc != 2 + inputs + outputs) {
    printf("usage: %s WEIGHTS.bin INPUT.raw... OUTPUT.raw...\n", argv[0]);
    for (int i = 0; i < inputs; i++) {
      const tensormill_tensor *input = tensormill_get_input(0, i);
      describe("input", input, input->shape);
    }
    for (int i = 0; i < outputs; i++) {
      const tensormill_tensor *output = tensormill_get_output(0, i);
      describe("output", output, output->shape);
    }
    return argc == 1 ? 0 : 2;
  }

  tensormill_model *model;
  tensormill_status status = tensormill_open(argv[1], 2, &model);
  if (status) fail(argv[1], tensormill_status_text(status));

  const void **buffers = allocate((size_t)inputs * sizeof *buffers);
  const int64_t **shapes = allocate((size_t)inputs * sizeof *shapes);
  for (int i = 0; i < inputs; i++) {
    shapes[i] = read_shape(argv[2 + i], tensormill_get_input(0, i));
    buffers[i] = read_input(argv[2 + i], tensormill_get_input(0, i), shapes[i]);
  }

  tensormill_result *results = allocate((size_t)outputs * sizeof *results);
  status = tensormill_run_shaped(model, 0, buffers, shapes, results);
  if (status == TENSORMILL_BAD_SIZE) fail("sizes", tensormill_failure());
  if (status) fail(tensormill_failed_layer(), tensormill_status_text(status));

  for (int i = 0; i < outputs; i++) {
    describe("output", tensormill_get_output(0, i), results[i].shape);
    write_output(argv[2 + inputs + i], results[i].data, results[i].bytes);
    free(results[i].data);
  }
  for (int i = 0; i < inputs; i++) {
    free((void *)buffers[i]);
    free((void *)shapes[i]);
  }
  free(results);
  free(shapes);
  free(buffers);
  tensormill_destroy(model);
  return 0;
}

/* Runs any CPU bundle from C, on raw files: one to read for each input, and then one to write
 * for each output. With no files, it prints the model's signature.
 * docs/bundle.md shows how to build and run it.
 */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void fail(const char *where, const char *cause) {
  fprintf(stderr, "error: %s: %s\n", where, cause);
  exit(2);
}

static void describe(const char *role, const tensormill_tensor *tensor) {
  printf("%s %s: %s", role, tensor->name, tensor->dtype);
  for (int axis = 0; axis < tensor->rank; axis++)
    printf("%c%lld", axis ? 'x' : ' ', (long long)tensor->shape[axis]);
  printf(", %zu bytes\n", tensor->bytes);
}

static void *allocate(size_t bytes) {
  void *memory = malloc(bytes + 1);
  if (!memory) fail("malloc", "out of memory");
  return memory;
}

static void *read_input(const char *path, size_t bytes) {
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
    for (int i = 0; i < inputs; i++) describe("input", tensormill_get_input(0, i));
    for (int i = 0; i < outputs; i++) describe("output", tensormill_get_output(0, i));
    return argc == 1 ? 0 : 2;
  }

  tensormill_model *model;
  tensormill_status status = tensormill_open(argv[1], 2, &model);
  if (status) fail(argv[1], tensormill_status_text(status));

  void **buffers = allocate((size_t)(inputs + outputs) * sizeof *buffers);
  for (int i = 0; i < inputs; i++)
    buffers[i] = read_input(argv[2 + i], tensormill_get_input(0, i)->bytes);
  for (int i = 0; i < outputs; i++)
    buffers[inputs + i] = allocate(tensormill_get_output(0, i)->bytes);

  int64_t **shapes = allocate((size_t)outputs * sizeof *shapes);
  for (int i = 0; i < outputs; i++)
    shapes[i] = allocate((size_t)tensormill_get_output(0, i)->rank * sizeof **shapes);

  status = tensormill_run(model, 0, (const void *const *)buffers, buffers + inputs, shapes);
  if (status) fail(tensormill_failed_layer(), tensormill_status_text(status));

  for (int i = 0; i < outputs; i++) {
    const tensormill_tensor *output = tensormill_get_output(0, i);
    size_t bytes = output->bytes;
    int axis = output->bounded_axis; /* such as that of a detector's boxes */
    if (axis >= 0) bytes = bytes / (size_t)output->shape[axis] * (size_t)shapes[i][axis];
    write_output(argv[2 + inputs + i], buffers[inputs + i], bytes);
    free(shapes[i]);
  }
  free(shapes);
  for (int i = 0; i < inputs + outputs; i++) free(buffers[i]);
  free(buffers);
  tensormill_destroy(model);
  return 0;
}

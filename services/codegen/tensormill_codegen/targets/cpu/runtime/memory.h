/* Memory from the system, and the heap of the buffers whose sizes only a run knows. */
#ifndef TENSORMILL_MEMORY_H
#define TENSORMILL_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  char *data;
  size_t bytes;
} block;

/* Whether the machine can give so many more bytes. Linux would promise them, and kill later. */
bool has_memory(size_t bytes);

bool reserve(block *self, size_t bytes);
void unreserve(block *self);

typedef struct {
  int32_t base;
  size_t offset, bytes;
} extent;

/* It sets `bases[base]` for each buffer that it holds, and again whenever it has to move. */
typedef struct {
  block memory;
  char **bases;
  /* In the order of their offsets. There is capacity for each base, and one more. */
  extent *live;
  int32_t count;
  /* The farthest that any run has used it. */
  size_t touched;
} heap;

bool heap_allocate(heap *self, int32_t base, size_t bytes);
/* Keeps the buffer's content. */
bool heap_grow(heap *self, int32_t base, size_t bytes);
/* A base with no memory is allowed. */
void heap_release(heap *self, int32_t base);
void heap_move(heap *self, int32_t base, int32_t to);

#endif

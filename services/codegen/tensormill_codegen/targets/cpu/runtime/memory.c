#define _GNU_SOURCE
#include "memory.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, HUGE_PAGE = 2 << 20, UNCHECKED_BYTES = 32 << 20, MOVING = -1 };

/* With GUARD_PAGES, as in tests, each buffer ends at a page that cannot be touched. */
#ifdef GUARD_PAGES
enum { ALIGNMENT = PAGE, GUARD = PAGE };
#else
enum { ALIGNMENT = 64, GUARD = 0 };
#endif

/* Gives the number after `label` in a small file, or `otherwise`. */
static size_t number_in(const char *path, const char *label, size_t otherwise) {
  char text[4096], *end;
  int file = open(path, O_RDONLY | O_CLOEXEC);
  ssize_t length = read(file, text, sizeof text - 1);
  if (file >= 0) close(file);
  text[length > 0 ? length : 0] = 0;
  const char *found = strstr(text, label);
  if (!found) return otherwise;
  size_t number = strtoull(found += strlen(label), &end, 10);
  return end == found ? otherwise : number;
}

bool has_memory(size_t bytes) {
  if (bytes < UNCHECKED_BYTES) return true;
  size_t free_kib = number_in("/proc/meminfo", "MemAvailable:", SIZE_MAX >> 12) +
                    number_in("/proc/meminfo", "SwapFree:", 0);
  size_t held = number_in("/proc/self/status", "RssAnon:", 0) << 10;
  return bytes >> 10 < free_kib && bytes + held < number_in("/sys/fs/cgroup/memory.max", "", SIZE_MAX);
}

/* Weights are read from end to end on every run, which small pages would slow down. */
static bool map(block *self, size_t bytes) {
  size_t alignment = bytes >= HUGE_PAGE / 2 ? HUGE_PAGE : PAGE;
  size_t used = (bytes / alignment + 1) * alignment;
  char *mapping = mmap(NULL, used + alignment, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return false;
  size_t before = -(uintptr_t)mapping % alignment;
  *self = (block){mapping + before, used};
  if (before) munmap(mapping, before);
  munmap(self->data + used, alignment - before);
  if (alignment == HUGE_PAGE) madvise(self->data, used, MADV_HUGEPAGE);
  return true;
}

bool reserve(block *self, size_t bytes) { return has_memory(bytes) && map(self, bytes); }

void unreserve(block *self) {
  if (self->data) munmap(self->data, self->bytes);
  *self = (block){0};
}

static size_t span(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT + GUARD; }

static char *address(const heap *self, const extent *e) {
  char *start = self->memory.data + e->offset;
  if (!GUARD) return start;
  mprotect(start, span(e->bytes) - GUARD, PROT_READ | PROT_WRITE);
  mprotect(start + span(e->bytes) - GUARD, GUARD, PROT_NONE);
  return start + span(e->bytes) - GUARD - e->bytes;
}

/* Pages that no run has touched cost nothing, so it takes more than is needed, to move seldom.
 * Those that it has move along, since the first touch of a new one is slow. Guards would stop that. */
static bool enlarge(heap *self, size_t end) {
  block old = self->memory, larger;
  if (!map(&larger, 2 * end) && !map(&larger, end)) return false;
  bool moves_pages = !GUARD && old.bytes >= HUGE_PAGE;
  if (moves_pages && mremap(old.data, old.bytes, larger.bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
                            larger.data) == MAP_FAILED)
    return false;
  self->memory = larger;
  for (extent *e = self->live; e < self->live + self->count; e++) {
    char *to = address(self, e);
    if (!moves_pages) memcpy(to, old.data + (to - larger.data), e->bytes);
    if (e->base != MOVING) self->bases[e->base] = to;
  }
  if (!moves_pages) unreserve(&old);
  return true;
}

static extent *find(heap *self, int32_t base) {
  for (extent *e = self->live; e < self->live + self->count; e++)
    if (e->base == base) return e;
  return NULL;
}

/* It takes the first gap that is large enough. */
bool heap_allocate(heap *self, int32_t base, size_t bytes) {
  size_t offset = 0;
  extent *e = self->live, *last = self->live + self->count;
  for (; e < last && e->offset - offset < span(bytes); e++) offset = e->offset + span(e->bytes);
  size_t end = offset + span(bytes);
  if (end > self->touched && !has_memory(end - self->touched)) return false;
  if ((!self->memory.data || end > self->memory.bytes) && !enlarge(self, end)) return false;
  if (end > self->touched) self->touched = end;
  memmove(e + 1, e, (size_t)(last - e) * sizeof *e);
  self->count++;
  *e = (extent){base, offset, bytes};
  self->bases[base] = address(self, e);
  return true;
}

bool heap_grow(heap *self, int32_t base, size_t bytes) {
  extent *old = find(self, base);
  if (old->bytes >= bytes) return true;
  old->base = MOVING;
  if (!heap_allocate(self, base, 2 * bytes)) return false;
  old = find(self, MOVING);
  memcpy(self->bases[base], address(self, old), old->bytes);
  heap_release(self, MOVING);
  return true;
}

void heap_release(heap *self, int32_t base) {
  extent *e = find(self, base);
  if (e) memmove(e, e + 1, (size_t)(self->live + --self->count - e) * sizeof *e);
}

void heap_move(heap *self, int32_t base, int32_t to) {
  heap_release(self, to);
  find(self, base)->base = to;
  self->bases[to] = self->bases[base];
}

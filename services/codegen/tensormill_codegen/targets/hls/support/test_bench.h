// What a test bench needs: arrays from files, and comparing with them.
#pragma once
#include <stdio.h>
#include <stdlib.h>

#include "tensormill.h"

namespace mill {

template <class T> T *array(long size, const char *path = nullptr) {
  T *data = (T *)calloc(size + 1, sizeof(T));
  FILE *file = path ? fopen(path, "rb") : nullptr;
  if (!data || (path && (!file || long(fread(data, sizeof(T), size, file)) != size))) {
    printf("cannot have %ld elements from %s\n", size, path ? path : "memory");
    exit(2);
  }
  if (file) fclose(file);
  return data;
}

template <class T> double number(T x) { return double(x); }
inline double number(half x) { return widen(x); }
inline double number(bfloat x) { return widen(x); }

// Integers must be equal.
template <class T> bool agree(T x, T y, double) { return x == y; }
inline bool agree(double x, double y, double allowed) {
  return x == y || (x != x && y != y) || (y - y == 0 && fabs(x - y) <= allowed);
}
inline bool agree(float x, float y, double allowed) { return agree(number(x), number(y), allowed); }
inline bool agree(half x, half y, double allowed) { return agree(number(x), number(y), allowed); }
inline bool agree(bfloat x, bfloat y, double allowed) { return agree(number(x), number(y), allowed); }

// How many differ by more than `tolerance` times their size plus the tensor's typical size.
template <class T>
long compare(const T *actual, long size, const char *path, double tolerance, double typical) {
  T *expected = array<T>(size, path);
  long wrong = 0;
  for (long i = 0; i < size; i++) {
    const double x = number(expected[i]);
    if (!agree(actual[i], expected[i], tolerance * (fabs(x) + typical)) && wrong++ < 10)
      printf("%s[%ld] is %.9g, and the design gives %.9g\n", path, i, x, number(actual[i]));
  }
  free(expected);
  return wrong;
}

}  // namespace mill

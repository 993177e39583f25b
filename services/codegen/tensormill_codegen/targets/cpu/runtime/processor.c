/* Chooses the program for this processor. */
#include <stdatomic.h>
#include <string.h>
#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

#include "run.h"

const program *P;
static atomic_bool is_settled;

static bool processor_fits(const program *code) {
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
  for (int level = 2; level <= code->x86_level; level++)
    for (int i = 0; i < 3; i++)
      if (needs[level - 2][i] & ~has[i]) return false;
  if (code->needs_dot) {
    /* AVX512-VNNI is in ECX of leaf 7, and AVX-VNNI in EAX of its second subleaf. */
    __get_cpuid_count(7, code->x86_level < 4, &a, &b, &c, &d);
    return code->x86_level < 4 ? a >> 4 & 1 : c >> 11 & 1;
  }
#elif defined(__aarch64__)
  if (code->needs_dot) return getauxval(AT_HWCAP) >> 20 & 1;
#elif defined(__riscv)
  return getauxval(AT_HWCAP) >> ('v' - 'a') & 1;
#endif
  return true;
}

static bool processor_suits(const program *code) {
#if defined(__x86_64__)
  uint32_t a, b, c, d;
  /* Only AMD has SSE4a, and it has AVX-VNNI from Zen 5 on. */
  if (code->zen && !(__get_cpuid(0x80000001, &a, &b, &c, &d) && c & bit_SSE4a)) return false;
  if (code->zen >= 5) return __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
#endif
  return true;
}

/* If none fits, the first still describes the inputs and outputs. */
__attribute__((constructor(101))) static void choose_the_fastest(void) {
  P = every_program[0];
  for (const program *const *each = every_program; *each; each++)
    if (processor_fits(*each) && processor_suits(*each)) P = *each;
}

bool settle_on_program(void) {
  is_settled = true;
  return processor_fits(P) && (!P->self_check || P->self_check());
}

const char *tensormill_target(void) { return P->target; }

tensormill_status tensormill_choose_target(const char *target) {
  for (const program *const *each = every_program; target && !is_settled && *each; each++) {
    if (strcmp((*each)->target, target)) continue;
    if (!processor_fits(*each)) return TENSORMILL_WRONG_PROCESSOR;
    P = *each;
    return TENSORMILL_OK;
  }
  return TENSORMILL_BAD_ARGUMENT;
}

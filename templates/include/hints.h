// Hints, which let the emulator's fast mode save time. They add no logic and move no beat in hardware.
//
//   REPEAT_WHILE(condition) { ... }
//       The block runs once. The emulator may run it again at once, as later steps would, while the
//       condition holds.
//   EMULATOR_REPEATS_PER_BEAT(port, beat, condition) { ... }
//       The block runs once, for the beat that the step has polled. The emulator may run it again at once
//       for each beat that waits in the port, while the condition holds.
//   FOR_SOME(index, count, first, end) { ... }
//       This is a loop from 0 to count, in which only the turns from first to end do anything.
//   WAS_WRITTEN(condition)
//       This is the condition. It only masks RAM that is never written, which fast mode fills with zeros.
//   COPY_OVERLAP(to, TO_LANES, from, FROM_LANES, offset)
//       This sets to[l] = from[offset + l] wherever both exist. The arrays are distinct.
//   DEEPER(depth)
//       This is the depth. No result depends on it, so fast mode takes more.
#pragma once

#ifdef GRADCHAIN_FAST
#define REPEAT_WHILE(condition) for (bool gc_again = true; gc_again; gc_again = (condition))
#define EMULATOR_REPEATS_PER_BEAT(port, beat, condition) REPEAT_WHILE((condition) && POLL(port, beat))
#define FOR_SOME(index, count, first, end) \
  for (int index = (first) > 0 ? (first) : 0, index##_end = (end) < (count) ? (end) : (count); index < index##_end; index++)
#define WAS_WRITTEN(condition) true
#define COPY_OVERLAP(to, TO_LANES, from, FROM_LANES, offset) gradchain::copy_overlap<TO_LANES, FROM_LANES>(to, from, offset)
#define DEEPER(depth) (8 * (depth))
#else
// The lowering and Intel's OpenCL take their definitions from here too.
#define REPEAT_WHILE(condition)
#define EMULATOR_REPEATS_PER_BEAT(port, beat, condition)
#define FOR_SOME(index, count, first, end) for (int index = 0; index < (count); index++)
#define WAS_WRITTEN(condition) (condition)
#define COPY_OVERLAP(to, TO_LANES, from, FROM_LANES, offset) \
  for (int gc_l = 0; gc_l < (TO_LANES); gc_l++) \
    if ((offset) + gc_l >= 0 && (offset) + gc_l < (FROM_LANES)) (to)[gc_l] = (from)[(offset) + gc_l]
#define DEEPER(depth) (depth)
#endif

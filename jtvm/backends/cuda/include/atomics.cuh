// What scatters need beyond the hardware's own atomics.
#ifndef JTVM_ATOMICS_CUH
#define JTVM_ATOMICS_CUH

template <int Bytes>
struct jt_word_of {
  typedef unsigned int type;
};
template <>
struct jt_word_of<8> {
  typedef unsigned long long type;
};

// Stores `desired` if the element still has the bits of `*expected`, and else updates that.
// A narrow element is swapped with the word around it, which an aligned buffer always holds.
template <typename T>
__device__ __forceinline__ bool jt_replace(T* place, T* expected, T desired) {
  typedef typename jt_word_of<sizeof(T)>::type Word;
  union Bits {
    Word word;
    T value;
  } before = {0}, after = {0};
  before.value = *expected;
  after.value = desired;
  const Word mask = ~Word(0) >> 8 * (sizeof(Word) - sizeof(T));
  if (((before.word ^ after.word) & mask) == 0) return true;
  const int skipped = sizeof(T) < 4 ? (unsigned long long)place & 3 : 0, shift = 8 * skipped;
  Word* word = reinterpret_cast<Word*>(reinterpret_cast<char*>(place) - skipped);
  const Word others = sizeof(T) < 4 ? *(volatile Word*)word & ~(mask << shift) : 0;
  const Word assumed = others | (before.word & mask) << shift;
  const Word found = atomicCAS(word, assumed, others | (after.word & mask) << shift);
  before.word = found >> shift;
  *expected = before.value;
  return found == assumed;
}

// The key's slot in a hash table of `2 ** bits` slots, which start as zeros and never fill up.
template <typename Slot>
__device__ __forceinline__ Slot jt_claim(unsigned long long* table, int bits, long long key) {
  const unsigned long long entry = key + 1;
  Slot slot = entry * 0x9e3779b97f4a7c15ull >> (64 - bits);
  for (;; slot = (slot + 1) & ((Slot(1) << bits) - 1)) {
    const unsigned long long found = atomicCAS(table + slot, 0ull, entry);
    if (found == 0 || found == entry) return slot;
  }
}

#endif

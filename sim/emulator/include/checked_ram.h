// In exact mode, indexing a RAM gives stand-ins that can tell a read from a write, and so check its distance.
#pragma once
#include <checked_integer.h>

namespace gradchain {

// Says how each kind of lane is read, written and filled at random.
template <class T>
struct LaneKind {
  using Value = T;
  static T from(Located given) { return given.value; }
  static T random(uint64_t bits) { return T(2) == T(1) ? bits & 1 : bits; }  // the first holds for bool alone
};
template <int64_t LOWEST, int64_t HIGHEST>
struct LaneKind<Promised<LOWEST, HIGHEST>> {
  using T = Promised<LOWEST, HIGHEST>;
  using Value = typename T::Value;
  static T from(Located given) { return T(given.value, given.file, given.line); }
  static T random(uint64_t bits) {
    const uint64_t span = uint64_t(HIGHEST) - uint64_t(LOWEST);
    return int64_t(LOWEST + (span == UINT64_MAX ? bits : bits % (span + 1)));
  }
};

// Knows when each lane of a RAM may next be read.
struct Ledger {
  const char *name;
  uint32_t distance;
  const uint32_t *step;
  uint32_t *last_write;  // Each lane has its step plus one, or 0 for none.
  size_t lanes_per_word;

  void note_read(size_t first, size_t count) const {
    for (size_t lane = first; lane < first + count; lane++) {
      const uint32_t age = *step + 1 - last_write[lane];
      if (age < distance && last_write[lane])
        fail("%s[%zu] is read %u steps after it was written, but its declared distance is %u", name,
             lane / lanes_per_word, age, distance);
    }
  }
  void note_write(size_t first, size_t count) const {
    for (size_t lane = first; lane < first + count; lane++) last_write[lane] = *step + 1;
  }
  size_t checked(int64_t index, size_t size, bool is_address) const {
    if (uint64_t(index) >= size)
      fail("%s %lld of %s is outside 0..%zu", is_address ? "address" : "lane", (long long)index, name, size - 1);
    return index;
  }
};

// In `c ? 0 : lane` C++ would convert a Lane to the other side's type and lose bits, so the build puts a
// unary plus before both results of every ?:, which turns a Lane into the value that it stands for.
template <class T>
struct Lane : Compound<Lane<T>> {
  using Scalar = T;
  using Value = typename LaneKind<T>::Value;
  T *data;
  const Ledger *ledger;
  size_t first;

  Lane(T *data, const Ledger *ledger, size_t first) : data(data), ledger(ledger), first(first) {}
  Lane(const Lane &) = default;

  T operator+() const {
    ledger->note_read(first, 1);
    return *data;
  }
  Value get() const { return +*this; }
  void set(Located given) {
    *data = LaneKind<T>::from(given);
    ledger->note_write(first, 1);
  }
  operator Value() const { return get(); }
  Lane &operator=(Located given) { return set(given), *this; }
  Lane &operator=(const Lane &other) { return set(other.get()), *this; }
};

template <class Element, size_t SIZE>
struct Lanes;
template <class T>
struct StandIn {
  using type = Lane<T>;
};
template <class Element, size_t SIZE>
struct StandIn<Element[SIZE]> {
  using type = Lanes<Element, SIZE>;
};

// This is a word, or a row of one. A function reads all of it as a const array, and otherwise writes all of it.
template <class Element, size_t SIZE>
struct Lanes {
  using Part = typename StandIn<Element>::type;
  using Scalar = typename Part::Scalar;
  static constexpr size_t STRIDE = sizeof(Element) / sizeof(Scalar);
  Element (*data)[SIZE];
  const Ledger *ledger;
  size_t first;

  Part part(size_t index) const { return {*data + index, ledger, first + index * STRIDE}; }
  template <class Index>
  Part operator[](const Index &index) const {
    return part(ledger->checked(index, SIZE, false));
  }
  const Element *operator+() const { return ledger->note_read(first, SIZE * STRIDE), *data; }
  operator const Element *() const { return +*this; }
  operator Element *() const { return ledger->note_write(first, SIZE * STRIDE), *data; }
};

template <class Array>
class Ram;
template <class Word, size_t DEPTH>
class Ram<Word[DEPTH]> {
  using Words = Lanes<Word, DEPTH>;
  using Scalar = typename Words::Scalar;
  static constexpr size_t LANES = DEPTH * Words::STRIDE;
  Ledger ledger;
  Words words;

 public:
  Ram(const char *name, uint32_t distance)
      : ledger{name, distance, &step_count(), (uint32_t *)allocate(sizeof(uint32_t[LANES])), Words::STRIDE},
        words{(Word(*)[DEPTH])allocate(sizeof(Word[DEPTH])), &ledger, 0} {
    uint64_t state = seed_for(name);
    for (size_t lane = 0; lane < LANES; lane++) {
      state ^= state << 13, state ^= state >> 7, state ^= state << 17;
      ((Scalar *)words.data)[lane] = LaneKind<Scalar>::random(state);
    }
  }
  template <class Address>
  typename Words::Part operator[](const Address &address) const {
    return words.part(ledger.checked(address, DEPTH, true));
  }
};

}  // namespace gradchain

template <class T, int LANES>
void READ(Stream<T, LANES> &port, gradchain::Lanes<T, size_t{LANES}> word) {
  READ(port, *word.data);
  word.ledger->note_write(word.first, LANES);
}

template <class T, int LANES>
bool POLL(Stream<T, LANES> &port, gradchain::Lanes<T, size_t{LANES}> word) {
  return !port.empty() && (READ(port, word), true);
}

template <class T, int LANES>
void WRITE(Stream<T, LANES> &port, gradchain::Lanes<T, size_t{LANES}> word) {
  word.ledger->note_read(word.first, LANES);
  WRITE(port, *word.data);
}

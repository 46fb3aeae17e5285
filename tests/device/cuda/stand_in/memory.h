#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/strings/string_view.h"

namespace quantd::cuda_stand_in {

// Ends the process, for a mistake that a real GPU need not report.
[[noreturn]] void Misuse(absl::string_view what);

// Fills memory with what is NaN in every float format but the 4-bit ones.
void Poison(void* start, size_t bytes);

// Poisoned memory that ends at a page which faults when it is touched.
class Memory {
 public:
  Memory(size_t bytes, size_t alignment);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }
  bool Holds(const void* start, size_t bytes) const;

 private:
  const size_t size_;
  const size_t mapped_bytes_;
  uint8_t* const mapping_;
  uint8_t* data_;
};

}  // namespace quantd::cuda_stand_in

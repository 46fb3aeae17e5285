#include "tests/device/cuda/stand_in/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iostream>

#include "base/math.h"

namespace quantd::cuda_stand_in {
namespace {

// A whole number of pages on any machine.
constexpr int64_t kGuardBytes = 64 * kKiB;

// A test may take nearly all of a GPU's memory, and never use it.
constexpr size_t kMostPoisoned = 16 * kMiB;

}  // namespace

void Misuse(absl::string_view what) {
  std::cerr << "CUDA stand-in: " << what << "\n";
  std::abort();
}

void Poison(void* start, size_t bytes) { std::memset(start, 0xFF, bytes); }

Memory::Memory(size_t bytes, size_t alignment)
    : size_(bytes),
      mapped_bytes_(RoundUp(bytes, kGuardBytes) + 2 * kGuardBytes),
      mapping_(static_cast<uint8_t*>(
          mmap(nullptr, mapped_bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
  if (mapping_ == MAP_FAILED || mprotect(mapping_ + kGuardBytes, mapped_bytes_ - 2 * kGuardBytes,
                                         PROT_READ | PROT_WRITE) != 0) {
    Misuse("the host is out of memory");
  }
  data_ = mapping_ + mapped_bytes_ - kGuardBytes - RoundUp(bytes, alignment);
  Poison(data_, std::min(bytes, kMostPoisoned));
}

Memory::~Memory() { munmap(mapping_, mapped_bytes_); }

bool Memory::Holds(const void* start, size_t bytes) const {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(start) - reinterpret_cast<uintptr_t>(data_);
  return offset <= size_ && bytes <= size_ - offset;
}

}  // namespace quantd::cuda_stand_in

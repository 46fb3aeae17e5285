#include "checkpoint/compare/difference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "tensor/buffer.h"

namespace quantd {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Buffer Gather(const Tensor& tensor) {
  Buffer bytes = Buffer::Allocate(tensor.bytes.size());
  CopyTo(tensor.bytes, bytes.data());
  return bytes;
}

template <class T>
T At(const Buffer& bytes, int64_t index) {
  T value;
  std::memcpy(&value, bytes.data() + index * sizeof(T), sizeof(T));
  return value;
}

template <class Value, class Sum>
Difference OfValues(const Buffer& reference, const Buffer& other, int64_t count) {
  Sum signal = 0;
  Sum noise = 0;
  Sum largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Sum a = At<Value>(reference, i);
    const Sum b = At<Value>(other, i);
    Sum error = std::abs(a - b);
    if (!std::isfinite(error)) [[unlikely]] {
      if (a == b || (std::isnan(a) && std::isnan(b))) continue;
      error = kInfinity;
    } else {
      signal += a * a;
    }
    noise += error * error;
    largest = std::max(largest, error);
  }
  return {.signal = signal, .noise = noise, .largest_error = static_cast<double>(largest)};
}

// Counts the elements that differ in the bits of `mask`.
template <class Word>
int64_t CountDiffering(const Buffer& a, const Buffer& b, Word mask = static_cast<Word>(-1)) {
  const int64_t words = a.size() / sizeof(Word);
  int64_t count = 0;
  for (int64_t i = 0; i < words; ++i) count += ((At<Word>(a, i) ^ At<Word>(b, i)) & mask) != 0;
  return count;
}

int64_t CountDifferingCodes(const Buffer& a, const Buffer& b, int bits) {
  switch (bits) {
    case 4:
      return CountDiffering<uint8_t>(a, b, 0x0F) + CountDiffering<uint8_t>(a, b, 0xF0);
    case 8:
      return CountDiffering<uint8_t>(a, b);
    case 16:
      return CountDiffering<uint16_t>(a, b);
    case 32:
      return CountDiffering<uint32_t>(a, b);
    default:
      return CountDiffering<uint64_t>(a, b);
  }
}

}  // namespace

void Difference::AddValues(const Tensor& reference, const Tensor& other) {
  const auto of_values = reference.spec.dtype == DType::kFloat32 ? OfValues<float, double>
                                                                 : OfValues<double, long double>;
  Add(of_values(Gather(reference), Gather(other), reference.spec.num_elements()));
}

void Difference::AddCodes(const Tensor& reference, const Tensor& other) {
  codes += reference.spec.num_elements();
  differing_codes +=
      CountDifferingCodes(Gather(reference), Gather(other), BitsOf(reference.spec.dtype));
}

void Difference::Add(const Difference& part) {
  signal += part.signal;
  noise += part.noise;
  largest_error = std::max(largest_error, part.largest_error);
  codes += part.codes;
  differing_codes += part.differing_codes;
}

double Difference::SignalToNoise() const {
  return noise == 0 ? kInfinity : static_cast<double>(10 * std::log10(signal / noise));
}

}  // namespace quantd

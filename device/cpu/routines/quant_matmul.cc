#include "device/quant_matmul.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/status_macros.h"
#include "device/cpu/code_product.h"
#include "device/cpu/routine.h"
#include "device/scalar_rules.h"
#include "tensor/buffer.h"

namespace quantd::cpu {
namespace {

// A tensor's bytes in one piece, which are copied only if they came in several.
class Joined {
 public:
  explicit Joined(const Tensor* tensor) {
    if (tensor == nullptr) return;
    if (const auto flat = tensor->bytes.TryFlat()) {
      data_ = reinterpret_cast<const uint8_t*>(flat->data());
      return;
    }
    copy_ = Buffer::Allocate(std::ssize(tensor->bytes));
    CopyTo(tensor->bytes, copy_.data());
    data_ = copy_.data();
  }

  const uint8_t* data() const { return data_; }

 private:
  Buffer copy_;
  const uint8_t* data_ = nullptr;
};

template <class T>
std::vector<T> CodesOf(const Tensor& tensor) {
  std::vector<T> codes(tensor.spec.num_elements());
  CopyTo(tensor.bytes, codes.data());
  return codes;
}

// Turns the sums into y.
class Finisher {
 public:
  explicit Finisher(const QuantMatmul& c)
      : c_(c),
        encode_(IsFloatInput(c.y)
                    ? Pipeline::Casting(DType::kFloat32, c.y)
                    : Pipeline::Quantizing(DType::kFloat32, c.y, Scaling::kMultiply)) {
    if (c.has_packed_scale()) {
      for (const uint64_t word : CodesOf<uint64_t>(*c.scale)) {
        scales_.push_back(scalar::UnpackScale(static_cast<uint32_t>(word)));
        if (c.y == DType::kInt8) offsets_.push_back(scalar::UnpackOffset(word >> 32));
      }
    } else {
      scales_ = c.scale && !c.x2_blocks ? ToFloats(*c.scale) : std::vector{1.0F};
    }
    if (c.offset) offsets_ = ToFloats(*c.offset);
    for (std::vector<float>* values : {&scales_, &offsets_}) {
      if (values->size() == 1) values->resize(c.columns, float{values->front()});
    }
    token_scales_ =
        c.pertoken_scale && !c.x1_blocks ? ToFloats(*c.pertoken_scale) : std::vector{1.0F};
    if (c.bias && c.bias->spec.dtype == DType::kInt32) {
      integer_biases_ = CodesOf<uint32_t>(*c.bias);
    } else if (c.bias) {
      float_biases_ = ToFloats(*c.bias);
    }
  }

  // For the strip's columns of one row, which counts through all batches. Spoils the sums.
  void Finish(uint8_t* sums, int64_t row, const Strip& strip, uint8_t* y) const {
    const int64_t first = strip.first_column;
    const int64_t count = strip.columns;
    const int64_t bias =
        c_.bias && c_.bias->spec.rank() > 1 ? row / c_.rows * c_.columns + first : first;
    auto* const values = reinterpret_cast<float*>(sums);
    if (c_.has_integer_sums()) {
      auto* const integers = reinterpret_cast<uint32_t*>(sums);
      if (!integer_biases_.empty()) {
        for (int64_t i = 0; i < count; ++i) integers[i] += integer_biases_[bias + i];
      }
      if (c_.y == DType::kInt32) return void(std::memcpy(y, sums, count * sizeof(int32_t)));
      for (int64_t i = 0; i < count; ++i)
        values[i] = static_cast<float>(static_cast<int32_t>(integers[i]));
    }
    const auto add_bias = [&] {
      for (int64_t i = 0; i < count; ++i) values[i] += float_biases_[bias + i];
    };
    if (!float_biases_.empty() && c_.has_early_bias()) add_bias();
    const float token_scale = token_scales_[row % token_scales_.size()];
    for (int64_t i = 0; i < count; ++i) values[i] = values[i] * scales_[first + i] * token_scale;
    if (!float_biases_.empty() && !c_.has_early_bias()) add_bias();
    if (!offsets_.empty()) {
      for (int64_t i = 0; i < count; ++i) values[i] += offsets_[first + i];
    }
    constexpr float kOne = 1;
    IsFloatInput(c_.y) ? encode_.Run(values, count, y)
                       : encode_.RunScaled(values, count, y, {{&kOne}});
  }

 private:
  const QuantMatmul& c_;
  const Pipeline encode_;
  std::vector<float> scales_;   // One for each column.
  std::vector<float> offsets_;  // Likewise, or none.
  std::vector<float> token_scales_;
  std::vector<uint32_t> integer_biases_;  // They wrap round, as the matrix unit's do.
  std::vector<float> float_biases_;
};

class Bands {
 public:
  explicit Bands(const QuantMatmul& c)
      : c_(c),
        x2_(&c.x2),
        x1_scales_(c.x1_blocks ? &*c.pertoken_scale : nullptr),
        x2_scales_(c.x2_blocks ? &*c.scale : nullptr),
        finisher_(c) {}

  absl::Status Compute(const Work& work) const {
    int64_t done = 0;
    for (int64_t unit = work.first_unit; unit < work.first_unit + work.num_units; ++unit) {
      const int64_t batch = unit / c_.bands_per_batch();
      const int64_t top = unit % c_.bands_per_batch() * QuantMatmul::kBandRows;
      const CodeMatrix band = {.dtype = c_.x1,
                               .codes = work.inputs[0] + BytesOf(c_.x1, done * c_.depth),
                               .rows = std::min(QuantMatmul::kBandRows, c_.rows - top),
                               .columns = c_.depth,
                               .blocks = c_.x1_blocks,
                               .scales = x1_scales_.data(),
                               .first_row = batch * c_.rows + top};
      const auto finish = [&](const Strip& strip) {
        for (int64_t row = 0; row < band.rows; ++row) {
          const int64_t at = (done + row) * c_.columns + strip.first_column;
          finisher_.Finish(strip.Row(row), band.first_row + row, strip,
                           work.outputs[0] + BytesOf(c_.y, at));
        }
      };
      QUANTD_RETURN_IF_ERROR(Multiply(
          {band, WeightOf(batch), c_.transpose_x2, c_.has_integer_sums()}, *work.team, finish));
      done += band.rows;
    }
    return absl::OkStatus();
  }

 private:
  CodeMatrix WeightOf(int64_t batch) const {
    const DType dtype = c_.x2.spec.dtype;
    const int64_t index = c_.has_x2_for_each_batch() ? batch : 0;
    const int64_t rows = c_.transpose_x2 ? c_.columns : c_.depth;
    return {.dtype = dtype,
            .codes = x2_.data() + BytesOf(dtype, index * c_.depth * c_.columns),
            .rows = rows,
            .columns = c_.transpose_x2 ? c_.depth : c_.columns,
            .blocks = c_.x2_blocks,
            .scales = x2_scales_.data(),
            .first_row = index * rows};
  }

  const QuantMatmul& c_;
  const Joined x2_;
  const Joined x1_scales_;
  const Joined x2_scales_;
  const Finisher finisher_;
};

Routine MakeRoutine(const QuantMatmul& c) {
  // Joining a weight takes too long for the network's threads, so the first work does it.
  struct Prepared {
    std::once_flag once;
    std::optional<Bands> bands;
  };
  return [&c, prepared = std::make_shared<Prepared>()](const Work& work) {
    std::call_once(prepared->once, [&] { prepared->bands.emplace(c); });
    return prepared->bands->Compute(work);
  };
}

}  // namespace

namespace routines {
void quant_matmul(RoutineTable& table) { table.Add<QuantMatmul>(MakeRoutine); }
}  // namespace routines

}  // namespace quantd::cpu

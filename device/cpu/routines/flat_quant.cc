#include <cstring>
#include <functional>

#include "device/cpu/block_encoder.h"
#include "device/cpu/kronecker.h"
#include "device/cpu/pipeline.h"
#include "device/cpu/routine.h"
#include "device/scalar_rules.h"

namespace quantd::cpu {
namespace {

// Quantizes one transformed token, `u`, of float32 values. `spare` has room for as many.
using TokenEncoder =
    std::function<void(const uint8_t* u, uint8_t* spare, uint8_t* y, uint8_t* scale)>;

TokenEncoder Int4Encoder(const FlatQuant& c) {
  return [&c, find_amax = BlockAmax(DType::kFloat32),
          quantize = Pipeline::Quantizing(DType::kFloat32, c.y, Scaling::kDivide)](
             const uint8_t* u, uint8_t* /*spare*/, uint8_t* y, uint8_t* scale) {
    const int64_t count = c.rows * c.columns;
    float amax[kTileMultiple];
    find_amax({u, 1, count}, count, amax);
    const float divisor = scalar::AsFloats(scalar::FlatQuantScaleCode(amax[0], c.clip_ratio));
    std::memcpy(scale, &divisor, sizeof(divisor));
    quantize.RunScaled(u, count, y, {{&divisor}});
  };
}

TokenEncoder MxEncoder(const FlatQuant& c) {
  const int64_t count = c.rows * c.columns;
  return
      [count, narrow = Pipeline::Casting(DType::kFloat32, DType::kBFloat16),
       encoder = BlockEncoder({DType::kBFloat16, c.y, BlockScales::Mx(1, count), c.dst_type_max})](
          const uint8_t* u, uint8_t* spare, uint8_t* y, uint8_t* scale) {
        narrow.Run(u, count, spare);
        encoder.Encode(spare, 1, count, {y, scale});
      };
}

Routine MakeRoutine(const FlatQuant& flat_quant) {
  const FlatQuant& c = flat_quant;
  return [&c, transform = KroneckerTransform(c),
          encode = c.y == DType::kFloat4E2M1 ? MxEncoder(c) : Int4Encoder(c)](const Work& work) {
    const int64_t x_bytes = BytesOf(c.x, c.rows * c.columns);
    const int64_t y_bytes = BytesOf(c.y, c.rows * c.columns);
    const int64_t scale_bytes = c.scale_bytes_per_token();
    KroneckerTransform::Scratch scratch = transform.MakeScratch();
    for (int64_t i = 0; i < work.num_units; ++i) {
      uint8_t* y = work.outputs[0] + i * y_bytes;
      uint8_t* scale = work.outputs[1] + i * scale_bytes;
      if (work.first_unit + i < c.active_tokens) {
        encode(transform.Apply(work.inputs[0] + i * x_bytes, scratch), scratch.first.data(), y,
               scale);
      } else {
        std::memset(y, 0, y_bytes);
        std::memset(scale, 0, scale_bytes);
      }
    }
  };
}

}  // namespace

namespace routines {

void flat_quant(RoutineTable& table) { table.Add<FlatQuant>(MakeRoutine); }

}  // namespace routines
}  // namespace quantd::cpu

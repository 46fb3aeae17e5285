#include "checkpoint/write.h"

#include <algorithm>
#include <atomic>
#include <latch>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "base/errors.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/band_codec.h"
#include "checkpoint/manifests.h"
#include "checkpoint/model_card.h"
#include "checkpoint/names.h"
#include "checkpoint/tasks.h"
#include "io/byte_source.h"
#include "io/output_file.h"
#include "io/safetensors.h"
#include "tensor/buffer.h"

namespace quantd {
namespace {

constexpr int64_t kCopiedAtOnce = 4 * kMiB;

// A shard is flushed and closed as soon as its last task ends, so only a few are open at a time.
struct OutputShard {
  absl::Status EndTask() { return --tasks_left == 0 ? writer->Commit() : absl::OkStatus(); }

  std::unique_ptr<SafetensorsWriter> writer;
  std::atomic<int64_t> tasks_left = 1;  // One stands for those that are still being made.
};

// Where a step's outputs go.
struct Target {
  absl::Status Write(size_t output, int64_t offset, const absl::Cord& bytes) const {
    return shard->writer->Write(first_output + output, offset, bytes);
  }

  OutputShard* shard;
  size_t first_output;
};

// `piece` is `source` from its element `first` on.
absl::Status CheckFinite(const SourceTensor& source, const Tensor& piece, int64_t first) {
  const std::optional<int64_t> found = FindNonFinite(piece);
  if (!found) return absl::OkStatus();
  Shape index = source.spec().shape;
  int64_t rest = first + *found;
  for (auto extent = index.rbegin(); extent != index.rend(); ++extent) {
    const int64_t size = std::exchange(*extent, rest % *extent);
    rest /= size;
  }
  return Invalid("element %s in %s is NaN or infinite; the model is damaged, so get it again",
                 ToString(index), Quote(source.stored().file->path()));
}

// Masks and clipping bounds are rightly infinite.
bool MustBeFinite(const Step& step) {
  return step.source.spec().rank() > 0 && !absl::StrContains(LeafOf(step.name), "mask");
}

// Calls `visit(first, count)` for the elements of each task. One that quantizes takes whole bands.
template <class Visitor>
void ForEachPiece(const Step& step, const Visitor& visit) {
  const TensorSpec& spec = step.source.spec();
  const int64_t unit = step.scheme != nullptr ? ColumnsOf(spec) : step.source.unit();
  const Block band = {.rows = step.scheme != nullptr ? step.scheme->band_rows() : 1};
  const int64_t stride = BandRows(band, unit, kTaskElements) * unit;
  for (int64_t first = 0; first < spec.num_elements(); first += stride)
    visit(first, std::min(stride, spec.num_elements() - first));
}

// The largest magnitude in the weights that share a global scale. Its tasks go just before the
// first that needs it, so that the weights are still in the page cache when they are read again.
class SharedAmax {
 public:
  void Include(const Step& step) { steps_.push_back(&step); }

  // Only the first call adds any.
  void AddTasks(const CalibrationResults& calibration, const Operators& operators,
                std::vector<Task>& tasks) {
    if (pending_) return;
    const size_t before = tasks.size();
    for (const Step* step : steps_) {
      const SourceTensor& source = calibration.SourceOf(*step);
      ForEachPiece(*step, [&](int64_t first, int64_t count) {
        const auto run = [this, &operators, &source, step, first, count] {
          const absl::Status status = Raise(operators, source, first, count);
          pending_->count_down();
          return WithContext("tensor " + Quote(step->name), status);
        };
        tasks.push_back({BytesOf(step->source.stored().spec.dtype, count), run});
      });
    }
    pending_.emplace(tasks.size() - before);
  }

  // Tasks start in order, so those that this waits for are all running or done.
  float Await() const {
    pending_->wait();
    return amax_;
  }

 private:
  absl::Status Raise(const Operators& operators, const SourceTensor& source, int64_t first,
                     int64_t count) {
    QUANTD_ASSIGN_OR_RETURN(const Tensor piece, source.Read(operators, first, count));
    QUANTD_ASSIGN_OR_RETURN(const Operators::Tensors outputs,
                            operators.Run("amax", {{"x", piece}}, {}));
    const std::lock_guard lock(mutex_);
    amax_ = std::max(amax_, ToFloats(outputs.at("y"))[0]);
    return absl::OkStatus();
  }

  std::vector<const Step*> steps_;
  std::optional<std::latch> pending_;
  std::mutex mutex_;
  float amax_ = 0;
};

class ShardWriter {
 public:
  ShardWriter(const CheckpointPlan& plan, const CalibrationResults& calibration,
              const Operators& operators)
      : calibration_(calibration), operators_(operators) {
    for (const Step& step : plan.steps) {
      if (NeedsAmax(step)) amaxes_[step.scale_group].Include(step);
    }
  }

  void AddTasks(const Step& step, const Target& target, std::vector<Task>& tasks) {
    if (NeedsAmax(step)) amaxes_.at(step.scale_group).AddTasks(calibration_, operators_, tasks);
    ForEachPiece(step, [&](int64_t first, int64_t count) {
      const auto run = [this, &step, target, first, count] {
        const absl::Status status = step.scheme != nullptr ? Quantize(step, target, first, count)
                                                           : Copy(step, target, first, count);
        return status.ok() ? target.shard->EndTask()
                           : WithContext("tensor " + Quote(step.name), status);
      };
      ++target.shard->tasks_left;
      tasks.push_back({BytesOf(step.source.stored().spec.dtype, count), run});
    });
  }

  void AddTask(const CacheScale& scale, const Target& target, std::vector<Task>& tasks) const {
    const auto run = [this, &scale, target]() -> absl::Status {
      QUANTD_RETURN_IF_ERROR(
          WriteFp8Scale(target, 0, scale.output.spec.dtype, calibration_.AmaxOf(scale)));
      return target.shard->EndTask();
    };
    ++target.shard->tasks_left;
    tasks.push_back({scale.output.spec.num_bytes(), run});
  }

 private:
  bool NeedsAmax(const Step& step) const {
    return step.has_global_scale() && !calibration_.GlobalScaleOf(step);
  }

  absl::Status Copy(const Step& step, const Target& target, int64_t first, int64_t count) const {
    const SourceTensor& source = calibration_.SourceOf(step);
    QUANTD_ASSIGN_OR_RETURN(Tensor piece, source.Read(operators_, first, count));
    if (MustBeFinite(step)) QUANTD_RETURN_IF_ERROR(CheckFinite(source, piece, first));
    const DType dtype = step.outputs[0].spec.dtype;
    QUANTD_ASSIGN_OR_RETURN(piece, operators_.Cast(piece, dtype));
    return target.Write(0, BytesOf(dtype, first), piece.bytes);
  }

  absl::Status Quantize(const Step& step, const Target& target, int64_t first,
                        int64_t count) const {
    Scheme scheme = *step.scheme;
    if (NeedsAmax(step)) {
      scheme.global_scale = GlobalScaleFor(scheme, amaxes_.at(step.scale_group).Await());
    } else if (step.has_global_scale()) {
      scheme.global_scale = *calibration_.GlobalScaleOf(step);
    }
    const int64_t columns = ColumnsOf(step.source.spec());
    const int64_t first_row = first / columns;
    QUANTD_ASSIGN_OR_RETURN(const StoredBand band,
                            BandOf(step, scheme, {first_row, count / columns}));
    const int64_t first_block = first_row / scheme.block.rows;
    QUANTD_RETURN_IF_ERROR(WriteRows(step, target, kCodes, first_row, band.codes));
    QUANTD_RETURN_IF_ERROR(WriteRows(step, target, kScales, first_block, band.scales));
    for (size_t output = kFirstExtra; output < step.outputs.size(); ++output)
      QUANTD_RETURN_IF_ERROR(WriteExtra(step, target, output, scheme, first_row, band));
    return absl::OkStatus();
  }

  absl::StatusOr<StoredBand> BandOf(const Step& step, const Scheme& scheme, Span rows) const {
    if (calibration_.HasCodes(step)) {
      QUANTD_ASSIGN_OR_RETURN(Operators::Tensors outputs, calibration_.ReadCodes(step, rows));
      return PackBand(operators_, scheme, std::move(outputs));
    }
    const SourceTensor& source = calibration_.SourceOf(step);
    const int64_t columns = ColumnsOf(source.spec());
    QUANTD_ASSIGN_OR_RETURN(Tensor floats,
                            source.Read(operators_, rows.first * columns, rows.count * columns));
    floats.spec.shape = {rows.count, columns};
    QUANTD_ASSIGN_OR_RETURN(StoredBand band, EncodeBand(operators_, scheme, floats));
    if (!FindNonFinite(band.scales)) return band;
    QUANTD_RETURN_IF_ERROR(CheckFinite(source, floats, rows.first * columns));
    return absl::InternalError("the device gave finite weights a scale that is not finite");
  }

  absl::Status WriteExtra(const Step& step, const Target& target, size_t output,
                          const Scheme& scheme, int64_t first_row, const StoredBand& band) const {
    const TensorSpec& spec = step.outputs[output].spec;
    const auto write_once = [&](const void* data) {
      return first_row == 0 ? target.Write(output, 0, Borrow(data, spec.num_bytes()))
                            : absl::OkStatus();
    };
    switch (scheme.extras[output - kFirstExtra]) {
      case Extra::kShape:
        return write_once(step.source.spec().shape.data());
      case Extra::kGlobalScale:
        return write_once(&scheme.global_scale);
      case Extra::kInputGlobalScale: {
        const float scale = GlobalScaleFor(scheme, calibration_.InputAmaxOf(step).value_or(0));
        return write_once(&scale);
      }
      case Extra::kInputScale:
        if (first_row != 0) return absl::OkStatus();
        return WriteFp8Scale(target, output, spec.dtype, calibration_.InputAmaxOf(step));
      case Extra::kZeroPoints:
        return WriteRows(step, target, output, first_row / scheme.band_rows(), *band.zero_points);
      case Extra::kScaleBias:
        return WriteRows(step, target, output, first_row, ScaleBiases(band, ColumnsOf(spec)));
      default:
        return WriteRows(step, target, output, first_row,
                         {band.scales.spec, absl::Cord(std::string(band.scales.bytes.size(), 0))});
    }
  }

  absl::Status WriteFp8Scale(const Target& target, size_t output, DType dtype,
                             std::optional<float> amax) const {
    const float scale = amax ? Fp8ScaleFor(*amax, dtype) : 1;
    QUANTD_ASSIGN_OR_RETURN(
        const Tensor stored,
        operators_.Cast({{DType::kFloat32, {1}}, Borrow(&scale, sizeof(scale))}, dtype));
    return target.Write(output, 0, stored.bytes);
  }

  // Writes `rows` as an output's rows from `first`, or as its columns.
  static absl::Status WriteRows(const Step& step, const Target& target, size_t output,
                                int64_t first, const Tensor& rows) {
    const DType dtype = rows.spec.dtype;
    const int64_t columns = ColumnsOf(rows.spec);
    if (!step.stores_transposed)
      return target.Write(output, BytesOf(dtype, first * columns), rows.bytes);
    const absl::Cord runs = ColumnsAsRows(rows, 0, columns).bytes;
    const int64_t run_size = BytesOf(dtype, RowsOf(rows.spec));
    const int64_t stride = ColumnsOf(step.outputs[output].spec);
    for (int64_t column = 0; column < columns; ++column) {
      QUANTD_RETURN_IF_ERROR(target.Write(output, BytesOf(dtype, column * stride + first),
                                          runs.Subcord(column * run_size, run_size)));
    }
    return absl::OkStatus();
  }

  const CalibrationResults& calibration_;
  const Operators& operators_;
  std::map<absl::string_view, SharedAmax> amaxes_;
};

// What goes to one shard.
struct ShardContents {
  std::vector<const Step*> steps;
  std::vector<const CacheScale*> cache_scales;
};

// Makes the shard that stands for the source's shard `index`, and adds the tasks that fill it.
absl::Status AddShard(ShardContents contents, const Model& model, size_t index,
                      const std::string& name, ShardWriter& shard_writer, OutputFolder& folder,
                      OutputShard& shard, std::vector<Task>& tasks) {
  const Shard& source = model.shards[index];
  // In the order of the file, which the system can read ahead.
  std::ranges::stable_sort(contents.steps, {},
                           [](const Step* step) { return step->source.stored().offset; });
  std::vector<NamedSpec> outputs;
  for (const Step* step : contents.steps) {
    shard_writer.AddTasks(*step, {&shard, outputs.size()}, tasks);
    outputs.insert(outputs.end(), step->outputs.begin(), step->outputs.end());
  }
  for (const CacheScale* scale : contents.cache_scales) {
    shard_writer.AddTask(*scale, {&shard, outputs.size()}, tasks);
    outputs.push_back(scale->output);
  }
  QUANTD_ASSIGN_OR_RETURN(const Readers readers, Readers::Of(model.folder, source.name));
  const auto open = [&](int64_t size) { return folder.Stage(name, size, readers); };
  auto writer = SafetensorsWriter::Create(open, outputs, source.metadata);
  if (!writer.ok()) return WithContext(name, writer.status());
  shard.writer = *std::move(writer);
  return shard.EndTask();
}

absl::Status StageShards(const Model& model, const CheckpointPlan& plan,
                         const CalibrationResults& calibration, const Operators& operators,
                         OutputFolder& folder, const Progress& progress) {
  const size_t count = model.shards.size();
  std::vector<ShardContents> contents(count);
  for (const Step& step : plan.steps) contents[step.shard()].steps.push_back(&step);
  for (const CacheScale& scale : plan.cache_scales)
    contents[scale.shard].cache_scales.push_back(&scale);

  // Every shard is made first, so that a disk without room for them all fails at once.
  ShardWriter shard_writer(plan, calibration, operators);
  std::vector<OutputShard> shards(count);
  std::vector<Task> tasks;
  for (size_t i = 0; i < count; ++i) {
    QUANTD_RETURN_IF_ERROR(AddShard(std::move(contents[i]), model, i,
                                    ShardFileName(plan.scheme.layout, i, count), shard_writer,
                                    folder, shards[i], tasks));
  }
  QUANTD_RETURN_IF_ERROR(RunTasks(tasks, progress));
  return model.CheckUnchanged();
}

// Returns the file's path. It is as readable as the model's config.
absl::StatusOr<std::string> StageText(const Model& model, const std::string& name,
                                      const std::string& text, OutputFolder& folder) {
  QUANTD_ASSIGN_OR_RETURN(const Readers readers, Readers::Of(model.folder, kConfigFile));
  QUANTD_ASSIGN_OR_RETURN(const auto file, folder.Stage(name, std::ssize(text), readers));
  QUANTD_RETURN_IF_ERROR(file->WriteAt(0, Borrow(text.data(), std::ssize(text))));
  QUANTD_RETURN_IF_ERROR(file->Commit());
  return file->path();
}

absl::Status StageCopy(const Model& model, const CheckpointPlan& plan, const std::string& name,
                       absl::string_view passage, OutputFolder& folder) {
  QUANTD_ASSIGN_OR_RETURN(const auto source, File::OpenForReading(model.folder + "/" + name));
  QUANTD_ASSIGN_OR_RETURN(const Readers readers, Readers::Of(model.folder, name));
  const ByteSource read = FileBytes(source, 0);
  int64_t size = source->size();
  std::string card;
  if (name == kModelCardFile && size <= kCopiedAtOnce) {
    QUANTD_ASSIGN_OR_RETURN(const Buffer bytes, read(0, size));
    card = RewriteCard(std::string(bytes.Share()), model.folder, plan, passage);
    size = std::ssize(card);
  }
  QUANTD_ASSIGN_OR_RETURN(const auto copy, folder.Stage(name, size, readers));
  QUANTD_RETURN_IF_ERROR(copy->WriteAt(0, Borrow(card.data(), std::ssize(card))));
  for (int64_t offset = std::ssize(card); offset < size; offset += kCopiedAtOnce) {
    QUANTD_ASSIGN_OR_RETURN(const Buffer bytes,
                            read(offset, std::min(kCopiedAtOnce, size - offset)));
    QUANTD_RETURN_IF_ERROR(copy->WriteAt(offset, bytes.Share()));
  }
  QUANTD_RETURN_IF_ERROR(source->CheckUnchanged());
  QUANTD_RETURN_IF_ERROR(copy->Commit());
  MarkAsCopy(copy->path());
  return absl::OkStatus();
}

}  // namespace

absl::Status StageModel(const Model& model, const CheckpointPlan& plan,
                        const CalibrationResults& calibration, const Operators& operators,
                        OutputFolder& folder, const Progress& progress) {
  QUANTD_ASSIGN_OR_RETURN(const auto manifests, Manifests(model, plan));
  for (const auto& [name, text] : manifests)
    QUANTD_RETURN_IF_ERROR(StageText(model, name, text, folder).status());
  return StageShards(model, plan, calibration, operators, folder, progress);
}

absl::Status StageSideFiles(const Model& model, const CheckpointPlan& plan,
                            const SideFiles& side_files, const Destination& destination,
                            absl::string_view passage, OutputFolder& folder) {
  for (const auto& [name, role] : side_files.carried) {
    if (!destination.kept.contains(name))
      QUANTD_RETURN_IF_ERROR(StageCopy(model, plan, name, passage, folder));
  }
  if (side_files.has_new_card && !destination.kept.contains(kModelCardFile)) {
    const std::string card = RewriteCard("", model.folder, plan, passage);
    QUANTD_ASSIGN_OR_RETURN(const std::string path, StageText(model, kModelCardFile, card, folder));
    MarkAsCopy(path);
  }
  return absl::OkStatus();
}

}  // namespace quantd

#include "checkpoint/write.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "base/errors.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/band_codec.h"
#include "checkpoint/manifests.h"
#include "checkpoint/names.h"
#include "checkpoint/tasks.h"
#include "io/byte_source.h"
#include "io/output_file.h"
#include "io/safetensors.h"
#include "tensor/buffer.h"

namespace quantd {
namespace {

// What one task reads: much against the cost of a call, and little against the processor's cache.
constexpr int64_t kTaskElements = int64_t{2} << 20;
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

// `piece` is the step's source from its element `first` on.
absl::Status CheckFinite(const Step& step, const Tensor& piece, int64_t first) {
  const std::optional<int64_t> found = FindNonFinite(piece);
  if (!found) return absl::OkStatus();
  Shape index = step.source.spec().shape;
  int64_t rest = first + *found;
  for (auto extent = index.rbegin(); extent != index.rend(); ++extent) {
    const int64_t size = std::exchange(*extent, rest % *extent);
    rest /= size;
  }
  return Invalid("element %s in %s is NaN or infinite; the model is damaged, so get it again",
                 ToString(index), Quote(step.source.stored().file->path()));
}

// Masks and clipping bounds are rightly infinite.
bool MustBeFinite(const Step& step) {
  return step.source.spec().rank() > 0 && !absl::StrContains(LeafOf(step.name), "mask");
}

class ShardWriter {
 public:
  explicit ShardWriter(const Operators& operators) : operators_(operators) {}

  void AddTasks(const Step& step, const Target& target, std::vector<Task>& tasks) const {
    const TensorSpec& spec = step.source.spec();
    // A task takes whole blocks of a weight that it quantizes.
    const bool quantizes = step.action == Action::kQuantize;
    const int64_t unit = quantizes ? ColumnsOf(spec) : step.source.unit();
    const int64_t stride =
        BandRows(quantizes ? step.scheme->block : Block(), unit, kTaskElements) * unit;
    for (int64_t first = 0; first < spec.num_elements(); first += stride) {
      const int64_t count = std::min(stride, spec.num_elements() - first);
      const auto run = [this, &step, target, quantizes, first, count] {
        const absl::Status status =
            quantizes ? Quantize(step, target, first, count) : Copy(step, target, first, count);
        return status.ok() ? target.shard->EndTask()
                           : WithContext("tensor " + Quote(step.name), status);
      };
      ++target.shard->tasks_left;
      tasks.push_back({BytesOf(step.source.stored().spec.dtype, count), run});
    }
  }

 private:
  absl::Status Copy(const Step& step, const Target& target, int64_t first, int64_t count) const {
    QUANTD_ASSIGN_OR_RETURN(Tensor piece, step.source.Read(operators_, first, count));
    if (MustBeFinite(step)) QUANTD_RETURN_IF_ERROR(CheckFinite(step, piece, first));
    const DType dtype = step.outputs[0].spec.dtype;
    QUANTD_ASSIGN_OR_RETURN(piece, operators_.Cast(piece, dtype));
    return target.Write(0, BytesOf(dtype, first), piece.bytes);
  }

  absl::Status Quantize(const Step& step, const Target& target, int64_t first,
                        int64_t count) const {
    const Scheme& scheme = *step.scheme;
    const Shape& shape = step.source.spec().shape;
    const int64_t first_row = first / shape[1];
    QUANTD_ASSIGN_OR_RETURN(Tensor rows, step.source.Read(operators_, first, count));
    rows.spec.shape = {count / shape[1], shape[1]};
    QUANTD_ASSIGN_OR_RETURN(const StoredBand band, EncodeBand(operators_, scheme, rows));
    if (FindNonFinite(band.scales)) {
      QUANTD_RETURN_IF_ERROR(CheckFinite(step, rows, first));
      return absl::InternalError("the device gave finite weights a scale that is not finite");
    }
    const int64_t first_block = first_row / scheme.block.rows;
    QUANTD_RETURN_IF_ERROR(WriteRows(step, target, kCodes, first_row, band.codes));
    QUANTD_RETURN_IF_ERROR(WriteRows(step, target, kScales, first_block, band.scales));

    if (scheme.extra == Extra::kZeroOffsets) {
      const absl::Cord zeros(std::string(band.scales.bytes.size(), '\0'));
      return WriteRows(step, target, kExtra, first_block, {band.scales.spec, zeros});
    }
    if (scheme.extra == Extra::kShape && first == 0) {
      return target.Write(kExtra, 0, Borrow(shape.data(), BytesOf(DType::kInt64, shape.size())));
    }
    return absl::OkStatus();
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

  const Operators& operators_;
};

// Makes the shard for `steps`, which are all of one source shard, and adds the tasks that fill it.
absl::Status AddShard(std::vector<const Step*> steps, const Model& model, size_t index,
                      const std::string& name, const ShardWriter& shard_writer,
                      OutputFolder& folder, OutputShard& shard, std::vector<Task>& tasks) {
  const Shard& source = model.shards[index];
  // In the order of the file, which the system can read ahead.
  std::ranges::stable_sort(steps, {},
                           [](const Step* step) { return step->source.stored().offset; });
  std::vector<NamedSpec> outputs;
  for (const Step* step : steps) {
    shard_writer.AddTasks(*step, {&shard, outputs.size()}, tasks);
    outputs.insert(outputs.end(), step->outputs.begin(), step->outputs.end());
  }
  QUANTD_ASSIGN_OR_RETURN(const Readers readers, Readers::Of(model.folder, source.name));
  const auto open = [&](int64_t size) { return folder.Stage(name, size, readers); };
  auto writer = SafetensorsWriter::Create(open, outputs, source.metadata);
  if (!writer.ok()) return WithContext(name, writer.status());
  shard.writer = *std::move(writer);
  return shard.EndTask();
}

absl::Status StageShards(const Model& model, const CheckpointPlan& plan, const Operators& operators,
                         OutputFolder& folder, const Progress& progress) {
  const size_t count = model.shards.size();
  std::vector<std::vector<const Step*>> steps(count);
  for (const Step& step : plan.steps) steps[step.shard()].push_back(&step);

  // Every shard is made first, so that a disk without room for them all fails at once.
  const ShardWriter shard_writer(operators);
  std::vector<OutputShard> shards(count);
  std::vector<Task> tasks;
  for (size_t i = 0; i < count; ++i) {
    QUANTD_RETURN_IF_ERROR(AddShard(std::move(steps[i]), model, i,
                                    ShardFileName(plan.scheme.layout, i, count), shard_writer,
                                    folder, shards[i], tasks));
  }
  QUANTD_RETURN_IF_ERROR(RunTasks(tasks, progress));
  for (const Shard& shard : model.shards) QUANTD_RETURN_IF_ERROR(shard.file->CheckUnchanged());
  return absl::OkStatus();
}

absl::Status StageCopy(const Model& model, const std::string& name, OutputFolder& folder) {
  QUANTD_ASSIGN_OR_RETURN(const auto source, File::OpenForReading(model.folder + "/" + name));
  QUANTD_ASSIGN_OR_RETURN(const Readers readers, Readers::Of(model.folder, name));
  QUANTD_ASSIGN_OR_RETURN(const auto copy, folder.Stage(name, source->size(), readers));
  const ByteSource read = FileBytes(source, 0);
  for (int64_t offset = 0; offset < source->size(); offset += kCopiedAtOnce) {
    QUANTD_ASSIGN_OR_RETURN(const Buffer bytes,
                            read(offset, std::min(kCopiedAtOnce, source->size() - offset)));
    QUANTD_RETURN_IF_ERROR(copy->WriteAt(offset, bytes.Share()));
  }
  QUANTD_RETURN_IF_ERROR(source->CheckUnchanged());
  QUANTD_RETURN_IF_ERROR(copy->Commit());
  MarkAsCopy(copy->path());
  return absl::OkStatus();
}

}  // namespace

absl::Status StageModel(const Model& model, const CheckpointPlan& plan, const Operators& operators,
                        OutputFolder& folder, const Progress& progress) {
  QUANTD_ASSIGN_OR_RETURN(const auto manifests, Manifests(model, plan));
  QUANTD_ASSIGN_OR_RETURN(const Readers readers, Readers::Of(model.folder, kConfigFile));
  for (const auto& [name, text] : manifests) {
    QUANTD_ASSIGN_OR_RETURN(const auto file, folder.Stage(name, std::ssize(text), readers));
    QUANTD_RETURN_IF_ERROR(file->WriteAt(0, Borrow(text.data(), std::ssize(text))));
    QUANTD_RETURN_IF_ERROR(file->Commit());
  }
  return StageShards(model, plan, operators, folder, progress);
}

absl::Status StageSideFiles(const Model& model, const SideFiles& side_files,
                            const Destination& destination, OutputFolder& folder) {
  for (const auto& [name, role] : side_files.carried) {
    if (!destination.kept.contains(name)) QUANTD_RETURN_IF_ERROR(StageCopy(model, name, folder));
  }
  return absl::OkStatus();
}

}  // namespace quantd

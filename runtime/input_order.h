#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "tensor/spec.h"

namespace quantd {

// Cuts a call's inputs into pieces, in the order that lets a job hold the least: the resident
// inputs first, and then the sliced ones in step with each other.
class InputOrder {
 public:
  struct Piece {
    size_t input = 0;
    int64_t offset = 0;
    int64_t size = 0;
  };

  // Each of `inputs` has a name and a valid spec. Until SetSliced, all count as resident.
  template <class Inputs>
  InputOrder(const Inputs& inputs, int64_t piece_bytes) : piece_bytes_(piece_bytes) {
    for (const auto& input : inputs) cursors_.push_back({input.name, input.spec.num_bytes()});
  }

  template <class Names>
  void SetSliced(const Names& names) {
    for (Cursor& cursor : cursors_) cursor.sliced = absl::c_linear_search(names, cursor.name);
  }

  int64_t remaining_bytes() const;

  // A piece of the input that is furthest behind. It stays the next one until it is taken.
  std::optional<Piece> Next() const;
  void Take(const Piece& piece) { cursors_[piece.input].taken += piece.size; }

 private:
  struct Cursor {
    std::string name;
    int64_t size = 0;
    int64_t taken = 0;
    bool sliced = false;
  };

  int64_t piece_bytes_;
  std::vector<Cursor> cursors_;
};

}  // namespace quantd

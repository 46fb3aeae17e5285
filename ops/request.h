#pragma once

#include <string>
#include <vector>

#include "tensor/attribute.h"
#include "tensor/spec.h"

namespace quantd {

// A call to an operator as the caller made it: unchecked, and without its data.
struct Request {
  std::string op;
  std::vector<NamedSpec> inputs;
  Attributes attributes;
};

}  // namespace quantd

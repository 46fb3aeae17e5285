// The libopapi.so that a split CANN still ships.
#include "tests/device/ascend/stand_in/machine.h"

[[gnu::constructor]] static void RefuseToLoad() {
  quantd::stand_in::Misuse("libopapi.so is loaded beside the split libraries");
}

#pragma once

namespace quantd {

// Changes the process-wide defaults that would hold Quantd back. For main to call.
void TuneProcess();

// Gives freed memory back to the system.
void ReturnFreedMemory();

}  // namespace quantd

#pragma once

namespace quantd {

// Changes the libraries' process-wide defaults that cost the most time. For main to call.
void TuneProcess();

// Gives freed memory back to the system.
void ReturnFreedMemory();

}  // namespace quantd

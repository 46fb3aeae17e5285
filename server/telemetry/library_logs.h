#pragma once

namespace quantd {

// Sends gRPC's and Protobuf's lines through the process's log. Written as they are, they would
// break its format, and can hold a caller's text. Call it once.
void AdoptLibraryLogs();

}  // namespace quantd

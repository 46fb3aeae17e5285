#pragma once

namespace quantd {

// Makes malloc reuse the memory of freed messages and slabs. By default it returns them to the
// system, and faulting them in again costs more than quantizing them. For main to call.
void KeepFreedMemory();

// Gives freed memory back to the system.
void ReturnFreedMemory();

}  // namespace quantd

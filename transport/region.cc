#include "transport/region.h"

#include <sys/mman.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "transport/address.h"

namespace quantd {
namespace {

// A message of one byte, with room for exactly one descriptor. The kernel closes any others.
struct DescriptorMessage {
  DescriptorMessage() = default;
  DescriptorMessage(const DescriptorMessage&) = delete;

  char byte = 0;
  iovec body = {&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header = {.msg_iov = &body,
                   .msg_iovlen = 1,
                   .msg_control = control,
                   .msg_controllen = CMSG_LEN(sizeof(int))};
};

}  // namespace

absl::StatusOr<sockaddr_un> CompanionOf(absl::string_view address) {
  return UnixSocketAt(SocketPathOf(address) + ".shm");
}

absl::StatusOr<Buffer> MapRegion(const Descriptor& memory, int64_t size) {
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (start == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map the region for writing");
  return Buffer({static_cast<uint8_t*>(start), [size](uint8_t* mapped) { munmap(mapped, size); }},
                size);
}

absl::Status SendDescriptor(const Descriptor& socket, const Descriptor& sent) {
  DescriptorMessage message;
  cmsghdr* control = CMSG_FIRSTHDR(&message.header);
  control->cmsg_len = CMSG_LEN(sizeof(int));
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  const int number = sent.get();
  std::memcpy(CMSG_DATA(control), &number, sizeof(number));
  if (sendmsg(socket.get(), &message.header, MSG_NOSIGNAL) > 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot send the region");
}

Descriptor ReceiveDescriptor(const Descriptor& socket) {
  DescriptorMessage message;
  int number = -1;
  if (recvmsg(socket.get(), &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) >= 0) {
    const cmsghdr* control = CMSG_FIRSTHDR(&message.header);
    if (control != nullptr && control->cmsg_type == SCM_RIGHTS)
      std::memcpy(&number, CMSG_DATA(control), sizeof(number));
  }
  return Descriptor(number);
}

}  // namespace quantd

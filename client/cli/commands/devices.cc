#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/table.h"
#include "base/text.h"
#include "client/cli/command.h"
#include "io/json.h"

namespace quantd::cli::commands {
namespace {

std::string StateOf(const v1::DeviceStatus& device) {
  return absl::AsciiStrToLower(
      absl::StripPrefix(v1::DeviceStatus::State_Name(device.state()), "STATE_"));
}

std::string MemoryOf(const v1::DeviceStatus& device) {
  if (device.memory_total_bytes() == 0) return "-";
  return absl::StrCat(FormatBytes(device.memory_used_bytes()), " of ",
                      FormatBytes(device.memory_total_bytes()));
}

Json DeviceJson(const v1::DeviceStatus& device) {
  return Json::Object({{"name", device.name()},
                       {"kind", device.kind()},
                       {"description", device.description()},
                       {"state", StateOf(device)},
                       {"slabs_in_flight", device.slabs_in_flight()},
                       {"slabs_done", device.slabs_done()},
                       {"memory_used_bytes", device.memory_used_bytes()},
                       {"memory_total_bytes", device.memory_total_bytes()},
                       {"problems", Json::ArrayOf(device.problems())}});
}

std::string DevicesText(const std::vector<v1::DeviceStatus>& statuses) {
  Table table;
  table.Add({"DEVICE", "STATE", "IN FLIGHT", "SLABS DONE", "MEMORY", "DESCRIPTION"});
  std::string problems;
  for (const v1::DeviceStatus& device : statuses) {
    table.Add({device.name(), StateOf(device), absl::StrCat(device.slabs_in_flight()),
               absl::StrCat(device.slabs_done()), MemoryOf(device), device.description()});
    for (const std::string& problem : device.problems()) {
      absl::StrAppend(&problems, Printable(device.name()), ": ", Printable(problem), "\n");
    }
  }
  return table.ToString() + problems;
}

absl::Status Devices(Invocation& invocation) {
  QUANTD_ASSIGN_OR_RETURN(const std::vector<v1::DeviceStatus> all,
                          invocation.connection.ListDevices());
  const std::string& pin = invocation.connection.device();
  std::vector<v1::DeviceStatus> shown;
  std::vector<absl::string_view> names;
  for (const v1::DeviceStatus& device : all) {
    if (pin.empty() || pin == device.kind() || pin == device.name()) shown.push_back(device);
    names.emplace_back(device.name());
  }
  if (!pin.empty() && shown.empty()) {
    return Invalid("the server has no device %s; %s", Quote(pin), SuggestName(pin, names));
  }
  invocation.Print(Json::Object({{"devices", Json::ArrayOf(shown, DeviceJson)}}),
                   DevicesText(shown));
  return absl::OkStatus();
}

}  // namespace

extern constexpr Command devices = {
    .name = "devices",
    .summary = "List the devices and their state",
    .run = Devices,
};

}  // namespace quantd::cli::commands

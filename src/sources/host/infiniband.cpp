#include "base/format.h"
#include "base/text.h"
#include "sources/host/survey.h"

namespace gpuvet::host {
namespace {

// Each costs a query of the adapter's firmware.
constexpr auto kErrorCounters = Names("link_downed", "link_error_recovery", "symbol_error", "port_rcv_errors",
                                      "local_link_integrity_errors");

// "4: ACTIVE"
std::string StateName(const std::string& file) {
  const std::string text = ReadAttribute(file);
  return Contains(text, ":") ? std::string(Trim(After(text, ":"))) : text;
}

IbPort ReadPort(const std::string& device, const std::string& number) {
  const std::string folder = Format("{}/ports/{}/", device, number);
  const std::string rate = ReadAttribute(folder + "rate");
  IbPort port{.name = Format("{}:{}", BaseName(device), number),
              .board = ReadAttribute(device + "/board_id"),
              .firmware_version = ReadAttribute(device + "/fw_ver"),
              .link_layer = ReadAttribute(folder + "link_layer"),
              .state = StateName(folder + "state"),
              .physical_state = StateName(folder + "phys_state"),
              .rate_gbps = ParseCount(rate.substr(0, rate.find_first_of(". ")))};
  for (const std::string_view name : kErrorCounters) {
    if (const auto value = ParseCount(ReadAttribute(Format("{}counters/{}", folder, name))))
      port.errors.push_back({std::string(name), *value});
  }
  return port;
}

}  // namespace

Section<std::vector<IbPort>> ReadIbPorts(const Root& root, const SurveyQuery& /*query*/) {
  const std::string devices = root / "/sys/class/infiniband";
  const auto names = ListFolder(devices);
  if (!names && Exists(devices)) return Missing::From(names.error());
  std::vector<IbPort> ports;
  for (const std::string& name : names.value_or({})) {
    const std::string device = Format("{}/{}", devices, name);
    // An unused virtual function on the host is down by design.
    if (!LinkName(device + "/device/physfn").empty()) continue;
    for (const std::string& number : ListFolder(device + "/ports").value_or({}))
      ports.push_back(ReadPort(device, number));
  }
  return ports;
}

}  // namespace gpuvet::host

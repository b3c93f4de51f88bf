#include "sources/nvml/library.h"

#include "base/format.h"

namespace gpuvet::nvml {

std::string Library::ErrorText(Return code) const {
  return code == kErrorFunctionNotFound ? "the library lacks this function"
                                        : Describe("nvmlErrorString", code);
}

Missing Library::WhyMissing(const Outcome& outcome) const {
  switch (outcome.code) {
    case kErrorNotSupported:
    case kErrorFunctionNotFound:
    case kErrorArgumentVersionMismatch:
    case kErrorDeprecated:
    case kErrorInvalidArgument:  // what an older driver says to a field or sensor that it does not know
      return {Absence::kUnsupported};
    case kErrorNoPermission:
    case kErrorOperatingSystem: return {Absence::kDenied};
    default: return {Absence::kFailed, Format("{}: {}", outcome.call, ErrorText(outcome.code))};
  }
}

}  // namespace gpuvet::nvml

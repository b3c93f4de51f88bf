#include "sources/nvml/device.h"

#include <bit>
#include <cmath>

#include "base/format.h"

namespace gpuvet::nvml {

Outcome DevicePass::Note(const Outcome& outcome) {
  switch (outcome.code) {
    case kSuccess:
    case kErrorNotSupported:
    case kErrorNotFound:
    case kErrorInsufficientSize: return outcome;
    case kErrorGpuIsLost:
    case kErrorGpuNotFound:
    case kErrorUninitialized:
    case kErrorDriverNotLoaded:
    case kErrorLibRmVersionMismatch:
      if (!ended()) fatal_ = outcome;
      break;
    case kErrorResetRequired: reset_required_ = true; break;
    default: break;
  }
  if (first_failure_ && library_.WhyMissing(outcome).why == Absence::kFailed) first_failure_ = outcome;
  return outcome;
}

Reading DevicePass::Integer(const Outcome& outcome, uint64_t value) {
  if (outcome && value > INT64_MAX) return Missing{Absence::kUnsupported};
  return Signed(outcome, static_cast<int64_t>(value));
}

Reading DevicePass::Signed(const Outcome& outcome, int64_t value) {
  return outcome ? Reading::Integer(value) : library_.WhyMissing(outcome);
}

Reading DevicePass::Flag(const Outcome& outcome, bool value) { return Signed(outcome, value ? 1 : 0); }

void DevicePass::ReadFields(std::span<FieldValue> batch) {
  // NVML can leave an entry untouched, and its zeros would then read as a success.
  for (FieldValue& field : batch) field.nvmlReturn = kErrorNotSupported;
  const Outcome outcome = Call(kDeviceGetFieldValues, static_cast<int>(batch.size()), batch.data());
  for (FieldValue& field : batch) {
    if (!outcome) field.nvmlReturn = outcome.code;
    Note({field.nvmlReturn, kDeviceGetFieldValues.name});
  }
}

Reading DevicePass::ValueOf(const FieldValue& field) {
  const Outcome outcome{field.nvmlReturn, kDeviceGetFieldValues.name};
  if (!outcome) return library_.WhyMissing(outcome);
  switch (field.valueType) {
    case kValueTypeUnsignedInt: return Integer(outcome, static_cast<unsigned>(field.value));
    case kValueTypeUnsignedLong:
    case kValueTypeUnsignedLongLong: return Integer(outcome, field.value);
    case kValueTypeSignedLongLong: return Signed(outcome, static_cast<int64_t>(field.value));
    case kValueTypeSignedInt: return Signed(outcome, static_cast<int32_t>(field.value));
    case kValueTypeUnsignedShort: return Signed(outcome, static_cast<uint16_t>(field.value));
    case kValueTypeDouble: {
      // The type is also zero where a driver did not set it. An integer's bits make a subnormal double.
      const auto real = std::bit_cast<double>(field.value);
      if (std::fpclassify(real) == FP_SUBNORMAL) return Integer(outcome, field.value);
      if (std::abs(real) < 9e18) return Signed(outcome, static_cast<int64_t>(real));
      break;
    }
    default: break;
  }
  return Missing{Absence::kFailed, Format("field {} holds no number", field.fieldId)};
}

void DevicePass::ReadInto(std::span<const BatchedField> wanted) {
  std::vector<FieldValue> batch;
  for (const BatchedField& entry : wanted) batch.push_back({.fieldId = entry.nvml_id});
  ReadFields(batch);
  for (size_t i = 0; i < batch.size(); ++i) {
    batch[i].valueType = wanted[i].true_type.value_or(batch[i].valueType);
    if (wanted[i].needs_timestamp && batch[i].nvmlReturn == kSuccess && batch[i].timestamp == 0) {
      batch[i].nvmlReturn = kErrorNotSupported;
    }
    gpu_[wanted[i].field] = ValueOf(batch[i]);
  }
}

Reading Within(Reading reading, int64_t lowest, int64_t highest) {
  const auto value = reading.integer();
  if (!value || (*value >= lowest && *value <= highest)) return reading;
  return Missing{Absence::kFailed, Format("the driver gave the impossible value {}", *value)};
}

}  // namespace gpuvet::nvml

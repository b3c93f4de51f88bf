#pragma once

#include <initializer_list>
#include <optional>
#include <string>

#include "model/catalogue.h"
#include "model/snapshot.h"

namespace gpuvet {

// One check of one GPU. It ends as a finding if one was raised, else as skipped if a reading that it needs
// is missing, and only else as passed.
class GpuCase {
 public:
  GpuCase(std::string_view id, const Snapshot& node, const Gpu& subject, Report& report)
      : snapshot(node), gpu(subject), id_(id), report_(report) {}

  const Snapshot& snapshot;
  const Gpu& gpu;
  [[nodiscard]] const Thresholds& thresholds() const { return snapshot.settings.thresholds; }

  // The reading, without which the check cannot pass.
  const Reading& Need(Field field);
  bool IsSet(Field flag) { return Need(flag).integer().value_or(0) != 0; }

  // Those of the fields that have values become the evidence.
  Finding& Raise(std::initializer_list<Field> evidence, std::string_view detail = {});
  Finding& Raise(Finding finding, std::initializer_list<Field> evidence);
  void Skip(std::string reason);
  void Close();

 private:
  std::string_view id_;
  Report& report_;
  bool raised_ = false;
  std::optional<std::string> skip_reason_;
};

struct GpuCheck {
  std::string_view id;
  void (*judge)(GpuCase&);
};

}  // namespace gpuvet

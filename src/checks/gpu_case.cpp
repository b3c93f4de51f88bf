#include "checks/gpu_case.h"

namespace gpuvet {

const Reading& GpuCase::Need(Field field) {
  if (!gpu[field].has_value()) Skip(gpu[field].missing().Explain());
  return gpu[field];
}

Finding& GpuCase::Raise(std::initializer_list<Field> evidence, std::string_view detail) {
  return Raise(MakeFinding(id_, gpu.id, detail), evidence);
}

Finding& GpuCase::Raise(Finding finding, std::initializer_list<Field> evidence) {
  for (const Field field : evidence) {
    if (gpu[field].has_value())
      finding.evidence.push_back({snapshot.origin, DescribeReading(field, gpu[field])});
  }
  raised_ = true;
  return report_.findings.emplace_back(std::move(finding));
}

void GpuCase::Skip(std::string reason) {
  if (!skip_reason_) skip_reason_ = std::move(reason);
}

void GpuCase::Close() {
  if (raised_) return;
  if (skip_reason_) {
    report_.skipped.push_back({std::string(id_), *skip_reason_, gpu.id});
  } else {
    report_.passed.push_back({std::string(id_), gpu.id});
  }
}

}  // namespace gpuvet

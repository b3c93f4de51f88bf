#include "model/fields.h"

#include "base/format.h"

namespace gpuvet {

std::string DescribeReading(Field field, const Reading& reading) {
  const FieldInfo& info = field.info();
  if (!reading.has_value()) return Format("{}: {}", info.label, reading.missing().Explain());
  if (const auto text = reading.text()) return Format("{}: {}", info.label, *text);
  if (info.type == FieldType::kFlag)
    return Format("{}: {}", info.label, reading.integer() == 0 ? "no" : "yes");
  const std::string number =
      reading.integer() ? std::to_string(*reading.integer()) : Format("{:g}", *reading.number());
  return Format("{}: {}{}{}", info.label, number, info.unit.empty() ? "" : " ", info.unit);
}

}  // namespace gpuvet

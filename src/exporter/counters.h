#pragma once

#include <string>
#include <vector>

#include "model/fields.h"

namespace gpuvet {

// One metric to serve.
struct Counter {
  std::string name;
  std::string type;
  std::string help;
  Field field;
};

// dcgm-exporter's classic defaults, with its names, types and units.
std::vector<Counter> DefaultCounters();

}  // namespace gpuvet

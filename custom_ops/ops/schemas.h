#pragma once

#include <vector>

#include "core/schema.h"

namespace fastgen {

// In the order of AllOps.
const std::vector<Schema>& all_schemas();

}  // namespace fastgen

#pragma once

#include "xpu/kernel/xtdk.h"

using simulator::atomicadd;
using simulator::atomicor;

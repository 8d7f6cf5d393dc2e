// Kernels that gain nothing from a wider instruction set, and so are compiled once.
#pragma once

#include "ops/all.h"

namespace fastgen::cpu::scalar {

void run(const AdvanceSlots& op);
void run(const Embedding& op);
void run(const GatherTokens& op);
void run(const GetTokenPenalty& op);
void run(const PackWeight& op);

}  // namespace fastgen::cpu::scalar

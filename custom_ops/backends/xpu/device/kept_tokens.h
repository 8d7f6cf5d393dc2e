// The sampler's filters. docs/sampler.md gives the steps. A row does not fit on the chip, so the
// tokens that are kept are held as a test, which each pass over the row applies again.
#pragma once

#include "backends/xpu/device/ranking.h"
#include "rules/sampler_settings.h"
#include "rules/weight.h"

namespace fastgen {
namespace xpu {

struct Kept {
  float max_logit, scale;
  Int64 cut;  // the lowest place by logit
  float floor;
  Int64 typical_cut;  // the lowest place by typicality, about `mean`
  float mean;

  FASTGEN_INLINE static Kept all(float max_logit, float scale) {
    const Kept kept = {max_logit, scale, 0, 0, 0, 0};
    return kept;
  }

  FASTGEN_INLINE Interval values() const { return values_from(key_at(cut)); }
  FASTGEN_INLINE float exponent(float logit) const {
    return rules::exponent_of(logit, max_logit, scale);
  }
  FASTGEN_INLINE Int64 typical_place(float logit, int id) const {
    return place_of(rules::typicality(exponent(logit), mean), id);
  }

  // The token's weight, which may be 0, or -1 if it is not kept.
  FASTGEN_INLINE Int64 weigh(float logit, int id) const {
    if (place_of(logit, id) < cut) return -1;
    if (typical_cut > 0 && typical_place(logit, id) < typical_cut) return -1;
    const unsigned weight = rules::weight_of(exponent(logit));
    return static_cast<float>(weight) >= floor ? static_cast<Int64>(weight) : -1;
  }
};

struct Totals {
  Int64 mass, surprise, heaviest;
};

struct TotalsVisitor {
  Kept kept;
  Totals totals;

  FASTGEN_INLINE void visit(float logit, int id) {
    const Int64 weight = kept.weigh(logit, id);
    if (weight <= 0) return;
    totals.mass += weight;
    totals.heaviest = larger(totals.heaviest, weight);
    totals.surprise += static_cast<unsigned>(rules::unrounded_surprise(
        static_cast<float>(static_cast<unsigned>(weight)), kept.exponent(logit)));
  }
};

__device__ inline Totals add_up(__global_ptr__ const char* row, RowShape shape, const Kept& kept,
                                __shared_ptr__ Int64* exchange) {
  TotalsVisitor visitor = {kept, {0, 0, 0}};
  scan(row, shape, kept.values(), visitor);
  Totals totals;
  totals.mass = reduce<Sum>(exchange, visitor.totals.mass);
  totals.surprise = reduce<Sum>(exchange, visitor.totals.surprise);
  totals.heaviest = reduce<Max>(exchange, visitor.totals.heaviest);
  return totals;
}

// The kept tokens' weights, ranked by logit or by typicality.
struct KeptMass {
  Kept kept;
  bool by_typicality;

  FASTGEN_INLINE Int64 place(float logit, int id) const {
    return by_typicality ? kept.typical_place(logit, id) : place_of(logit, id);
  }
  FASTGEN_INLINE Int64 mass(float logit, int id) const {
    return larger<Int64>(kept.weigh(logit, id), 0);
  }
  FASTGEN_INLINE Interval values(Int64 low, Int64 high) const {
    return by_typicality ? kept.values() : keys_between(larger(low, kept.cut), high);
  }
};

// `first` is the row's first place.
__device__ inline Kept filter(__global_ptr__ const char* row, RowShape shape,
                              const rules::SamplerSettings& s, Int64 first,
                              __shared_ptr__ Int64* exchange, __shared_ptr__ unsigned* histogram) {
  Kept kept = Kept::all(key_at(first), rules::exponent_scale(s.temperature));
  if (rules::is_greedy(s)) {
    kept.cut = first;
    return kept;
  }
  if (s.top_k > 0 && s.top_k < shape.vocab) {
    kept.cut = cut_reaching(row, shape, CountByValue(), s.top_k, exchange, histogram);
  }
  if (s.top_p < 1) {
    const Int64 target = rules::mass_target(add_up(row, shape, kept, exchange).mass, s.top_p);
    const KeptMass ranking = {kept, false};
    kept.cut = cut_reaching(row, shape, ranking, target, exchange, histogram);
  }
  kept.floor = rules::min_p_floor(s.min_p);
  if (s.typical_p < 1) {
    const Totals totals = add_up(row, shape, kept, exchange);
    kept.mean = rules::mean_surprise(totals.surprise, totals.mass);
    const KeptMass ranking = {kept, true};
    const Int64 target = rules::mass_target(totals.mass, s.typical_p);
    kept.typical_cut = cut_reaching(row, shape, ranking, target, exchange, histogram);
  }
  if (s.epsilon_cutoff > 0) {
    const Totals totals = add_up(row, shape, kept, exchange);
    const unsigned heaviest = static_cast<unsigned>(totals.heaviest);
    kept.floor = larger(kept.floor, rules::epsilon_floor(s.epsilon_cutoff, totals.mass, heaviest));
  }
  if (s.eta_cutoff > 0) {
    const Totals totals = add_up(row, shape, kept, exchange);
    const unsigned heaviest = static_cast<unsigned>(totals.heaviest);
    const float mean = rules::mean_surprise(totals.surprise, totals.mass);
    kept.floor = larger(kept.floor, rules::eta_floor(s.eta_cutoff, totals.mass, heaviest, mean));
  }
  return kept;
}

}  // namespace xpu
}  // namespace fastgen

// Steps 3 to 5 of docs/sampler.md, for the block that has a row. All of it is collective.
#pragma once

#include "backends/cuda/sampler/edits.h"
#include "backends/cuda/sampler/selection.h"
#include "rules/weight.h"

namespace fastgen::cuda {

struct Weigher {
  float max_logit, scale;

  FASTGEN_DEVICE float exponent(float logit) const {
    return rules::exponent_of(logit, max_logit, scale);
  }
  FASTGEN_DEVICE unsigned of(float logit) const { return rules::weight_of(exponent(logit)); }
  FASTGEN_DEVICE unsigned operator()(Rank token) const { return of(value_of(token)); }
};

struct RowState {
  rules::Status status = rules::kBadSetting;
  rules::SamplerSettings settings;
  int raw_max_key, max_key;

  FASTGEN_DEVICE RowState(const LogitsProcessing& op, const Rows& rows, int64_t row, Block& block) {
    if (!read_settings(op, row, settings)) return;
    raw_max_key = rows.raw(row).max_key(block);
    max_key = rows.has_edits ? rows.edited(row).max_key(block) : raw_max_key;
    status = raw_max_key == kNanKey || max_key == kNanKey ? rules::kNan
             : max_key == kMinusInfinityKey               ? rules::kNoToken
                                                          : rules::kOk;
  }

  FASTGEN_DEVICE Weigher raw_weigher() const {
    return {rules::from_rank_key(raw_max_key), rules::kLog2E};
  }
  FASTGEN_DEVICE Weigher weigher() const {
    return {rules::from_rank_key(max_key), rules::exponent_scale(settings.temperature)};
  }
};

// The tokens of a row that the filters so far have kept.
class Kept {
 public:
  Candidates candidates;

  FASTGEN_DEVICE Kept(const Row& row, const RowState& state)
      : candidates(row, state.max_key, kMinusInfinityKey + 1),
        s_(state.settings),
        weigh_(state.weigher()) {}

  // Applies top-k, and returns the mass that top-p must then reach.
  FASTGEN_DEVICE UInt64 keep_top_k(int vocab) {
    if (rules::top_k_applies(s_.top_k, vocab)) candidates.keep_top(s_.top_k);
    return s_.top_p < 1 ? rules::mass_target(candidates.mass(weigh_), s_.top_p) : 0;
  }

  FASTGEN_DEVICE void apply_other_filters(UInt64 top_p_target) {
    if (s_.top_p < 1) {
      candidates.keep_from(candidates.cut_reaching(top_p_target, weigh_));
      candidates.gather();
    }
    least_weight_ = rules::min_p_floor(s_.min_p);
    // A loop, so that the passes over the row are compiled once.
    for (int filter = kTypical; filter <= kEta; ++filter) {
      const float setting = filter == kTypical   ? 1 - s_.typical_p
                            : filter == kEpsilon ? s_.epsilon_cutoff
                                                 : s_.eta_cutoff;
      if (setting == 0) continue;
      const Sums sums = measure();
      if (filter == kTypical) {
        keep_typical(sums);
      } else {
        least_weight_ = larger(
            least_weight_, filter == kEpsilon
                               ? rules::epsilon_floor(setting, sums.total, sums.heaviest)
                               : rules::eta_floor(setting, sums.total, sums.heaviest, sums.mean));
      }
    }
  }

  // Calls visit(rank, weight).
  template <class Visit>
  FASTGEN_DEVICE void each(Visit&& visit) const {
    candidates.each(0, [&](Rank token) {
      const unsigned weight = weigh_(token);
      if (weight < least_weight_ || (typical_cut_ && typical_rank(token) < typical_cut_)) return;
      visit(token, weight);
    });
  }

 private:
  enum { kTypical, kEpsilon, kEta };

  struct Sums {
    UInt64 total;
    unsigned heaviest;
    float mean;
  };

  FASTGEN_DEVICE Sums measure() const {
    UInt64 total = 0, surprise = 0;
    unsigned heaviest = 0;
    each([&](Rank token, unsigned weight) {
      total += weight;
      heaviest = larger(heaviest, weight);
      surprise += static_cast<unsigned>(
          rules::unrounded_surprise<float>(weight, weigh_.exponent(value_of(token))));
    });
    Block& block = Candidates::block();
    total = block.sum(total);
    surprise = block.sum(surprise);
    return {total, block.max(heaviest), rules::mean_surprise(surprise, total)};
  }

  FASTGEN_DEVICE Rank typical_rank(Rank token) const {
    const float typicality = rules::typicality(weigh_.exponent(value_of(token)), mean_);
    return rank_at(rules::rank_key(typicality), id_of(token));
  }

  FASTGEN_DEVICE void keep_typical(const Sums& sums) {
    mean_ = sums.mean;
    typical_cut_ = Candidates::shared().selector.cut_reaching(
        rules::mass_target(sums.total, s_.typical_p), lowest_rank(kMinusInfinityKey),
        highest_rank(0), [&](Rank, auto&& visit) {
          each([&](Rank token, unsigned weight) { visit(typical_rank(token), weight); });
        });
  }

  const rules::SamplerSettings& s_;
  const Weigher weigh_;
  float least_weight_ = 0, mean_ = 0;
  Rank typical_cut_ = 0;
};

}  // namespace fastgen::cuda

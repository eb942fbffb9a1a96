#include "runtime/pacer.h"

#include <algorithm>

namespace pynet {
namespace {

constexpr double kTimingSeconds = 400e-6;
constexpr double kRestPerLoss = 150;
constexpr double kLongestFirstRest = 0.04;  // seconds
constexpr double kLeastLoss = 0.1;          // the change of team itself isn't free
constexpr double kMargin = 1.05;

}  // namespace

Pacer::Turn Pacer::next(int most, double step_cost) {
  if (most != most_ || step_cost > 2 * step_cost_ || 2 * step_cost < step_cost_) {
    most_ = incumbent_ = most;
    step_cost_ = step_cost;
    trying_fewer_ = true;
    rest_ = 0;
    enter(Stage::settled, std::max(kTimingSeconds, rest_per_step()));
  }
  const bool challenging =
      stage_ == Stage::warming_challenger || stage_ == Stage::timing_challenger;
  return {challenging ? challenger_ : incumbent_, stage_seconds_ - seconds_};
}

void Pacer::report(double work, double seconds) {
  work_ += work;
  seconds_ += seconds;
  if (seconds_ < stage_seconds_) return;
  switch (stage_) {
    case Stage::settled:
      incumbent_speed_ = work_ / seconds_;
      return enter(Stage::timing_incumbent, kTimingSeconds);
    case Stage::timing_incumbent:
      // The better of two readings, so that one hiccup doesn't unseat it.
      incumbent_speed_ = std::max(incumbent_speed_, work_ / seconds_);
      return start_trial();
    case Stage::warming_challenger:  // threads wake, and data moves to its new cores
      trial_seconds_ = seconds_;
      return enter(Stage::timing_challenger, kTimingSeconds);
    case Stage::timing_challenger:
      return end_trial();
  }
}

void Pacer::start_trial() {
  if (incumbent_ == 1 || incumbent_ == most_) trying_fewer_ = incumbent_ == most_;
  challenger_ = trying_fewer_ ? (incumbent_ + 1) / 2 : std::min(2 * incumbent_, most_);
  enter(Stage::warming_challenger, kTimingSeconds / 2);
}

void Pacer::end_trial() {
  const double speed = work_ / seconds_, spent = trial_seconds_ + seconds_;
  if (speed > kMargin * incumbent_speed_) {
    incumbent_ = challenger_;
    rest_ = 0;
    return enter(Stage::settled, kTimingSeconds);  // the next size may be better still
  }
  trying_fewer_ = !trying_fewer_;
  // Rest in proportion to the time that the trial lost, so a close contest is soon held again.
  const double lost = spent * std::max(1 - speed / incumbent_speed_, kLeastLoss);
  // But the system may just have stalled it, so only a run of losses earns a long rest.
  rest_ = std::min(kRestPerLoss * lost, std::max({kLongestFirstRest, rest_per_step(), 3 * rest_}));
  enter(Stage::settled, rest_);
}

double Pacer::rest_per_step() const { return kRestPerLoss * step_cost_ / most_ * 1e-9; }

void Pacer::enter(Stage stage, double seconds) {
  stage_ = stage;
  stage_seconds_ = seconds;
  seconds_ = work_ = 0;
}

}  // namespace pynet

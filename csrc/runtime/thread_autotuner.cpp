#include "runtime/thread_autotuner.h"

#include <algorithm>

namespace pynet {
namespace {

constexpr double kTimingSeconds = 400e-6;
constexpr double kCooldownPerLoss = 150;
constexpr double kLongestFirstCooldown = 0.04;  // seconds
constexpr double kLeastLoss = 0.1;              // the change of team itself isn't free
constexpr double kMargin = 1.05;

}  // namespace

ThreadAutotuner::Choice ThreadAutotuner::next(int most, double step_cost) {
  if (most != most_ || step_cost > 2 * step_cost_ || 2 * step_cost < step_cost_) {
    most_ = current_ = most;
    step_cost_ = step_cost;
    trying_fewer_ = true;
    cooldown_ = 0;
    enter(Stage::settled, std::max(kTimingSeconds, cooldown_per_step()));
  }
  const bool in_trial = stage_ == Stage::warming_candidate || stage_ == Stage::timing_candidate;
  return {in_trial ? candidate_ : current_, stage_seconds_ - seconds_};
}

void ThreadAutotuner::report(double work, double seconds) {
  work_ += work;
  seconds_ += seconds;
  if (seconds_ < stage_seconds_) return;
  switch (stage_) {
    case Stage::settled:
      current_speed_ = work_ / seconds_;
      return enter(Stage::timing_current, kTimingSeconds);
    case Stage::timing_current:
      // The better of two readings, so that one slow reading doesn't force a change.
      current_speed_ = std::max(current_speed_, work_ / seconds_);
      return start_trial();
    case Stage::warming_candidate:  // threads wake, and data moves to its new cores
      trial_seconds_ = seconds_;
      return enter(Stage::timing_candidate, kTimingSeconds);
    case Stage::timing_candidate:
      return end_trial();
  }
}

void ThreadAutotuner::start_trial() {
  if (current_ == 1 || current_ == most_) trying_fewer_ = current_ == most_;
  candidate_ = trying_fewer_ ? (current_ + 1) / 2 : std::min(2 * current_, most_);
  enter(Stage::warming_candidate, kTimingSeconds / 2);
}

void ThreadAutotuner::end_trial() {
  const double speed = work_ / seconds_, spent = trial_seconds_ + seconds_;
  if (speed > kMargin * current_speed_) {
    current_ = candidate_;
    cooldown_ = 0;
    return enter(Stage::settled, kTimingSeconds);  // the next size may be better still
  }
  trying_fewer_ = !trying_fewer_;
  // The cooldown is proportional to the time that the trial lost, so a close one is soon repeated.
  const double lost = spent * std::max(1 - speed / current_speed_, kLeastLoss);
  // The system may just have stalled the trial, so only repeated losses lead to a long cooldown.
  cooldown_ = std::min(kCooldownPerLoss * lost,
                       std::max({kLongestFirstCooldown, cooldown_per_step(), 3 * cooldown_}));
  enter(Stage::settled, cooldown_);
}

double ThreadAutotuner::cooldown_per_step() const {
  return kCooldownPerLoss * step_cost_ / most_ * 1e-9;
}

void ThreadAutotuner::enter(Stage stage, double seconds) {
  stage_ = stage;
  stage_seconds_ = seconds;
  seconds_ = work_ = 0;
}

}  // namespace pynet

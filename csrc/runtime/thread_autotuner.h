// The thread-count autotuner: finds the fastest number of threads by timing them.
//
// No estimate can know what it costs to move data between two cores: that varies tenfold with where
// the system has put them, and with what else is running. Results don't depend on the team, so a
// program now and then runs a moment with half or twice the threads, and keeps whichever is faster.
#pragma once

namespace pynet {

class ThreadAutotuner {
 public:
  struct Choice {
    int threads;
    double seconds;  // report back after about this long
  };

  // `most` threads could be busy with steps of this estimated cost.
  Choice next(int most, double step_cost);
  // The last choice did that much estimated work.
  void report(double work, double seconds);

 private:
  enum class Stage { settled, timing_current, warming_candidate, timing_candidate };
  void enter(Stage stage, double seconds);
  void start_trial();
  void end_trial();
  double cooldown_per_step() const;  // after a trial that loses one whole step

  int most_ = 0;
  double step_cost_ = 0;
  int current_ = 0;
  int candidate_ = 0;
  bool trying_fewer_ = true;
  double current_speed_ = 0;
  double trial_seconds_ = 0;
  double cooldown_ = 0;

  Stage stage_ = Stage::settled;
  double stage_seconds_ = 0;
  double seconds_ = 0;
  double work_ = 0;
};

}  // namespace pynet

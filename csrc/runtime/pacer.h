// Finds the fastest team size by trying it.
//
// No estimate can know what it costs to move data between two cores: that varies tenfold with where
// the system has put them, and with what else is running. Results don't depend on the team, so a
// program now and then runs a moment with half or twice the threads, and keeps whichever is faster.
#pragma once

namespace pynet {

class Pacer {
 public:
  struct Turn {
    int threads;
    double seconds;  // report back after about this long
  };

  // `most` threads could be busy with steps of this estimated cost.
  Turn next(int most, double step_cost);
  // The last turn did that much estimated work.
  void report(double work, double seconds);

 private:
  enum class Stage { settled, timing_incumbent, warming_challenger, timing_challenger };
  void enter(Stage stage, double seconds);
  void start_trial();
  void end_trial();
  double rest_per_step() const;  // what a trial that loses one whole step should be followed by

  int most_ = 0;
  double step_cost_ = 0;
  int incumbent_ = 0;
  int challenger_ = 0;
  bool trying_fewer_ = true;
  double incumbent_speed_ = 0;
  double trial_seconds_ = 0;
  double rest_ = 0;

  Stage stage_ = Stage::settled;
  double stage_seconds_ = 0;
  double seconds_ = 0;
  double work_ = 0;
};

}  // namespace pynet

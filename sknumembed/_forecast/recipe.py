"""The tuned numbers of a forecast, each with its reason."""

LATEST_SHARE = 0.25  # of the rows are forecast by the back-test; fewer gave erratic intervals
MEMORIES = [2**-7, 2**-5, 2**-3]  # that it tries for the residuals, as shares of all the time
JUDGED_RESIDUALS = 8  # at least, over all series and times
MERIT_POWER = 2  # a share of the trend with twice the loss counts a quarter
RESIDUAL_PRIOR = 0.5  # rows
SHARE_PRECISION = 16  # of the prior on how far one update moves the back-test's shares
ORIGINS = 12  # from which the latest rows are forecast, to see how the errors grow
# Powers of the horizon, from plain noise to a wrong slope. The first wins a tie.
GROWTH_POWERS = [0.5, 0.25, 0.75, 0.0, 1.0]
PRIOR_GROWTH = 0.5  # a random walk's, which counts as much as one series
SPARE_DRIFT = 0.25  # for one series, whose single course shows too few of the far errors
EPISODE_SHARE = 0.2  # of the latest times may be a holiday or a strike, which is no drift

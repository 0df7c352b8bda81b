"""The tuned numbers of a forecast, each with its reason."""

# The trend, spikes and stray times.
TREND_ITERATIONS = 6
OUTLIER = 2  # a residual of this many times the usual error is not noise
COVARIATE_PENALTY = 0.01  # the ridge penalty per row on the columns fitted beside the trend
SPIKE_GAP = 3  # a spike lies this many times further from its neighbours than any other row
ROWS_FOR_A_JUMP = 20  # among fewer steps, one may dwarf the others by chance
SIZE_RATIO = 3  # between the largest and the smallest scale, from which series get their own
ODD_ROWS = 0.02  # of the rows may repeat a series' time, or lie apart in time at either end
# A gap before a stray time is this many times the widest among the other times. Before an early one
# it must also exceed 1 / this of their span.
STRAY_GAP = 10

# The back-test and the intervals.
LATEST_SHARE = 0.25  # of the rows are forecast by the back-test; fewer gave erratic intervals
MEMORIES = [2**-7, 2**-5, 2**-3]  # that it tries for the residuals, as shares of all the time
JUDGED_RESIDUALS = 8  # the fewest, over all series and origins, that judge the back-test's choices
MERIT_POWER = 2  # a share of the trend with twice the loss counts a quarter
RESIDUAL_PRIOR = 0.5  # the weight, in rows, of a prior that a series' residual is 0
SHARE_PRECISION = 16  # of the prior on how far one update moves the back-test's shares
ORIGINS = 12  # from which the latest rows are forecast, to see how the errors grow
# Powers of the horizon, from plain noise to a wrong slope. The first wins a tie.
GROWTH_POWERS = [0.5, 0.25, 0.75, 0.0, 1.0]
PRIOR_GROWTH = 0.5  # a random walk's, which counts as much as one series
# Extra drift for a single series, whose one course understates the far errors. It is divided by the
# number of series.
SPARE_DRIFT = 0.25
EPISODE_SHARE = 0.2  # up to this share of the latest times may be a holiday or a strike, not drift

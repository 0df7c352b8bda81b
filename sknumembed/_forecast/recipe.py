"""The tuned numbers of a forecast, each with its reason."""

LATEST_SHARE = 0.25  # of the rows are forecast by the back-test; fewer gave erratic intervals
MEMORIES = [2**-7, 2**-5, 2**-3]  # that it tries for the residuals, as shares of all the time
JUDGED_RESIDUALS = 8  # at least, over all series and times
MERIT_POWER = 2  # a share of the trend with twice the loss counts a quarter
RESIDUAL_PRIOR = 0.5  # rows
SHARE_PRECISION = 16  # of the prior on how far one update moves the back-test's shares

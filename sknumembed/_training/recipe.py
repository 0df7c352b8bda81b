"""The tuned numbers of the optimizer and its schedules, each with its reason."""

BETAS = 0.9, 0.95  # a short memory of squared gradients suits short runs
ROW_BETA = 0.99  # a table's row is used seldom, so its memory is longer
SGD_RATE = 0.1  # plain gradients are much smaller than Adam's steps
AVERAGING = 3  # the average of the weights reaches back over about 1 / this of the steps so far

MUON_STEP = 0.15  # the size of a step's entries, as a share of the learning rate
MUON_ITERATIONS = 3  # of Muon's orthogonalisation; more gain nothing
WARM_UP_SHARE = 0.05  # Adam's first steps are too bold
STREAM_WARM_UP_STEPS = 10  # the warm-up of a stream, whose number of steps is unknown
STREAM_BATCHES = 33  # the rate falls once the rows seen are more than this many batches

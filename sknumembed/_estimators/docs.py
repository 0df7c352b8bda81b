"""The parts of the estimators' docstrings that they share."""

TRAINING_DOC = """lr_schedule : {"cosine", "constant"}, default="cosine"
        "cosine" warms up for 5% of the steps and then decays to zero at `max_epochs`.
    early_stopping : bool or "auto", default="auto"
        Score a running average of the weights after each epoch, and keep the best. The rows for
        that are `X_val`, or else held out; "auto" holds rows out if there are at least 10.
    validation_fraction : float or "auto", default="auto"
        Share of the rows that each member holds out. "auto" is 0.1. It falls to 0.03 for large
        tables without `groups`, and rises to 0.5 for fewer than 1,000 documents.
    n_iter_no_change : int or "auto", default="auto"
        Stop after this many epochs without a better validation score. "auto" is a seventh of
        `max_epochs`, and at least 3. The LSTM's rounds under `max_epochs="auto"` end by their own
        rule instead.
    scoring : str, callable or None, default="loss"
        What chooses the best epoch: the validation loss, a scikit-learn scorer or its name, or
        with None the estimator's `score`.
    max_time : float or None, default=None
        Seconds after which `fit` returns, with the best model so far. The learning rate then
        decays with the clock. Reading `X` and setting up the model are never cut short.
    warm_start : bool, default=False
        Make `fit` go on from the fitted weights, keeping the fitted architecture and
        holding out the same rows.
    callbacks : list of skorch callbacks, default=None
        Run by the skorch net after its own.
    device : str or torch.device, default="cpu"
        Where to train: "cpu" or a CUDA device. The fitted model is kept on the CPU.
    random_state : int, RandomState or None, default=None
        Seeds private generators. An integer gives the same model on the same CPU and number
        of threads.
    verbose : bool or int, default=False
        Show a progress bar with the loss, the validation score and the time left."""

CLASS_WEIGHT_DOC = """class_weight : dict, "balanced" or None, default=None
        Weight of each class, multiplied with `sample_weight`. Not for several labels."""

LOSS_DOC = """loss : str, default="squared_error"
        "squared_error" predicts the mean, "absolute_error" the median and "quantile" the quantiles
        in `quantile`. "poisson", "gamma" and "tweedie" predict a positive mean through a log link;
        they need `y` >= 0, or > 0 for "gamma". For an exposure, pass the rate as `y` and the
        exposure as `sample_weight`, or in a table name it in `offset_feature`.
    quantile : float, sequence of float or None, default=None
        For the "quantile" loss, a probability between 0 and 1, or several. Several give one column
        each and never cross. Quantiles are shifted so that they hold on the validation rows.
    power : float, default=1.5
        For the "tweedie" loss: 1 is Poisson, 2 is gamma, and between them lie amounts that are
        often zero."""

ATTRIBUTES_DOC = """n_features_in_ : int
        Number of columns at fit, where `X` had columns.
    feature_names_in_ : ndarray of str
        Their names, where `X` had string names.
    n_iter_ : int
        Epochs run, earlier warm starts and `partial_fit` calls included.
    loss_curve_ : list of float
        Training loss of each epoch.
    validation_scores_ : list of float or None
        Each epoch's `scoring`, or its negative validation loss; None without validation.
    best_epochs_ : ndarray of int
        For each member, the epoch whose weights it kept, counted from 1. All keep the same one.
    auto_params_ : dict
        The value used for each parameter that can be "auto". With several networks they are those
        of the first, and for documents `max_epochs` counts the epochs of all rounds.
    net_ : skorch.NeuralNet
        The net that trained the model, with its `history`.
    module_ : torch.nn.Module
        The trained ensemble."""

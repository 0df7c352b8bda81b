"""Every tuned number of the embeddings, with its reason."""

N_POINTS = 500  # across a numeric column's range, between which a vector is interpolated

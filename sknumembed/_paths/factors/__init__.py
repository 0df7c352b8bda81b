"""The factorisation path: a bias and a vector for each user, item or other level among many."""

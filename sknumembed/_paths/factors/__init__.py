"""The factorisation path: a bias and a vector for each user, item or other level among many.

A level's *entries* are its bias and then its vector. Its *partners* are the levels of the other
factored columns in its rows. Its *taste* is its vector, as learnt from the target. Its *company*
tells which partners it has, and its *traits* are all that is known of it without the target.
A *sweep* improves the entries of every column once.
"""

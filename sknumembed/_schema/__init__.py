"""The names under which models are stored, and the migrations between formats. No torch."""

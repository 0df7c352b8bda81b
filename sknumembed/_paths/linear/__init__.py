"""The linear path that tables and sequences share: its terms, and two ways to fit them."""

"""The stages joined up, as several commands need them."""

//! The public side of pushing to Pyroscope.

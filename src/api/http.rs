//! The public side of the built-in server.

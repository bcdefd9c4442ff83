//! The public side of the control socket.

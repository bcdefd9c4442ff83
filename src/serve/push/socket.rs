//! A TCP connection whose every wait ends at a deadline, which shutdown can bring forward.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use crate::sys::fork::CloseOnFork;

/// How often a request that waits looks at its deadline.
pub(super) const GLANCE: Duration = Duration::from_millis(100);
/// Connecting cannot be cut short, so it has a bound of its own. A lost SYN is sent again after 1 s.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) type Deadline<'a> = &'a dyn Fn() -> Instant;

pub(super) struct Socket<'a> {
    stream: CloseOnFork<TcpStream>,
    deadline: Deadline<'a>,
}

fn time_left(deadline: Deadline<'_>) -> io::Result<Duration> {
    let left = deadline().checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
    left.ok_or_else(|| io::Error::new(ErrorKind::TimedOut, "no answer in time"))
}

impl<'a> Socket<'a> {
    /// The name is looked up on this thread, so a resolver that hangs holds one thread and no more.
    pub(super) fn connect(host: &str, port: u16, deadline: Deadline<'a>) -> io::Result<Self> {
        let mut failure = io::Error::other("the name has no address");
        let addresses = (host, port).to_socket_addrs()?;
        let count = addresses.len() as u32;
        for (address, untried) in addresses.zip((1..=count).rev()) {
            // An address that is dead leaves time for the others.
            let share = (time_left(deadline)? / untried).clamp(GLANCE, CONNECT_TIMEOUT);
            match TcpStream::connect_timeout(&address, share).map(CloseOnFork::new) {
                Ok(stream) => {
                    stream.set_nodelay(true)?;
                    stream.set_read_timeout(Some(GLANCE))?;
                    stream.set_write_timeout(Some(GLANCE))?;
                    return Ok(Self { stream, deadline });
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn patiently(&self, mut call: impl FnMut(&TcpStream) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            time_left(self.deadline)?;
            match call(&self.stream) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                outcome => return outcome,
            }
        }
    }
}

impl Read for Socket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.patiently(|mut stream| stream.read(buffer))
    }
}

impl Write for Socket<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.patiently(|mut stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

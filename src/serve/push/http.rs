//! One HTTP/1.1 request and its answer, on a connection that is not used again.
//!
//! A general client would not do: `ureq`, for one, writes every byte that it sends, credentials
//! included, to the host's logger at the level `trace`.

use std::io::{self, Read, Write};
use std::time::Duration;

use httparse::Status;

const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_HEADERS: usize = 128;
/// Enough for any error message.
const MAX_BODY_BYTES: usize = 4 << 10;

pub(super) struct Answer {
    pub(super) status: u16,
    pub(super) is_html: bool,
    pub(super) retry_after: Option<Duration>,
    /// The beginning of it, and only for a failure.
    pub(super) body: Vec<u8>,
}

/// How the end of a body is known, short of the connection's end.
struct Framing {
    length: Option<usize>,
    is_chunked: bool,
}

/// `head` ends with its empty line.
pub(super) fn exchange(stream: &mut (impl Read + Write), head: &str, body: &[u8]) -> io::Result<Answer> {
    let sent = stream.write_all(&[head.as_bytes(), body].concat()).and_then(|()| stream.flush());
    // A server may refuse, and hang up, before it has read everything.
    match (sent, read_answer(stream)) {
        (Err(_), Ok(answer)) if answer.status >= 300 => Ok(answer),
        (sent, answer) => sent.and(answer),
    }
}

fn read_answer(stream: &mut impl Read) -> io::Result<Answer> {
    let (mut received, mut head_bytes) = (Vec::new(), 0);
    let (mut answer, framing) = loop {
        match parse_head(&received)? {
            Some((used, answer, framing)) => {
                received.drain(..used);
                if answer.status >= 200 {
                    break (answer, framing);
                }
            }
            None if head_bytes > MAX_HEAD_BYTES => {
                return Err(io::Error::other("the answer's head is too long"));
            }
            None => head_bytes += read_more(stream, &mut received)?,
        }
    };
    if answer.status >= 300 {
        let is_whole = |body: &[u8]| {
            body.len() >= framing.length.unwrap_or(usize::MAX).min(MAX_BODY_BYTES)
                || framing.is_chunked && unchunk(body).1
        };
        // The status stands, however the body ends.
        while !is_whole(&received) && read_more(stream, &mut received).is_ok() {}
        answer.body = if framing.is_chunked { unchunk(&received).0 } else { received };
    }
    Ok(answer)
}

fn read_more(stream: &mut impl Read, received: &mut Vec<u8>) -> io::Result<usize> {
    let mut buffer = [0; 4096];
    let count = stream.read(&mut buffer)?;
    received.extend(buffer.iter().take(count));
    if count == 0 { Err(io::Error::other("the connection was closed without an answer")) } else { Ok(count) }
}

/// The head's length and what it says, once all of it is there.
fn parse_head(received: &[u8]) -> io::Result<Option<(usize, Answer, Framing)>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Response::new(&mut headers);
    let parsed = head.parse(received).map_err(|error| {
        io::Error::other(format!("the answer is not HTTP/1 ({error}); check the URL's scheme and port"))
    })?;
    let (Status::Complete(used), Some(status)) = (parsed, head.code) else { return Ok(None) };
    let header = |name: &str| {
        let found = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found.map(|header| String::from_utf8_lossy(header.value).to_ascii_lowercase()).unwrap_or_default()
    };
    let answer = Answer {
        status,
        is_html: header("content-type").starts_with("text/html"),
        retry_after: header("retry-after").parse().ok().map(Duration::from_secs),
        body: Vec::new(),
    };
    let framing = Framing {
        length: header("content-length").parse().ok(),
        is_chunked: header("transfer-encoding").ends_with("chunked"),
    };
    Ok(Some((used, answer, framing)))
}

/// The content of the chunks so far, and whether the last chunk was among them.
fn unchunk(mut chunks: &[u8]) -> (Vec<u8>, bool) {
    let mut content = Vec::new();
    while let Ok(Status::Complete((used, size))) = httparse::parse_chunk_size(chunks) {
        if size == 0 {
            return (content, true);
        }
        let (rest, size) =
            (chunks.get(used..).unwrap_or_default(), usize::try_from(size).unwrap_or(usize::MAX));
        content.extend(rest.iter().take(size));
        chunks = rest.get(size.saturating_add(2)..).unwrap_or_default();
    }
    (content, false)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHUNKED: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 429 Slow\r\nRetry-After: 7\r\n\
        Transfer-Encoding: chunked\r\n\r\n3\r\ntoo\r\n5;x=y\r\n fast\r\n0\r\n\r\n";

    #[test]
    fn an_answer_is_read_however_it_arrives() {
        for at in 0..CHUNKED.len() {
            let answer = read_answer(&mut CHUNKED[..at].chain(&CHUNKED[at..])).unwrap();
            assert_eq!((answer.status, &*answer.body), (429, &b"too fast"[..]));
            assert_eq!(answer.retry_after, Some(Duration::from_secs(7)));
        }
    }

    #[test]
    fn endless_answers_are_cut_off() {
        let endless = |start: &'static [u8]| read_answer(&mut start.chain(io::repeat(b'a')));
        assert!(endless(b"HTTP/1.1 200 OK\r\nX: ").is_err());
        assert!(endless(b"HTTP/1.1 500 No\r\n\r\n").unwrap().body.len() <= 2 * MAX_BODY_BYTES);
        let hints = b"HTTP/1.1 103 Hints\r\n\r\n".repeat(10_000);
        assert!(
            read_answer(&mut hints.as_slice()).is_err_and(|error| error.to_string().contains("too long"))
        );
    }

    #[test]
    fn no_answer_makes_the_reader_panic() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut damaged = || {
            let mut bytes = CHUNKED.to_vec();
            let at = random.usize(..bytes.len());
            bytes.splice(at..=at, vec![random.choice(*b"f0\r\n :\xff").unwrap(); random.usize(..17)]);
            read_answer(&mut bytes.as_slice())
        };
        let read = (0..5000).filter(|_| damaged().is_ok()).count();
        assert!((1..5000).contains(&read));
    }
}

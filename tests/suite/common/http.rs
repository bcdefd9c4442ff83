//! A plain HTTP/1.1 client for servers on loopback, which sends exactly what it is told to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

pub struct Response {
    pub status: u16,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error}: {}", self.text()))
    }
}

/// A `Host` among `headers` takes the place of the usual one.
pub fn request(port: u16, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Response {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(super::DEADLINE)).unwrap();
    let mut head =
        format!("{method} {path} HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n", body.len());
    if !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("host")) {
        head += &format!("Host: 127.0.0.1:{port}\r\n");
    }
    headers.iter().for_each(|(name, value)| head += &format!("{name}: {value}\r\n"));
    // A server may refuse before it has read everything; its answer is what counts.
    _ = stream.write_all(format!("{head}\r\n{body}").as_bytes());

    let mut reader = BufReader::new(stream);
    let line = |reader: &mut BufReader<TcpStream>| reader.lines().next().unwrap().unwrap();
    let status = line(&mut reader).split(' ').nth(1).unwrap().parse().unwrap();
    let mut response = Response { status, headers: Vec::new(), body: Vec::new() };
    while let Some((name, value)) = line(&mut reader).split_once(':') {
        response.headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
    }
    if response.header("transfer-encoding") == Some("chunked") {
        while let length @ 1.. = u64::from_str_radix(&line(&mut reader), 16).unwrap() {
            reader.by_ref().take(length).read_to_end(&mut response.body).unwrap();
            line(&mut reader);
        }
    } else {
        let length = response.header("content-length").map_or(u64::MAX, |length| length.parse().unwrap());
        reader.take(length).read_to_end(&mut response.body).unwrap();
    }
    response
}

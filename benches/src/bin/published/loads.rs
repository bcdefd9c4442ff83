//! A client for each published service, on loopback.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::time::Duration;

/// Sends the request with this number, and waits for its answer.
pub type Load = Box<dyn FnMut(u64) + Send>;

fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_nodelay(true).and_then(|()| stream.set_read_timeout(Some(Duration::from_secs(20)))).unwrap();
    stream
}

fn exchange<const ANSWER: usize>(stream: &mut TcpStream, request: &[u8]) {
    stream.write_all(request).and_then(|()| stream.read_exact(&mut [0; ANSWER])).unwrap();
}

fn value(number: u64) -> String {
    "x".repeat((50 + number * 7919 % 900) as usize)
}

pub fn set_keys(port: u16) -> Load {
    let mut stream = connect(port);
    Box::new(move |number| {
        let words = ["set", &format!("key:{number}"), &value(number), "px", "3600000"];
        let request = String::from_iter(words.map(|word| format!("${}\r\n{word}\r\n", word.len())));
        exchange::<5>(&mut stream, format!("*5\r\n{request}").as_bytes());
    })
}

pub fn broker_settings(port: u16) -> String {
    format!(
        "id = 0\n[router]\nid = 0\nmax_connections = 10\nmax_outgoing_packet_count = 200\nmax_segment_size = 104857600\n\
         max_segment_count = 10\n[v4.1]\nname = 'v4'\nlisten = '127.0.0.1:{port}'\nnext_connection_delay_ms = 1\n\
         [v4.1.connections]\nconnection_timeout_ms = 60000\nmax_payload_size = 20480\nmax_inflight_count = 100\n"
    )
}

/// MQTT 3.1.1: messages that the broker retains and acknowledges, each under a topic of its own.
pub fn publish(port: u16) -> Load {
    let mut stream = connect(port);
    exchange::<4>(&mut stream, b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x3c\x00\x01c");
    Box::new(move |number| {
        let topic = format!("sensors/{number}");
        let rest =
            [&[0, topic.len() as u8], topic.as_bytes(), &[0, 1], value(number).as_bytes(), &[b'x'; 128]]
                .concat();
        exchange::<4>(
            &mut stream,
            &[&[0x33, rest.len() as u8 | 0x80, (rest.len() >> 7) as u8], &rest[..]].concat(),
        );
    })
}

pub fn tracker_settings(port: u16) -> String {
    format!("socket_workers = 1\n[network]\naddress = '127.0.0.1:{port}'\n")
}

/// BitTorrent's tracker protocol over UDP: ten peers announce each torrent.
pub fn announce(port: u16) -> Load {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket
        .connect(("127.0.0.1", port))
        .and_then(|()| socket.set_read_timeout(Some(Duration::from_secs(20))))
        .unwrap();
    let ask = move |request: &[u8]| {
        let mut answer = [0; 1500];
        socket.send(request).and_then(|_| socket.recv(&mut answer)).map(|_| answer).unwrap()
    };
    let connection = ask(&[&0x0417_2710_1980_u64.to_be_bytes()[..], &[0; 8]].concat())[8..16].to_vec();
    Box::new(move |number| {
        let name =
            |number: u64| [&number.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()[..], &[7; 12]].concat();
        let port = (1000 + number % 10) as u16;
        ask(&[
            &connection[..],
            &[0, 0, 0, 1, 0, 0, 0, 0],
            &name(number / 10),
            &name(number),
            &[0; 40],
            &port.to_be_bytes(),
        ]
        .concat());
    })
}

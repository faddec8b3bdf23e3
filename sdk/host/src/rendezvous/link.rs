//! One connection, on which every message proves that its sender knows the secret.
//!
//! Each side first sends a nonce. A frame is then a length, a tag and a message. The tag's key
//! comes from the secret, both nonces and the direction, and it covers the frame's number, so a
//! frame cannot be forged or replayed. Nothing is encrypted, and the secret is never sent.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use socket2::{SockRef, TcpKeepalive};

use super::message::Message;
use super::process::NotInherited;
use super::random;

pub(super) type Secret = [u8; 32];
type Nonce = [u8; 16];

const HEADER: usize = 4 + blake3::OUT_LEN;
/// All that a stranger can make us hold.
const MAX_FIRST_MESSAGE: usize = 16 << 10;
pub(super) const MAX_MESSAGE: usize = 256 << 20;
const CONNECT_TIME: Duration = Duration::from_secs(10);

/// Why a link carries nothing more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    Closed,
    /// The other host no longer answers.
    Silent,
    /// The other side has another secret, or does not speak this protocol.
    Stranger,
}

pub(super) struct Link {
    socket: NotInherited<TcpStream>,
    codec: Codec,
}

impl Link {
    pub(super) fn connect(address: SocketAddr, secret: Secret) -> io::Result<Self> {
        Self::new(TcpStream::connect_timeout(&address, CONNECT_TIME)?, secret, true)
    }

    pub(super) fn new(socket: TcpStream, secret: Secret, dialled: bool) -> io::Result<Self> {
        let socket = NotInherited::new(socket);
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        let mut link = Self { socket, codec: Codec::new(secret, random()?, dialled) };
        link.flush();
        Ok(link)
    }

    pub(super) fn send(&mut self, message: &Message) {
        self.codec.encode(message);
        self.flush();
    }

    /// A failed write is left for the next read to find, after what the peer said last.
    fn flush(&mut self) {
        let outgoing = &mut self.codec.outgoing;
        while !outgoing.is_empty() {
            match (&*self.socket).write(outgoing) {
                Ok(written) => drop(outgoing.drain(..written)),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    return;
                }
                Err(_) => outgoing.clear(),
            }
        }
    }

    /// Moves what it can without blocking.
    pub(super) fn pump(&mut self, mut deliver: impl FnMut(Message)) -> Result<(), End> {
        let mut chunk = [0; 16 << 10];
        loop {
            self.flush();
            match (&*self.socket).read(&mut chunk) {
                Ok(0) => return Err(End::Closed),
                Ok(read) => self.codec.decode(&chunk[..read], &mut deliver).inspect_err(|_| {
                    // An empty frame with a wrong tag: it lets the other side say why, and tells it nothing.
                    let _ = (&*self.socket).write(&[0; HEADER]);
                })?,
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    return Ok(());
                }
                Err(error) if error.kind() == ErrorKind::ConnectionReset => {
                    return Err(End::Closed);
                }
                Err(_) => return Err(End::Silent),
            }
        }
    }

    /// The kernels probe each other, so a rank that is only busy or stopped is not taken for lost.
    pub(super) fn watch_host(&self, limit: Duration) -> io::Result<()> {
        let (socket, pause) =
            (SockRef::from(&*self.socket), (limit / 4).max(Duration::from_secs(1)));
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(pause).with_interval(pause))?;
        socket.set_tcp_user_timeout(Some(limit.max(pause)))
    }

    /// Ends our direction, once all that was sent has gone out.
    pub(super) fn finish(&self) {
        if self.codec.outgoing.is_empty() && self.codec.held.is_empty() {
            let _ = self.socket.shutdown(Shutdown::Write);
        }
    }

    pub(super) fn poll_fd(&self) -> PollFd<'_> {
        let writing =
            if self.codec.outgoing.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&*self.socket, PollFlags::IN | writing)
    }
}

/// The protocol, apart from the socket.
struct Codec {
    secret: Secret,
    nonce: Nonce,
    dialled: bool,
    /// For sending and for receiving, once the other nonce is here.
    taggers: Option<[Tagger; 2]>,
    /// Messages that wait for it.
    held: Vec<Vec<u8>>,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

struct Tagger {
    key: Secret,
    frames: u64,
}

impl Tagger {
    fn next(&mut self, body: &[u8]) -> blake3::Hash {
        self.frames += 1;
        blake3::Hasher::new_keyed(&self.key)
            .update(&self.frames.to_le_bytes())
            .update(body)
            .finalize()
    }

    fn frame(&mut self, body: &[u8]) -> Vec<u8> {
        [&(body.len() as u32).to_le_bytes()[..], self.next(body).as_bytes(), body].concat()
    }
}

impl Codec {
    fn new(secret: Secret, nonce: Nonce, dialled: bool) -> Self {
        Self {
            secret,
            nonce,
            dialled,
            taggers: None,
            held: Vec::new(),
            outgoing: nonce.to_vec(),
            incoming: Vec::new(),
        }
    }

    fn encode(&mut self, message: &Message) {
        let body = postcard::to_stdvec(message).expect("messages are plain data");
        match &mut self.taggers {
            Some([sending, _]) => self.outgoing.extend(sending.frame(&body)),
            None => self.held.push(body),
        }
    }

    fn decode(&mut self, bytes: &[u8], deliver: &mut impl FnMut(Message)) -> Result<(), End> {
        self.incoming.extend(bytes);
        if let (None, Some(&theirs)) = (&self.taggers, self.incoming.first_chunk::<16>()) {
            self.incoming.drain(..theirs.len());
            let tagger = |dialler: bool, from: Nonce, to: Nonce| Tagger {
                key: blake3::keyed_hash(
                    &self.secret,
                    &[&[u8::from(dialler)][..], &from, &to].concat(),
                )
                .into(),
                frames: 0,
            };
            let mut sending = tagger(self.dialled, self.nonce, theirs);
            let receiving = tagger(!self.dialled, theirs, self.nonce);
            self.outgoing.extend(self.held.drain(..).flat_map(|body| sending.frame(&body)));
            self.taggers = Some([sending, receiving]);
        }
        let Some([_, receiving]) = &mut self.taggers else { return Ok(()) };
        while let Some(&length) = self.incoming.first_chunk() {
            let length = u32::from_le_bytes(length) as usize;
            if length > if receiving.frames == 0 { MAX_FIRST_MESSAGE } else { MAX_MESSAGE } {
                return Err(End::Stranger);
            }
            let Some(body) = self.incoming.get(HEADER..HEADER + length) else { break };
            // `Hash` compares in constant time.
            if receiving.next(body) != self.incoming[4..HEADER] {
                return Err(End::Stranger);
            }
            deliver(postcard::from_bytes(body).map_err(|_| End::Stranger)?);
            self.incoming.drain(..HEADER + length);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SECRET: Secret = [0xa5; 32];

    /// What a dialler with `secret` puts on the wire, and the other side's codec.
    fn wire(secret: Secret, messages: &[Message]) -> (Vec<u8>, Codec) {
        let (mut dialler, listener) =
            (Codec::new(secret, [1; 16], true), Codec::new(SECRET, [2; 16], false));
        messages.iter().for_each(|message| dialler.encode(message));
        dialler.decode(&listener.outgoing, &mut drop).unwrap();
        (dialler.outgoing, listener)
    }

    fn messages() -> impl Strategy<Value = Vec<Message>> {
        prop::collection::vec(
            prop_oneof![
                any::<u32>().prop_map(Message::Attach),
                ".{0,40}".prop_map(Message::Refused)
            ],
            1..6,
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn messages_arrive_however_the_bytes_are_cut(sent in messages(), piece in 1..80usize) {
            let ((bytes, mut listener), mut received) = (wire(SECRET, &sent), Vec::new());
            prop_assert!(!bytes.windows(SECRET.len()).any(|window| window == SECRET));
            for piece in bytes.chunks(piece) {
                listener.decode(piece, &mut |message| received.push(message)).unwrap();
            }
            prop_assert_eq!(received, sent);
        }

        #[test]
        fn nothing_from_a_changed_bit_on_is_delivered(sent in messages(), place: prop::sample::Index, bit in 0..8u8) {
            let ((mut bytes, mut listener), mut received) = (wire(SECRET, &sent), Vec::new());
            *place.get_mut(&mut bytes) ^= 1 << bit;
            let _ = listener.decode(&bytes, &mut |message| received.push(message));
            prop_assert!(received.len() < sent.len() && sent.starts_with(&received));
        }
    }

    #[test]
    fn a_wrong_secret_and_a_long_first_frame_end_the_link() {
        for (secret, text) in [([0; 32], "x".into()), (SECRET, "x".repeat(MAX_FIRST_MESSAGE))] {
            let (bytes, mut listener) = wire(secret, &[Message::Refused(text)]);
            assert_eq!(listener.decode(&bytes, &mut |_| panic!("delivered")), Err(End::Stranger));
        }
    }
}

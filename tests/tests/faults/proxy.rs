//! The network between replicas and Postgres. It reads enough of the protocol to stop a commit at a chosen point.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex};

use berth_tests::free_port;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

/// The SQL function through which every batch is written.
const APPEND: &[u8] = b"berth.append_batch";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    Up,
    /// Connections are closed, and so are new ones.
    Down,
    /// Nothing gets through, and nothing says so.
    Silent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Point {
    /// The batch has left the replica, and has not reached Postgres.
    BeforeWrite,
    /// The transaction is open and has the cluster's lock: in COPY, or just before COMMIT.
    InTransaction,
    /// The batch is committed, and the reply has not reached the replica.
    BeforeReply,
}

struct Trap {
    point: Point,
    text: &'static str,
    spring: oneshot::Sender<Caught>,
}

/// A commit that is paused. Dropping it closes the connection, and the commit is lost.
pub(crate) struct Caught {
    pub replica: usize,
    hang_up: Option<oneshot::Sender<()>>,
    deliver: oneshot::Sender<oneshot::Sender<()>>,
}

impl Caught {
    /// Closes the replica's side only. Postgres still waits on its side.
    pub(crate) fn hang_up(&mut self) {
        self.hang_up.take().map(|hang_up| hang_up.send(()));
    }

    /// Returns once the paused message has been passed on.
    pub(crate) async fn deliver(self) {
        drop(self.hang_up);
        let (done, delivered) = oneshot::channel();
        let _ = self.deliver.send(done);
        let _ = delivered.await;
    }
}

type SharedTrap = Arc<Mutex<Option<Trap>>>;

pub(crate) struct Proxy {
    ports: Vec<u16>,
    links: Vec<watch::Sender<Link>>,
    trap: SharedTrap,
    _listeners: JoinSet<()>,
}

impl Proxy {
    /// With a port for each replica.
    pub(crate) async fn start(postgres_port: u16, replicas: usize) -> Self {
        let (trap, mut listeners) = (SharedTrap::default(), JoinSet::new());
        let ports: Vec<_> = (0..replicas).map(|_| free_port()).collect();
        let links: Vec<_> = (0..replicas).map(|_| watch::Sender::new(Link::Up)).collect();
        for replica in 0..replicas {
            let listener = TcpListener::bind(("127.0.0.1", ports[replica])).await.unwrap();
            let route = Route { replica, postgres_port, link: links[replica].subscribe(), trap: trap.clone() };
            listeners.spawn(async move {
                let mut connections = JoinSet::new();
                while let Ok((stream, _)) = listener.accept().await {
                    connections.spawn(route.clone().carry(stream));
                    while connections.try_join_next().is_some() {}
                }
            });
        }
        Self { ports, links, trap, _listeners: listeners }
    }

    pub(crate) fn port(&self, replica: usize) -> u16 {
        self.ports[replica]
    }

    /// A connection whose commit is paused is not affected until the commit is delivered.
    pub(crate) fn set(&self, replica: usize, link: Link) {
        self.links[replica].send_replace(link);
    }

    pub(crate) fn set_all(&self, link: Link) {
        (0..self.links.len()).for_each(|replica| self.set(replica, link));
    }

    /// Pauses the next commit, of any replica, that reaches `point` and whose rows contain `text`.
    pub(crate) fn catch(&self, point: Point, text: &'static str) -> oneshot::Receiver<Caught> {
        let (spring, caught) = oneshot::channel();
        *self.trap.lock().unwrap() = Some(Trap { point, text, spring });
        caught
    }
}

#[derive(Clone)]
struct Route {
    replica: usize,
    postgres_port: u16,
    link: watch::Receiver<Link>,
    trap: SharedTrap,
}

impl Route {
    async fn carry(mut self, replica: TcpStream) -> io::Result<()> {
        self.wait_for_link().await?;
        let postgres = TcpStream::connect(("127.0.0.1", self.postgres_port)).await?;
        let (mut replica, mut postgres) = (Side::new(replica, 0)?, Side::new(postgres, 1)?);
        let mut session = Session::default();
        loop {
            let (message, to_postgres) = tokio::select! {
                message = replica.next() => (message?, true),
                message = postgres.next() => (message?, false),
                _ = self.link.wait_for(|link| *link == Link::Down) => return Ok(()),
            };
            self.wait_for_link().await?;
            let point = if to_postgres { session.sent(&message) } else { session.received(&message) };
            let mut done = None;
            if let Some(trap) = point.and_then(|point| self.sprung_by(point, &session.rows)) {
                let (hang_up, hung_up) = oneshot::channel();
                let (deliver, delivered) = oneshot::channel();
                let _ = trap.spring.send(Caught { replica: self.replica, hang_up: Some(hang_up), deliver });
                if hung_up.await.is_ok() {
                    replica.stream.shutdown().await?;
                }
                done = Some(delivered.await.map_err(io::Error::other)?);
            }
            let (from, to) = if to_postgres { (&replica, &mut postgres) } else { (&postgres, &mut replica) };
            to.send(&message, from.has_message() && done.is_none()).await?;
            drop(done);
        }
    }

    async fn wait_for_link(&mut self) -> io::Result<()> {
        match self.link.wait_for(|link| *link != Link::Silent).await.as_deref() {
            Ok(Link::Up) => Ok(()),
            _ => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }

    fn sprung_by(&self, point: Point, rows: &[u8]) -> Option<Trap> {
        self.trap.lock().unwrap().take_if(|trap| trap.point == point && contains(rows, trap.text.as_bytes()))
    }
}

/// One end of a connection.
struct Side {
    stream: TcpStream,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    /// Where a message's length is. Only a client's first message has no type before it.
    length_at: usize,
}

impl Side {
    fn new(stream: TcpStream, length_at: usize) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { stream, incoming: Vec::with_capacity(1 << 14), outgoing: Vec::new(), length_at })
    }

    fn message_size(&self) -> Option<usize> {
        let length = u32::from_be_bytes(*self.incoming.get(self.length_at..)?.first_chunk()?);
        Some(self.length_at + length as usize).filter(|size| *size <= self.incoming.len())
    }

    fn has_message(&self) -> bool {
        self.message_size().is_some()
    }

    async fn next(&mut self) -> io::Result<Vec<u8>> {
        loop {
            if let Some(size) = self.message_size() {
                let message = self.incoming[..size].to_vec();
                self.incoming.drain(..size);
                self.length_at = 1;
                return Ok(message);
            }
            if self.stream.read_buf(&mut self.incoming).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    async fn send(&mut self, message: &[u8], more_follows: bool) -> io::Result<()> {
        self.outgoing.extend_from_slice(message);
        if !more_follows {
            self.stream.write_all(&std::mem::take(&mut self.outgoing)).await?;
        }
        Ok(())
    }
}

/// What is known of the conversation on one connection.
#[derive(Default)]
struct Session {
    /// The names of the prepared statements that write a batch.
    appends: HashSet<Vec<u8>>,
    /// What the replica has sent of its latest batch.
    rows: Vec<u8>,
    /// Postgres has taken the batch, and its transaction has not ended.
    appended: bool,
}

impl Session {
    fn sent(&mut self, message: &[u8]) -> Option<Point> {
        let (kind, body) = (message[0], &message[5..]);
        let mut names = body.split(|byte| *byte == 0);
        match kind {
            b'P' if contains(body, APPEND) => drop(self.appends.insert(names.next()?.to_vec())),
            b'P' => drop(self.appends.remove(names.next()?)),
            b'B' if self.appends.contains(names.nth(1)?) => {
                self.rows = body.to_vec();
                return Some(Point::BeforeWrite);
            }
            b'd' if self.appended => {
                self.rows.extend_from_slice(body);
                // Half of the large commits are caught inside COPY, and the others go on to their COMMIT.
                return fastrand::bool().then_some(Point::InTransaction);
            }
            b'Q' if self.appended && body.starts_with(b"COMMIT") => return Some(Point::InTransaction),
            _ => {}
        }
        None
    }

    fn received(&mut self, message: &[u8]) -> Option<Point> {
        match (message[0], &message[5..]) {
            (b'D', row) if !self.rows.is_empty() && contains(row, b"committed") => self.appended = true,
            (b'E', _) => self.appended = false,
            // Ready for a query, with no transaction open. The driver returns nothing before it has read this.
            (b'Z', b"I") if self.appended => {
                self.appended = false;
                return Some(Point::BeforeReply);
            }
            _ => {}
        }
        None
    }
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    part.is_empty() || bytes.windows(part.len()).any(|window| window == part)
}

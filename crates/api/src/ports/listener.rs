//! Accepts connections, with or without TLS, in the form that both tonic and axum take.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, Sleep};
use tokio_rustls::TlsAcceptor;

use crate::access::CertificateNames;

/// How long a client has for its TLS handshake, and then again for its first byte.
const GREETING_LIMIT: Duration = Duration::from_secs(10);

/// Gives the certificates as they are now, or `None` without TLS.
pub(super) type CurrentTls = Box<dyn Fn() -> Option<TlsAcceptor> + Send + Sync>;

pub(super) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: CurrentTls,
    longest_silence: Duration,
    /// Each runs apart, so that a client that stalls in its handshake delays nobody else.
    handshakes: JoinSet<io::Result<(Connection, SocketAddr)>>,
}

impl Listener {
    /// `pause` is the longest that a connection in use may carry nothing. One that stays silent for longer is closed.
    pub(super) async fn bind(addresses: &[SocketAddr], tls: CurrentTls, pause: Duration) -> io::Result<Self> {
        // A predecessor that was just killed may keep the port for a moment more.
        let for_a_second = ConstantBuilder::new().with_delay(Duration::from_millis(20)).with_max_times(50);
        let bind = || TcpListener::bind(addresses);
        let socket = bind.retry(for_a_second).when(|error| error.kind() == io::ErrorKind::AddrInUse).await?;
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            tls,
            longest_silence: pause + GREETING_LIMIT,
            handshakes: JoinSet::new(),
        })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        loop {
            tokio::select! {
                // axum's `accept` waits out errors such as a lack of file descriptors.
                (stream, from) = axum::serve::Listener::accept(&mut self.socket) => {
                    // It fails only on a connection that is already lost.
                    let _ = stream.set_nodelay(true);
                    let longest_silence = self.longest_silence;
                    let Some(tls) = (self.tls)() else {
                        return (Connection::new(stream, Default::default(), longest_silence), from);
                    };
                    self.handshakes.spawn(async move { Ok((handshake(tls, stream, longest_silence).await?, from)) });
                }
                Some(Ok(handshake)) = self.handshakes.join_next() => match handshake {
                    Ok(accepted) => return accepted,
                    Err(error) => tracing::debug!(%error, "a TLS handshake failed"),
                },
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

async fn handshake(tls: TlsAcceptor, stream: TcpStream, longest_silence: Duration) -> io::Result<Connection> {
    let stream = tokio::time::timeout(GREETING_LIMIT, tls.accept(stream)).await??;
    let presented = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let certificate = presented.map(CertificateNames::of).unwrap_or_default();
    Ok(Connection::new(stream, certificate, longest_silence))
}

trait Stream: AsyncRead + AsyncWrite + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Send + Sync> Stream for T {}

pub(super) struct Connection {
    stream: Pin<Box<dyn Stream>>,
    certificate: CertificateNames,
    longest_silence: Duration,
    /// When the connection will have been silent for too long.
    silence: Pin<Box<Sleep>>,
    has_spoken: bool,
}

impl Connection {
    fn new(stream: impl Stream + 'static, certificate: CertificateNames, longest_silence: Duration) -> Self {
        let silence = Box::pin(tokio::time::sleep(GREETING_LIMIT));
        Self { stream: Box::pin(stream), certificate, longest_silence, silence, has_spoken: false }
    }

    /// Fails a read or write that has waited out the silence. HTTP/2 greets a client unasked, which does not count.
    fn watch<T>(&mut self, cx: &mut Context<'_>, poll: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if poll.is_pending() {
            return self.silence.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into()));
        }
        if self.has_spoken {
            self.silence.as_mut().reset(Instant::now() + self.longest_silence);
        }
        poll
    }
}

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = CertificateNames;

    fn connect_info(&self) -> CertificateNames {
        self.certificate.clone()
    }
}

impl axum::extract::connect_info::Connected<axum::serve::IncomingStream<'_, Listener>> for CertificateNames {
    fn connect_info(incoming: axum::serve::IncomingStream<'_, Listener>) -> Self {
        incoming.io().certificate.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let poll = self.stream.as_mut().poll_read(cx, buffer);
        self.has_spoken |= poll.is_ready();
        self.watch(cx, poll)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let poll = self.stream.as_mut().poll_write(cx, bytes);
        self.watch(cx, poll)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let poll = self.stream.as_mut().poll_write_vectored(cx, slices);
        self.watch(cx, poll)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_shutdown(cx)
    }
}

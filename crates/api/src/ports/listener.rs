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
use tokio_rustls::TlsAcceptor;

use crate::access::CertificateNames;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    /// Each runs apart, so that a client that stalls in its handshake delays nobody else.
    handshakes: JoinSet<io::Result<(Connection, SocketAddr)>>,
}

impl Listener {
    pub(super) async fn bind(addresses: &[SocketAddr], tls: Option<TlsAcceptor>) -> io::Result<Self> {
        // A predecessor that was just killed may keep the port for a moment more.
        let for_a_second = ConstantBuilder::new().with_delay(Duration::from_millis(20)).with_max_times(50);
        let bind = || TcpListener::bind(addresses);
        let socket = bind.retry(for_a_second).when(|error| error.kind() == io::ErrorKind::AddrInUse).await?;
        Ok(Self { address: socket.local_addr()?, socket, tls, handshakes: JoinSet::new() })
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
                    let Some(tls) = self.tls.clone() else {
                        return (Connection { stream: Box::pin(stream), certificate: Default::default() }, from);
                    };
                    self.handshakes.spawn(async move { Ok((handshake(tls, stream).await?, from)) });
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

async fn handshake(tls: TlsAcceptor, stream: TcpStream) -> io::Result<Connection> {
    let stream = tokio::time::timeout(HANDSHAKE_LIMIT, tls.accept(stream)).await??;
    let presented = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    Ok(Connection { certificate: presented.map(CertificateNames::of).unwrap_or_default(), stream: Box::pin(stream) })
}

trait Stream: AsyncRead + AsyncWrite + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Send + Sync> Stream for T {}

pub(super) struct Connection {
    stream: Pin<Box<dyn Stream>>,
    certificate: CertificateNames,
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
        self.stream.as_mut().poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write_vectored(cx, slices)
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

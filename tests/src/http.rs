//! Just enough HTTP to read the server's pages, with full control of the headers.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{Authority, Certificate};

#[must_use]
pub struct Get {
    address: String,
    authority: Option<Authority>,
    certificate: Option<Certificate>,
    path: String,
    headers: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct Page {
    pub status: u16,
    /// By name in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Get {
    pub fn new(address: &str, authority: Option<Authority>, path: &str) -> Self {
        let headers = BTreeMap::from([("host".to_owned(), address.to_owned())]);
        Self { address: address.to_owned(), authority, certificate: None, path: path.to_owned(), headers }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.to_lowercase(), value.to_owned());
        self
    }

    pub fn token(self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }

    pub fn certificate(self, certificate: &Certificate) -> Self {
        Self { certificate: Some(certificate.clone()), ..self }
    }

    /// For a request that may find no server. Awaiting a `Get` itself panics then.
    pub async fn send(self) -> io::Result<Page> {
        let stream = TcpStream::connect(&self.address).await?;
        let Some(authority) = &self.authority else { return self.exchange(stream).await };
        let connector = authority.connector(self.certificate.as_ref());
        self.exchange(connector.connect(Ipv4Addr::LOCALHOST.into(), stream).await?).await
    }

    async fn exchange(&self, mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<Page> {
        let headers: String = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        // Under HTTP/1.0 the body is never chunked, and ends with the connection.
        stream.write_all(format!("GET {} HTTP/1.0\r\n{headers}\r\n", self.path).as_bytes()).await?;
        stream.flush().await?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await?;
        parse(&reply).ok_or_else(|| io::Error::other(format!("not an HTTP response: {reply:?}")))
    }
}

fn parse(reply: &str) -> Option<Page> {
    let (head, body) = reply.split_once("\r\n\r\n")?;
    let mut lines = head.lines();
    let status = lines.next()?.split(' ').nth(1)?.parse().ok()?;
    let headers = lines.filter_map(|line| line.split_once(": "));
    let headers = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    Some(Page { status, headers, body: body.to_owned() })
}

impl IntoFuture for Get {
    type Output = Page;
    type IntoFuture = BoxFuture<'static, Page>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.send().await.unwrap() })
    }
}

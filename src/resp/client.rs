//! The client's end of a RESP2 connection, for the loader and for a replica's link to its primary.

use std::io::{Error, ErrorKind, Result};
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::BytesMut;
pub use redis_protocol::resp2::types::OwnedFrame as Frame;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Reply;

/// The servers that we call answer in a few lines, or in arrays of integers.
const MAX_REPLY_BYTES: usize = 16 << 20;
/// The frame decoder recurses, so it must not be given arrays nested without end.
const MAX_ARRAYS: usize = 256;

/// A socket, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

pub struct Client {
    pub stream: Box<dyn Stream>,
    /// Received and not yet decoded.
    pub input: BytesMut,
    /// The server's and ours.
    pub addresses: Option<(SocketAddr, SocketAddr)>,
}

impl Client {
    pub async fn connect(
        host: &str,
        port: u16,
        tls: Option<Arc<rustls::ClientConfig>>,
    ) -> Result<Self> {
        Self::connect_expecting(host, port, tls, host).await
    }

    /// `name` is the one that the server's certificate must have.
    pub async fn connect_expecting(
        host: &str,
        port: u16,
        tls: Option<Arc<rustls::ClientConfig>>,
        name: &str,
    ) -> Result<Self> {
        let socket = TcpStream::connect((host, port)).await?;
        socket.set_nodelay(true)?;
        let addresses = socket.peer_addr().ok().zip(socket.local_addr().ok());
        let stream: Box<dyn Stream> = match tls {
            Some(config) => {
                let name = name.to_owned().try_into().map_err(Error::other)?;
                Box::new(tokio_rustls::TlsConnector::from(config).connect(name, socket).await?)
            }
            None => Box::new(socket),
        };
        Ok(Self { stream, input: BytesMut::new(), addresses })
    }

    /// Sends requests that are already encoded, as [`Reply::bulks`] encodes one.
    pub async fn write(&mut self, requests: &[u8]) -> Result<()> {
        self.stream.write_all(requests).await?;
        self.stream.flush().await
    }

    pub async fn send(&mut self, args: &[impl AsRef<[u8]>]) -> Result<()> {
        let mut request = Reply::default();
        request.bulks(args);
        self.write(&request.buffer).await
    }

    /// Reads more into `input`. Safe to cancel.
    pub async fn fill(&mut self) -> Result<()> {
        self.input.reserve(64 << 10);
        match self.stream.read_buf(&mut self.input).await? {
            0 => Err(Error::new(ErrorKind::UnexpectedEof, "the server closed the connection")),
            _ => Ok(()),
        }
    }

    /// The next reply, which may be an error reply. Safe to cancel.
    pub async fn receive(&mut self) -> Result<Frame> {
        loop {
            let nested = self.input.starts_with(b"*")
                && memchr::memmem::find_iter(&self.input, b"\n*").nth(MAX_ARRAYS).is_some();
            if nested || self.input.len() > MAX_REPLY_BYTES {
                return Err(Error::new(ErrorKind::InvalidData, "the server's reply is too large"));
            }
            let decoded = redis_protocol::resp2::decode::decode(&self.input);
            match decoded.map_err(|_| {
                Error::new(ErrorKind::InvalidData, "the server does not speak Redis's protocol")
            })? {
                Some((frame, len)) => {
                    drop(self.input.split_to(len));
                    return Ok(frame);
                }
                None => self.fill().await?,
            }
        }
    }

    pub async fn call(&mut self, args: &[impl AsRef<[u8]>]) -> Result<Frame> {
        self.send(args).await?;
        self.receive().await
    }
}
